"""Where weighted draws come from, and the source that has only the user's word for a bound."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montecert.arrays import reals
from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError, printable
from montecert.importance._bounds import Bounds, declared
from montecert.importance._laws import Law, proposal_of
from montecert.rounding import Integers, Reals

# The most points that a user's function is given at once.
BATCH = 4096

type Points = NDArray[Any] | dict[str, NDArray[Any]]
type LogFunction = Callable[[Any], ArrayLike]


class Batch(NamedTuple):
    """Points along the first axis, with their log weights."""

    points: Points
    log_weights: Reals


class Source(ABC):
    """Independent weighted draws. Their mean weight and the mass of `exact` add up to the normalising constant.

    The bounds are on each weight plus that mass.
    """

    bounds: Bounds
    exact: Batch | None = None
    notes: tuple[str, ...] = ()

    @abstractmethod
    def draw(self, generator: np.random.Generator, count: int) -> Batch:
        """`count` fresh draws."""


def mapped(operation: Callable[..., Any], *points: Any) -> Points:
    """The operation on arrays of points, or on each variable of dicts of them."""
    if isinstance(points[0], dict):
        return {name: operation(*(one[name] for one in points)) for name in points[0]}
    return np.asarray(operation(*points))


def unbatched(role: str, count: int, shape: tuple[int, ...]) -> InputError:
    """The refusal of a function that does not give one number for each point."""
    return InputError(
        f"{role} gets points along the first axis and must give one number for each, but for {count:,} it gave the "
        f"shape {shape}. Wrap a function of one point in jax.vmap."
    )


def called(function: LogFunction, points: Points, role: str) -> ArrayLike:
    """What a user's function gives. Its usual fault is to expect a single point."""
    try:
        with np.errstate(all="ignore"):
            return function(points)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError) as error:
        cause = printable(f"{type(error).__name__}: {error}".splitlines()[0])
        raise InputError(f"{role} gets many points, along the first axis, and failed on them with {cause}") from error


class Pointwise:
    """A user's function, whose value at a point must stay when other points of the batch are replaced.

    That is tried on the first batch, and on the first whose values differ.
    """

    def __init__(self, function: LogFunction, role: str) -> None:
        self._function, self._role, self._tried_flat, self._tried_varied = function, role, False, False

    def __call__(self, points: Any) -> ArrayLike:
        if self._tried_varied:
            return self._function(points)
        count = len(next(iter(points.values())) if isinstance(points, dict) else points)
        # The function may write to its argument, or use one array for every result.
        found = reals(self._function(mapped(np.copy, points)), self._role).copy()
        if count >= 4 and found.shape == (count,) and ((varied := (found != found[0]).any()) or not self._tried_flat):
            # Each half goes in turn, so a shift by the greatest value or by the least is seen.
            for order in (np.argsort(found), np.argsort(found)[::-1]):
                self._check(points, found, order[: count // 2])
            self._tried_flat, self._tried_varied = True, varied
        return found

    def _check(self, points: Points, found: NDArray[Any], kept: Integers) -> None:
        # The shape stays, so that nothing is compiled again. So do the kept points' places, which can affect rounding.
        sources = np.full(len(found), kept[0])
        sources[kept] = kept
        again = reals(self._function(mapped(lambda array: array[sources], points)), self._role)
        if again.shape != found.shape or not np.allclose(found[kept], again[kept], 1e-6, 1e-4, equal_nan=True):
            raise InputError(
                f"{self._role} must treat each point alone, but its value at one changed with the others in the batch. "
                "Do not sum, centre, normalise or take the greatest along the first axis, and use no random numbers."
            )


def evaluated(function: LogFunction, points: NDArray[Any], role: str) -> Reals:
    """A log function's value at each point, in its own precision, if none is NaN or +inf."""
    parts = []
    for start in range(0, len(points), BATCH):
        # A copy, in case the function writes to its argument.
        part = points[start : start + BATCH].copy()
        found = reals(called(function, part, role), role)
        if found.shape != (len(part),) and (found.size, len(part)) != (1, 1):
            raise unbatched(role, len(part), found.shape)
        parts.append(found.reshape(-1).astype(found.dtype if found.dtype.kind == "f" else np.float64))
    values = np.concatenate(parts or [np.empty(0)])
    if not (sound := values < math.inf).all():
        at = np.argmin(sound)
        raise InputError(f"{role} is {values[at]} at {points[at]}. Where the density is zero, give -inf.")
    return values


def log_density_of(target: Any, proposal: Any) -> tuple[LogFunction, bool]:
    """The log density of a target that is a distribution, and whether the proposal's range is known to hold it."""
    law, other = Law(target, "target"), proposal_of(proposal)
    law.check_space(other)
    if law.known and ((law.lower < other.lower) | (law.upper > other.upper)).any():
        raise InputError("The target reaches past the proposal's support, so part of its mass would never be drawn.")
    return law.log_density, law.known


class Plain(Source):
    """A function over a proposal, of which nothing is known but what the user declares."""

    def __init__(
        self, log_target: LogFunction, proposal: Any, ratio_bound: float | None, log_weight_bound: float | None
    ) -> None:
        self._target, self._law = Pointwise(log_target, "The log target"), proposal_of(proposal)
        status = Status.CHECKED if self._law.everywhere else Status.DECLARED
        covers = Hypothesis("the proposal is positive wherever the target is", status)
        self.bounds = declared(ratio_bound, log_weight_bound, self._law.hypothesis, covers)

    def draw(self, generator: np.random.Generator, count: int) -> Batch:
        points = self._law.draw(generator, count)
        own = self._law.log_density(points)
        if not (sound := np.isfinite(own)).all():
            at = np.argmin(sound)
            raise InputError(f"The proposal's log density is {own[at]} at its own draw {points[at]}.")
        # The weights keep the function's precision, so that its rounding is allowed for.
        found = evaluated(self._target, points, "The log target")
        return Batch(points, (found - own).astype(found.dtype))
