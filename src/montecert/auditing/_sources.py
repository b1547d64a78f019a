"""Draws from files and from other libraries' objects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from montecert.auditing._matching import matched, numbers, spellings
from montecert.auditing._stan import by_chain, read_csv, require_distinct
from montecert.errors import InputError
from montecert.results import Posterior
from montecert.rounding import Floats
from montecert.variables import Variable

_LEAST_DRAWS = 4
# The share of the draws that cutting chains to one length may leave unjudged.
_MOST_CUT = 0.1
_DIVERGENCES = "diverging", "divergent__"


@dataclass(frozen=True)
class Submitted:
    """The draws to judge, shaped (scalars, chains, draws), and the divergences that their sampler recorded."""

    values: Floats
    divergences: int = 0
    notes: tuple[str, ...] = ()


def _from_arrays(arrays: Mapping[str, Any], variables: Sequence[Variable], statistics: Mapping[str, Any]) -> Submitted:
    flags = [numbers(statistics[name], name) for name in _DIVERGENCES if name in statistics]
    return Submitted(matched(arrays, variables), int((flags[0] > 0).sum()) if flags else 0)


def _from_object(draws: Any, variables: Sequence[Variable]) -> Submitted:
    if isinstance(draws, Posterior):
        return Submitted(matched(draws.draws, variables), draws.divergences)
    if hasattr(draws, "columns"):
        require_distinct(draws.columns)
        draws = by_chain({name: np.asarray(draws[name]) for name in draws.columns})
    elif hasattr(draws, "posterior"):
        return _from_arrays(draws.posterior.data_vars, variables, getattr(draws, "sample_stats", {}))
    if isinstance(draws, Mapping):
        return _from_arrays(getattr(draws, "data_vars", draws), variables, draws)
    if not (hasattr(draws, "__array__") or isinstance(draws, list | tuple)):
        raise InputError(
            f"draws must be a path, ArviZ data, an array or a dict of arrays, not {type(draws).__name__}. "
            "From NumPyro, pass mcmc.get_samples(group_by_chain=True)."
        )
    if len(variables) > 1:
        raise InputError(f"Name the draws of each variable, as in a dict: {[one.name for one in variables[:12]]}.")
    return Submitted(matched({variables[0].name: draws}, variables))


def _from_file(path: Path, variables: Sequence[Variable]) -> Submitted:
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in (".npy", ".npz"):
                return _from_object(np.load(file), variables)
            if file.read(4) != b"\x89HDF" and path.suffix.lower() != ".nc":
                wanted = spellings([*(one.name for one in variables), *_DIVERGENCES])
                return _from_object(read_csv(path, wanted), variables)
        import xarray

        with xarray.open_datatree(path, engine="h5netcdf") as tree:
            return _from_object(tree, variables)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"Cannot read {str(path)!r}: {getattr(error, 'strerror', None) or error}.") from None


def paths_of(draws: Any) -> list[Path]:
    """The files that `draws` names, if it names any."""
    given = draws if isinstance(draws, list | tuple) else [draws]
    return [Path(one) for one in given] if all(isinstance(one, str | os.PathLike) for one in given) else []


def submitted(draws: Any, variables: Sequence[Variable]) -> Submitted:
    """The variables' draws. Several files hold different chains."""
    parts = [_from_file(path, variables) for path in paths_of(draws)] or [_from_object(draws, variables)]
    lengths = [part.values.shape[2] for part in parts]
    values, notes = np.concatenate([part.values[..., : min(lengths)] for part in parts], axis=1), []
    _, chains, length = values.shape
    if length < _LEAST_DRAWS or not chains:
        raise InputError(
            f"The draws make {chains:,} chains of {length}, and a chain needs at least {_LEAST_DRAWS}. "
            "Arrays are shaped (chains, draws, ...) or (draws, ...)."
        )
    if values.size < (1 - _MOST_CUT) * sum(part.values.size for part in parts):
        raise InputError(
            f"The chains differ in length, from {length:,} to {max(lengths):,} draws, and too many would go unjudged "
            "if they were cut to the shortest. Leave out any unfinished chain."
        )
    if max(lengths) > length:
        notes.append(f"The chains differ in length, so each was cut to its first {length:,} draws.")
    if chains > length:
        notes.append(f"The draws were read as {chains:,} chains of {length:,}. If it is the reverse, swap their axes.")
    return Submitted(values, sum(part.divergences for part in parts), tuple(notes))
