"""Try an envelope, to predict its work."""

from dataclasses import dataclass

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact._envelope import Envelope, attempt, check_weights
from montecert.rounding import MOST_ROUNDING, UNIT, Floats

_PILOT, _SUCCESSES, _AUDITED = 200, 30, 16


class CostError(NoExactRouteError):
    """A route would work, but not within the budget. The message follows the route's name."""


@dataclass(frozen=True)
class Plan:
    """An envelope, with what its pilot predicts: the acceptance rate, and nominal seconds for each draw."""

    envelope: Envelope
    dimension: int
    successes: int
    acceptance: float
    work: float

    def complaint(self, draws: int, setup: float = 0.0) -> str:
        """Why this is too slow, in words that follow the route's name."""
        rate, amount = f"about {self.acceptance:.1g}", f"about {duration(setup + self.work * draws)}"
        if not self.successes:
            rate, amount = "none", f"over {duration(setup + self.work * draws / 30)}"
        return f"accepts {rate} of its trial proposals and would need {amount}"


def _check_resolution(points: Floats) -> None:
    """Refuse draws that rounding to float64 moves by a visible part of their spread."""
    if len(points) < 2:
        return
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    if (UNIT * np.abs(low) > MOST_ROUNDING * (high - low)).any():
        raise NoExactRouteError("some parameter varies too little beside its size for float64; widen its prior")


def pilot(envelope: Envelope, generator: np.random.Generator, allowed: float) -> Plan:
    """Try proposals, which are then discarded, until the rate is known or is plainly too low to afford."""
    # Squeezes hide most weights from the run's own check, so a few are computed in full here.
    audited = envelope.propose(generator, np.full(min(envelope.batch, _AUDITED), np.nan))
    check_weights(audited.log_weights, envelope.rounding)
    count, successes, work, points = 0, 0, 0.0, audited.points[:0]
    while count < _PILOT or (successes < _SUCCESSES and work < _SUCCESSES * allowed):
        proposals, accepted = attempt(envelope, generator, min(envelope.batch, max(_PILOT, count)))
        count, successes, work = count + len(accepted), successes + int(accepted.sum()), work + proposals.work
        points = np.vstack([points, proposals.points[np.flatnonzero(accepted)[: _SUCCESSES - len(points)]]])
    _check_resolution(points)
    acceptance = max(successes, 0.1) / count
    return Plan(envelope, proposals.points.shape[1], successes, acceptance, work / count / acceptance)


def duration(seconds: float) -> str:
    """A rough time, in plain digits."""
    return f"{float(f'{seconds:.2g}'):,.10g} s"
