"""Targets that are Gaussian once their variances are known."""

from dataclasses import dataclass

from montecert.models._priors import CoefficientPrior, ScalePrior
from montecert.rounding import Floats, Integers


@dataclass(frozen=True)
class GroupTerm:
    """One effect for each level, normal with an unknown scale. Row i gets values_i effect[index_i]."""

    index: Integers
    levels: int
    values: Floats
    prior: ScalePrior


@dataclass(frozen=True)
class GaussianModel:
    """outcome = design coefficients + group terms + noise.

    The noise has scale 1 when `noise` is None: rows with known errors are divided by them beforehand.
    A point lists the coefficients, each term's effects, the noise scale if unknown, then each term's scale.
    """

    outcome: Floats
    design: Floats
    priors: tuple[CoefficientPrior, ...]
    terms: tuple[GroupTerm, ...]
    noise: ScalePrior | None
    log_constant: float
    # With weights, each row is multiplied by the root of its own, and this is their sum.
    total_weight: float | None = None

    @property
    def observations(self) -> float:
        """The power of the noise scale that divides the likelihood."""
        return self.total_weight or len(self.outcome)

    @property
    def effects(self) -> int:
        """The number of coefficients and group effects."""
        return len(self.priors) + sum(term.levels for term in self.terms)

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        """The priors of the unknown scales, in the order of a point."""
        return (*([self.noise] if self.noise else []), *(term.prior for term in self.terms))

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return self.effects + len(self.scale_priors)

    @property
    def log_concave(self) -> bool:
        """Whether the posterior is known to be log-concave."""
        return not self.scale_priors and all(prior.law in ("normal", "flat", "laplace") for prior in self.priors)
