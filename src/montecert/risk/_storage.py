"""A certified model as a netCDF file: arrays, and one JSON record. Loading it runs no stored code."""

import json
import math
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from montecert.certificate import Certificate
from montecert.densities import float64
from montecert.errors import InputError
from montecert.results.netcdf import Format, text_of
from montecert.risk._model import Model
from montecert.risk._networks import Network, mlp
from montecert.risk._result import CertifiedModel, Trial
from montecert.risk._task import Predictor
from montecert.rounding import Floats

_FORMAT = Format("montecert certified model", 1, "a model saved by montecert risk")
_PLAIN = ("method", "shared", "adversary", "rows", "seed")


def _probe(predictor: Predictor) -> Floats:
    """The outputs at a few fixed inputs, by which a model of the user's own is known again."""
    shape = (4, *predictor.task.input_shape)
    outputs = predictor.predictions(np.cos(np.arange(np.prod(shape))).reshape(shape) ** 2)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(outputs)], dtype=np.float64)


def save(certified: CertifiedModel, path: Path, *, overwrite: bool) -> None:
    """Write the file. An older one is replaced only if asked, and only by a whole file."""
    predictor = certified._predictor
    model, statistics = predictor.task.model, jax.tree.leaves(predictor.statistics)
    record = json.dumps(
        {name: getattr(certified, name) for name in _PLAIN}
        | {
            "notes": certified.notes,
            "trials": {name: [one.certificate.to_dict(), *one[1:]] for name, one in certified.trials.items()},
            "network": asdict(model) if isinstance(model, Network) else None,
            "input_shape": predictor.task.input_shape,
            "statistics": [np.shape(leaf) for leaf in statistics],
            "encoder": certified._encoder and asdict(certified._encoder),
        }
    )
    arrays = {"weights": predictor.weights, "probe": _probe(predictor)}
    # The leading 0 keeps the array from being empty, which netCDF would take for an unlimited one.
    arrays["statistics"] = np.concatenate([np.zeros(1), *map(np.ravel, statistics)], dtype=np.float64)
    with _FORMAT.writing(path, record, arrays.values(), overwrite=overwrite) as file:
        for name, array in arrays.items():
            file.dimensions[f"{name}_entry"] = len(array)
            file.create_variable(name, (f"{name}_entry",), data=array)


def _read(path: Path) -> tuple[dict[str, Any], list[Floats]]:
    with _FORMAT.reading(path) as file:
        arrays = [np.array(file[name][:], np.float64) for name in ("weights", "probe", "statistics")]
        _FORMAT.check(path, file, arrays)
        return json.loads(text_of(file, "record")), arrays


def _predictor(model: Model | Network, record: dict[str, Any], arrays: list[Floats]) -> Predictor:
    """The saved numbers in the model's own structures."""
    (weights, probe, flat), shape = arrays, tuple(record["input_shape"])
    if isinstance(model, Network):
        statistics = np.split(flat[1:], 2)
    else:
        rows = jax.ShapeDtypeStruct((record["rows"], *shape), np.float64)
        like, tree = jax.tree.flatten(jax.eval_shape(model.preprocessing.fit, rows) if model.preprocessing else ())
        parts = np.split(flat, np.cumsum([1, *map(math.prod, record["statistics"])]))[1:-1]
        leaves = zip(parts, record["statistics"], like, strict=True)
        statistics = tree.unflatten(part.reshape(saved).astype(one.dtype) for part, saved, one in leaves)
    start = Predictor.of(model, statistics, shape, np.random.default_rng(0))
    predictor = replace(start, weights=weights.reshape(start.weights.shape))
    if isinstance(model, Model) and not np.allclose(_probe(predictor), probe, 1e-9, 1e-12, equal_nan=True):
        raise ValueError("it gives other outputs")
    return predictor


def load(path: str | os.PathLike[str], *, model: Model | None = None) -> CertifiedModel:
    """Read a saved model with its certificates.

    Args:
        path: A file from `CertifiedModel.save`, or a folder from `montecert risk --out`.
        model: If the model is your own, the same `Model` again, since the file holds no code.
    """
    record, arrays = _read(Path(path, "model.nc") if Path(path).is_dir() else Path(path))
    if not isinstance(model, type(None) if record["network"] else Model):
        kind = "a built-in model, so leave out" if record["network"] else "a model of your own, so pass it to load as"
        raise InputError(f"{os.fspath(path)!r} holds {kind} model=.")
    try:
        with float64():
            predictor = _predictor(replace(model) if model else mlp(**record["network"]), record, arrays)
    except (TypeError, ValueError) as error:
        raise InputError(f"This is not the model that {os.fspath(path)!r} was saved from: {error}.") from error
    encoder = None
    if record["encoder"]:
        from montecert.formulas import Encoder

        encoder = Encoder(**record["encoder"])
    return CertifiedModel(
        **{name: record[name] for name in _PLAIN},
        notes=tuple(record["notes"]),
        trials={name: Trial(Certificate.from_dict(first), *rest) for name, (first, *rest) in record["trials"].items()},
        _predictor=predictor,
        _encoder=encoder,
    )
