"""`curvature`: proved bounds on the Hessian of a model's energy."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from montecert.chains.engine import Batched
from montecert.densities import Density, Graph, Model, check_graph, check_indices, density_of, float64, retrying, trace
from montecert.errors import InputError, NoExactRouteError, suggestion
from montecert.exact.curvature import Curvature, box_curvature, ridge_curvature
from montecert.models import RidgeSum
from montecert.rounding import Floats
from montecert.structure import READ, audit, log_density, readings

__all__ = ["curvature", "sum_of_rows"]


def _end(density: Density, given: Any, default: float) -> Floats:
    """One end of the box, for each coordinate."""
    places = {name: place for place, name in enumerate(density.coordinates)}
    known = {one.name: one for one in density.variables if one.role == "parameter" and set(one.scalars) <= set(places)}
    ends = np.full(len(density.coordinates), default)
    for name, value in (given if isinstance(given, Mapping) else dict.fromkeys(known, given)).items():
        if name not in known:
            raise InputError(f"The box names {name!r}, which is no parameter. {suggestion(str(name), known)}")
        shape = known[name].shape
        try:
            value = np.broadcast_to(np.asarray(default if value is None else value, np.float64), shape)
        except TypeError, ValueError:
            raise InputError(f"The ends of {name!r} must be numbers that fit its shape, {shape}.") from None
        ends[[places[scalar] for scalar in known[name].scalars]] = value.ravel()
    return ends


def sum_of_rows(density: Density, graph: Graph) -> RidgeSum:
    """The density as a sum of rows on all of space. If it is none, raise `NoExactRouteError`."""
    reading = next(readings(density, graph))
    if isinstance(reading, NoExactRouteError):
        raise reading
    if not isinstance(target := reading.target, RidgeSum):
        raise NoExactRouteError("the model has unknown scales")
    if np.isfinite([reading.support.lower, reading.support.upper]).any():
        raise NoExactRouteError("the model's support is bounded")
    # Here each term's argument is within a few units of 0, where the model's own code is accurate.
    centre, basis = target.first_guess()
    points = centre[:, None] + basis @ np.random.default_rng(0).normal(size=(target.dimension, 16))
    with ThreadPoolExecutor(1) as pool:
        program = Batched(graph, pool, 16)
        audit(reading, points, lambda positions: program(positions, [], 1)[0], partial(log_density, target))
    return target


def curvature(
    model: Callable[[Any], Any] | Model, *, init: Any = None, lower: Any = None, upper: Any = None
) -> Curvature:
    """Prove strong convexity and smoothness constants for minus the log density.

    Its Hessian lies between `strong_convexity.lower` and `smoothness.upper` times the identity. A positive variable
    of a NumPyro or PyMC model is taken on the log scale, with its Jacobian.

    Args:
        model: As for `sample`.
        init: For a log density, a value that gives the shape of its argument.
        lower: The lower ends of a box in which the constants hold: a number, an array, or a dict from names to those.
            The default is all of space, which needs a model that is a sum of functions of linear forms.
        upper: The upper ends.

    Raises:
        InputError: The model is bad, or nothing can be proved of it in this region.
    """
    with float64(), np.errstate(all="ignore"):
        density = retrying(lambda: density_of(model, init))
        density = density.plain() if density.plain else density
        low, high = _end(density, lower, -np.inf), _end(density, upper, np.inf)
        if not (low <= high).all():
            raise InputError(f"The box is empty in {density.coordinates[int(np.argmin(low <= high))]!r}.")
        check_graph(graph := trace(density.log_density, density.start.shape))
        check_indices(density, [graph])
        try:
            target = sum_of_rows(density, graph)
        except NoExactRouteError as error:
            if not np.isfinite([low, high]).all():
                raise InputError(
                    f"No curvature is proved in an unbounded region: {error}. Give lower and upper."
                ) from None
            return box_curvature(density.log_density, low, high)
    found = ridge_curvature(target, low, high)
    return Curvature(
        *(replace(one, hypotheses=(READ, *one.hypotheses)) for one in (found.strong_convexity, found.smoothness))
    )
