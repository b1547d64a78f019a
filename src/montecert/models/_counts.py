"""Targets for counts that are ridge sums once one positive parameter is known."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from montecert.models._gaussian import GroupTerm
from montecert.models._priors import CoefficientPrior, ScalePrior
from montecert.rounding import Floats


@dataclass(frozen=True)
class GroupedModel:
    """Binomial or Poisson counts whose linear predictor is offset + design coefficients + one group term.

    The link "log" means Poisson counts, which have no `trials`.
    A point lists the coefficients, the term's effects, then the term's scale.
    """

    log_concave: ClassVar[bool] = False

    link: Literal["logit", "probit", "log"]
    counts: Floats
    trials: Floats | None
    design: Floats
    offset: Floats
    priors: tuple[CoefficientPrior, ...]
    term: GroupTerm
    log_constant: float = 0.0

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return len(self.priors) + self.term.levels + 1


@dataclass(frozen=True)
class NegativeBinomialModel:
    """Counts with mean m = exp(offset + design coefficients) and variance m + m^2 / shape.

    A point lists the coefficients, then the shape.
    """

    log_concave: ClassVar[bool] = False

    counts: Floats
    design: Floats
    offset: Floats
    priors: tuple[CoefficientPrior, ...]
    shape_prior: ScalePrior
    log_constant: float = 0.0

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return len(self.priors) + 1
