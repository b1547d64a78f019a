"""What a ladder needs from a model that is a ridge sum once one positive parameter is known.

That parameter is called the scale. The posterior is prior(s) factor(s) p(x) exp(-energy(x; s)), where the log of
the factor, and the energy at every x, are concave in s^power.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from montecert.exact._envelope import Envelope, Proposals, check_weights
from montecert.models import RidgeSum, ScaleLaw
from montecert.rounding import Floats, Integers


@dataclass(frozen=True)
class Rung:
    """An envelope of p(x) exp(-energy(x; scale))."""

    scale: float
    envelope: Envelope

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        """Any number of proposals."""
        return in_batches(self.envelope, len(thresholds), lambda at: self.envelope.propose(generator, thresholds[at]))


@dataclass(frozen=True)
class Builder:
    """A route for rungs, with the nominal seconds for one rung and the least for one draw."""

    build: Callable[[RidgeSum, Floats, Floats], Envelope]
    setup: float
    least: float
    most_rungs: int


class End(ABC):
    """For all scales s past the last rung, a density r(x; s) with posterior <= prior(s) height(s) r(x; s)."""

    # Whether the height rises with s; if not, it falls.
    rising = True
    # Whether the height is to be multiplied by the last rung's bound.
    leaning = False
    rounding = 0.0

    @abstractmethod
    def log_height(self, scales: Floats) -> Floats:
        """The log height. At infinity it is the limit."""

    @abstractmethod
    def propose(self, generator: np.random.Generator, scales: Floats, thresholds: Floats, last: Rung) -> Proposals:
        """One x for each scale."""


class Family(ABC):
    """A model, as a function of its scale."""

    facts: tuple[str, ...]
    law: ScaleLaw
    power: float
    # The length of x, and a first guess at the log of the scale.
    dimension: int
    guess = 0.0
    # Nominal seconds for three energies at one point, and how far rounding may move them and the log factor.
    energy_work: float
    rounding: float
    builders: tuple[Builder, ...]

    @abstractmethod
    def target(self, scale: float) -> RidgeSum:
        """p(x) exp(-energy(x; scale))."""

    @abstractmethod
    def log_factor(self, scales: Floats) -> Floats:
        """The log of the factor."""

    @abstractmethod
    def energies(self, points: Floats, scales: Floats) -> Floats:
        """The energy of each row of `points`, at the scales in the matching column of `scales`."""

    def forecast(self, target: RidgeSum, centre: Floats, basis: Floats) -> tuple[float, float]:
        """What to add to Laplace's estimate of a target's log mass, and a low guess at -log of its rung's acceptance.

        They steer the choice of rungs, and no proof uses them.
        """
        return 0.0, 0.0

    @abstractmethod
    def ends(self) -> tuple[End, End]:
        """The bounds as the scale goes to 0 and to infinity."""


def in_batches(envelope: Envelope, count: int, propose: Callable[[Integers], Proposals]) -> Proposals:
    """Make `count` proposals, as many at a time as suit the envelope. `propose` is given their positions."""
    parts = [propose(at) for at in np.array_split(np.arange(count), -(-count // envelope.batch))]
    return Proposals(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.log_weights for part in parts]),
        sum(part.work for part in parts),
    )


def thinned(
    generator: np.random.Generator,
    proposals: Proposals,
    thresholds: Floats,
    family: Family,
    log_factors: Callable[[Integers], Floats],
) -> Proposals:
    """Multiply the weights by factors of at most 1, which are computed only for the proposals not yet rejected.

    A weight may be a mere bound, so each factor gets a coin of its own. A NaN threshold still gives the exact weight.
    """
    live = np.flatnonzero(~(thresholds >= proposals.log_weights))
    log_weights, factors = proposals.log_weights.copy(), log_factors(live)
    check_weights(factors, family.rounding)
    coins = np.where(-generator.standard_exponential(len(live)) < factors, 0.0, -np.inf)
    log_weights[live] += np.where(np.isnan(thresholds[live]), factors, coins)
    return Proposals(proposals.points, log_weights, proposals.work + len(live) * family.energy_work)
