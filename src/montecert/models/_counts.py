"""Targets for counts that are ridge sums once one positive parameter is known."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from montecert.models._gaussian import GroupTerm
from montecert.models._levels import LevelRidge, LevelSum, ShiftedRidge
from montecert.models._likelihoods import binomial_likelihood, poisson_likelihood
from montecert.models._priors import CoefficientPrior, ScalePrior, joint_prior
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge
from montecert.models._shapes import Square
from montecert.rounding import Floats, Integers, Mask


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
    # The positive power to which each row's likelihood is raised.
    copies: Floats | float = 1.0

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return len(self.priors) + self.term.levels + 1

    @property
    def confined(self) -> Mask:
        """The levels whose likelihood falls to 0 as their effect goes to infinity, both upward and downward."""
        term, low = self.term, self.counts > 0
        high = np.ones_like(low) if self.trials is None else self.counts < self.trials
        upward, downward = (
            np.bincount(term.index, (term.values > 0) & first | (term.values < 0) & second, term.levels) > 0
            for first, second in ((high, low), (low, high))
        )
        return np.asarray(upward & downward)

    @cached_property
    def likelihood(self) -> LevelSum:
        """The likelihood of the coefficients and effects. No row's energy is ever negative."""
        # The level rides along as a column, so that rows are merged only within it.
        design = np.column_stack([self.design, self.term.values, self.term.index.astype(np.float64) + 1])
        if self.trials is None:
            dense = poisson_likelihood(design, self.offset, self.counts, self.copies)
        else:
            dense = binomial_likelihood(design, self.offset, self.counts, self.trials, self.link, copies=self.copies)
        ridges = tuple(
            self._rows(one, one.design[:, :-2], np.abs(one.design[:, -1]).astype(np.intp) - 1, one.design[:, -2:-1])
            for one in dense.ridges
        )
        return LevelSum(ridges, dense.log_constant + self.log_constant, self.dimension - 1, dense.constant_rounding)

    def _rows(self, ridge: Ridge, design: Floats, index: Integers, loading: Floats) -> LevelRidge:
        design, loading = np.ascontiguousarray(design), np.ascontiguousarray(loading)
        return LevelRidge(ridge.shape, design, ridge.offset, ridge.weight, ridge.tilt, index, loading, self.term.levels)

    def split_likelihood(self, levels: Mask) -> tuple[LevelSum, LevelSum]:
        """The likelihood of the rows that no effect enters but those of the chosen levels, and that of the rest."""
        whole, kept, rest = self.likelihood, [], []
        for ridge in whole.level_ridges:
            chosen = levels[ridge.index] | (ridge.loading[:, 0] == 0)
            kept.append(ridge[chosen])
            rest.append(ridge[~chosen])
        return replace(whole, ridges=tuple(filter(len, kept))), replace(whole, ridges=tuple(filter(len, rest)))

    def with_priors(self, likelihood: LevelSum, precisions: Floats) -> LevelSum:
        """A likelihood times the coefficients' prior and exp(-precision effect^2 / 2) for each level."""
        prior, index = joint_prior(self.priors), np.flatnonzero(precisions)
        ridges = [self._rows(one, one.design, np.zeros(len(one), np.intp), 0 * one.weight) for one in prior.ridges]
        if len(index):
            zeros = np.zeros((len(index), 1))
            normal = Ridge(Square(), np.zeros((len(index), len(self.priors))), zeros, zeros + 1, zeros)
            ridges.append(self._rows(normal, normal.design, index, np.sqrt(precisions[index, None])))
        return likelihood.times(replace(prior, ridges=tuple(ridges)))

    def given_effects(self) -> RidgeSum:
        """The likelihood times the coefficients' prior, as a density of the coefficients alone."""
        whole = self.with_priors(self.likelihood, np.zeros(self.term.levels))
        names = [field.name for field in fields(ShiftedRidge)]
        ridges = tuple(ShiftedRidge(*(getattr(ridge, name) for name in names)) for ridge in whole.ridges)
        return RidgeSum(ridges, whole.log_constant, len(self.priors), whole.constant_rounding)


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
    copies: Floats | float = 1.0

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return len(self.priors) + 1
