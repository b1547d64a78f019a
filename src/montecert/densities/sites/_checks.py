"""The refusals that the NumPyro and PyMC adapters share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montecert.densities.sites._program import Shape
from montecert.errors import InputError, suggestion
from montecert.rounding import Floats


def no_latents() -> InputError:
    """The refusal of a model that has nothing to sample."""
    return InputError("The model has no latent variable, so there is nothing to sample.")


def discrete_latent(name: str) -> InputError:
    """The refusal of a discrete unknown."""
    return InputError(
        f"{name!r} is a discrete latent variable, which gradient-based sampling cannot move. Sum it out of the model, "
        "as a mixture distribution does. If it is data, observe it, and drop or mask the rows where it is missing."
    )


def check_counted_once(name: str, observed: Shape, counted: Shape) -> None:
    """Refuse observations that broadcasting repeats. A single number is taken to be repeated on purpose."""
    if 1 < math.prod(observed) < math.prod(counted):
        raise InputError(
            f"The observations of {name!r} have shape {observed}, but its distribution broadcasts them to {counted}, "
            f"so each would count {math.prod(counted) // math.prod(observed)} times. Give the observations and the "
            "parameters the same shape: look for a column (n, 1) against a vector (n,)."
        )


def check_observations(name: str, data: NDArray[Any], valid: ArrayLike, problem: str) -> None:
    """Refuse the first observation that is not valid. `valid` lacks the axes of a multivariate observation."""
    bad = ~np.asarray(valid)
    if not bad.any():
        return
    if bad.ndim <= data.ndim and bad.size < math.prod(data.shape[: bad.ndim]):
        bad = np.broadcast_to(bad, data.shape[: bad.ndim])
    first = tuple(int(index) for index in np.argwhere(bad)[0])
    value = data[first] if bad.shape == data.shape[: bad.ndim] else data
    place = f"{name}{list(first)}" if first else name
    others = f" {bad.sum()} of the {bad.size} observations are." if bad.sum() > 1 else ""
    raise InputError(f"The observation {place} = {value} of {name!r} is {problem}.{others}")


def check_finite(name: str, data: NDArray[Any], counted: ArrayLike = True) -> None:
    """Refuse NaN and infinite observations, among those that are counted."""
    check_observations(name, data, np.isfinite(data) | ~np.asarray(counted), "missing or infinite")


def read_init(init: Mapping[str, ArrayLike] | None, shapes: Mapping[str, Shape]) -> dict[str, Floats]:
    """The user's starting values, checked against the constrained shape of each latent variable."""
    if init is None:
        return {}
    if not isinstance(init, Mapping):
        raise InputError(f"init must be a dict from latent variables' names to values, not {type(init).__name__}.")
    values = {}
    for name, given in init.items():
        if name not in shapes:
            raise InputError(f"init names {name!r}, which is not a latent variable. {suggestion(str(name), shapes)}")
        try:
            value = np.array(given, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"init[{name!r}] must hold numbers: {error}") from error
        if value.shape != shapes[name]:
            raise InputError(f"init[{name!r}] has shape {value.shape}, but the variable has shape {shapes[name]}.")
        values[name] = value
    return values


def check_round_trip(name: str, given: Floats, unconstrained: ArrayLike, restored: NDArray[Any]) -> None:
    """Refuse a starting value that the site's transform cannot reach."""
    tolerance = 1e-6 * np.abs(given).max(initial=0)
    if not (np.isfinite(unconstrained).all() and np.allclose(restored, given, rtol=0, atol=tolerance)):
        shown = np.array2string(given, threshold=12)
        raise InputError(f"init[{name!r}] = {shown} is not strictly inside the support of {name!r}.")
