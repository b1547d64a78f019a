"""Targets on a finite set, whose weights are bounded by enumeration, and clipped with no loss of mass."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.importance._bounds import Bounds, flat, logs
from montecert.importance._laws import Law, Table, is_law
from montecert.importance._sources import Batch, LogFunction, Pointwise, Source, evaluated
from montecert.options import whole
from montecert.rounding import FUNCTION_ERROR, Floats, sum_error


@dataclass(frozen=True, eq=False)
class Finite:
    """A target on 0, 1, ..., n - 1.

    Attributes:
        log_mass: The unnormalised log masses, or a function that gives them for an array of indices.
        log_envelope: For a costly function, an array that is nowhere below it. This is declared, so the grade is
            `assumed`. Without it the function is evaluated everywhere, and the grade is `proved`.
        clip: How many of the points with the greatest weights to handle exactly. Weights are cut to the next greatest,
            and the mass cut off is summed and put back. Points that the proposal cannot draw are always handled so.
    """

    log_mass: ArrayLike | LogFunction
    _: KW_ONLY
    log_envelope: ArrayLike | None = None
    clip: int = 0


def _table(proposal: Any, size: int) -> Table:
    if not size:
        raise InputError("The target has no points.")
    if not is_law(proposal):
        return Table(np.ones(size) if proposal is None else proposal)
    if (law := Law(proposal, "proposal")).space != Table.space:
        raise InputError("A target on a finite set needs a proposal on the whole numbers, or an array of chances.")
    return Table(np.exp(law.log_density(np.arange(size))))


class Clipped(Source):
    """Z = E min(w, c) + the sum of (mass - c chance)+, whose terms vanish unless the envelope's weight passes c."""

    def __init__(self, target: Finite, proposal: Any, hypotheses: tuple[Hypothesis, ...] = ()) -> None:
        # Where the masses are all known, they are their own envelope, and no function is kept.
        mass, self._mass = target.log_mass, None
        mass = Pointwise(mass, "The log mass") if callable(mass) else mass
        if target.log_envelope is not None:
            if not callable(mass):
                raise InputError("log_envelope applies only when log_mass is a function.")
            envelope, self._mass = logs(target.log_envelope, "log_envelope"), mass
        elif not callable(mass):
            envelope = logs(mass, "log_mass")
        elif proposal is None or is_law(proposal):
            raise InputError("The number of points is unknown. Give the proposal as an array of chances.")
        else:
            envelope = evaluated(mass, np.arange(len(flat(proposal, "proposal"))), "The log mass")
        self._table = _table(proposal, len(envelope))
        log_chances = self._table.log_chances
        if (size := len(envelope)) != len(log_chances):
            raise InputError(f"The target has {size:,} points, but the proposal has {len(log_chances):,}.")
        if (clip := whole(target.clip, "clip", 0)) >= size:
            raise InputError(f"clip must be less than the number of points, {size:,}, not {clip:,}.")
        self._envelope = envelope.astype(np.float64)
        self._clip(clip, log_chances, hypotheses)

    def _clip(self, clip: int, log_chances: Floats, given: tuple[Hypothesis, ...]) -> None:
        size, live = len(log_chances), self._envelope > -math.inf
        ceilings = np.subtract(self._envelope, log_chances, out=np.full(size, -np.inf), where=live)
        rank = size - 1 - max(clip, int(np.isposinf(ceilings).sum()))
        self._level = float(np.partition(ceilings, rank)[rank])
        heavy = np.flatnonzero(ceilings > self._level)
        masses, kept = self._log_masses(heavy), self._level + log_chances[heavy]
        if (over := masses > kept).any():
            self.exact = Batch(heavy[over], masses[over] + np.log(-np.expm1(kept[over] - masses[over])))
        bound = float(np.logaddexp.reduce(self.exact.log_weights, initial=self._level)) if self.exact else self._level
        if bound == -math.inf:
            raise InputError("The target has no finite log mass: at least one point must have a positive one.")
        hypotheses = [
            *given,
            self._table.hypothesis,
            Hypothesis("no log mass exceeds the envelope", Status.DECLARED)
            if self._mass is not None
            else Hypothesis(f"all {size:,} weights were computed, to find the greatest", Status.CHECKED),
        ]
        if self.exact:
            statement = f"weights are clipped at {len(heavy):,} points, and the mass cut off is added to each exactly"
            hypotheses.append(Hypothesis(statement, Status.CHECKED))
            self.notes = ("The cost factor is that of the clipped weights. The proposal's own is greater.",)
        rounding = (FUNCTION_ERROR + sum_error(len(heavy))) * (abs(bound) + 1000)
        self.bounds = Bounds(tuple(hypotheses), log_weight=bound, rounding=rounding)

    def _log_masses(self, points: NDArray[Any]) -> Floats:
        envelope: Floats = self._envelope[points]
        if self._mass is None:
            return envelope
        masses = evaluated(self._mass, points, "The log mass").astype(np.float64)
        if (above := ~np.isclose(masses, np.minimum(masses, envelope), FUNCTION_ERROR, FUNCTION_ERROR)).any():
            at = np.argmax(above)
            raise InputError(f"The log mass {masses[at]} of point {points[at]} refutes its envelope, {envelope[at]}.")
        return masses

    def draw(self, generator: np.random.Generator, count: int) -> Batch:
        points = self._table.draw(generator, count)
        return Batch(points, np.minimum(self._log_masses(points) - self._table.log_density(points), self._level))
