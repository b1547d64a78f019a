"""From a table and a formula to a certified classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.errors import InputError
from montecert.formulas import Encoder, LabelledTable
from montecert.options import chosen, seed_of
from montecert.risk._certify import certify
from montecert.risk._model import Model
from montecert.risk._networks import Network, linear, mlp
from montecert.risk._result import CertifiedModel
from montecert.risk._split import Examples, Split, finite_array, sealed_count
from montecert.rounding import Floats
from montecert.tables import Data

_MODELS = {"auto": [linear(), mlp()], "linear": [linear()], "mlp": [mlp()]}
_SCALING_ROWS = 30


def _fewest_open(labels: NDArray[Any], most: int) -> int:
    """Ten rows for each class seen. The count reads only the rows that it opens, so the rest stay independent."""
    opened = _SCALING_ROWS
    while opened < most and not 2 <= len(np.unique(labels[:opened])) <= opened / 10:
        opened += 10
    return min(opened, most)


def _counts_rows(values: Floats) -> bool:
    """Whether they are different whole numbers with few gaps. The chance of that in i.i.d. rows is below 1e-10."""
    return bool(np.ptp(values) < 1.25 * len(values) - 8 and not (values % 1).any() and len(set(values)) == len(values))


def _without_counters(encoder: Encoder, blocks: list[Floats]) -> tuple[Encoder, list[Floats], list[str]]:
    """Take row numbers out of the formula's dot. In a table sorted by label they give it away, but not on new rows."""
    terms = dict(zip(encoder.terms, blocks, strict=True))
    plain = {term[0].name: block[:, 0] for term, block in terms.items() if len(term) == block.shape[1] == 1}
    counters = [name for name, values in plain.items() if name in encoder.names and _counts_rows(values)]
    if len(counters) < sum(block.shape[1] > 0 for term, block in terms.items() if len(term) == 1):
        encoder = replace(encoder, names=[name for name in encoder.names if name not in counters])
    kept, notes = encoder.terms, []
    used = {name for term in kept for leaf in term for name in leaf.columns}
    for name, values in plain.items():
        if name in counters and name not in used:
            notes.append(f"Left out {name!r}, which numbers the rows. To use it, name it in the formula.")
        elif name in counters or ((np.diff(values) > 0).all() and not (values % 1).any()):
            notes.append(
                f"{name!r} looks like a serial number. If it is one, leave it out of the formula: new rows will have "
                "other values, and the certificate may be too low for them."
            )
    return encoder, [terms[term] for term in kept], notes


def fit(
    formula: str,
    data: Data,
    *,
    model: str | Model | Network | Sequence[Model | Network] = "auto",
    held_out: float | None = None,
    confidence: float = 0.95,
    attempts: int = 1,
    seed: int | None = None,
    prior: str = "split",
    posterior: str = "principal-axes",
    headline: str = "best",
    epsilon: float | None = None,
    input_range: Sequence[float] | None = None,
    steps: int | None = None,
    drop_missing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> CertifiedModel:
    """Train a classifier on a table, and certify how often it can be wrong on new rows.

    Scales, factor levels, spline knots and the list of classes all come from the open rows alone.

    Args:
        formula: Such as "label ~ .", without group terms or offsets. Labels may be text or numbers.
        data: A data frame, a dict of columns or the path of a CSV file, read as by `montecert.fit`, whose
            `drop_missing`, `separator`, `decimal` and `encoding` apply here too.
        model: "linear", "mlp", "auto" to let validation on the open rows choose, or what `certify` takes.
        held_out: As in `split`, like `confidence` and `seed`. With a data-free prior, the default leaves open only
            about ten rows for each class, and at least 30.
        attempts: How many runs on this table you will choose among. Each gets that share of the allowed failure.
        prior: As in `certify`, like `posterior`, `headline`, `input_range` and `steps`.
        epsilon: As in `certify`. Numeric columns move by this much in their own units, and factors stay as they are.
    """
    models = _MODELS[chosen(model, "model", _MODELS)] if isinstance(model, str) else model
    seed = seed_of(seed)
    table = LabelledTable(
        formula, data, drop_missing=drop_missing, separator=separator, decimal=decimal, encoding=encoding
    )
    count = len(table.labels)
    order, sealed = np.random.default_rng(seed).permutation(count), sealed_count(count, held_out)
    if prior == "data-free" and held_out is None:
        sealed = count - _fewest_open(table.labels[order], count - sealed)
    if count - sealed < 2:
        raise InputError("A table needs open rows, for its scales, levels and classes. Lower held_out.")
    encoder, features, widths = table.encode(order[: count - sealed])
    blocks = np.split(finite_array(features, "The formula's features"), np.cumsum(widths)[:-1], axis=1)
    encoder, blocks, notes = _without_counters(encoder, blocks)
    shuffled = Examples(np.hstack(blocks)[order], table.labels[order])
    rows = Split(shuffled, sealed, confidence=confidence, attempts=attempts, seed=seed)
    radii = None
    if epsilon is not None:
        if (size := finite_array([epsilon], "epsilon")).shape != (1,):
            raise InputError(f"For a table, epsilon must be one number, not {epsilon!r:.80}.")
        radii = size * np.repeat(table.movable(encoder), [block.shape[1] for block in blocks])
    result = certify(
        models,
        rows,
        prior=prior,
        posterior=posterior,
        headline=headline,
        epsilon=radii,
        input_range=input_range,
        steps=steps,
    )
    return replace(result, notes=(*table.notes, *notes, *result.notes), _encoder=encoder)
