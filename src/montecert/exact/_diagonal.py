"""Proposals in time linear in the coefficients, for a Gaussian model whose only unknown variance is the noise."""

import numpy as np

from montecert.exact._reduction import Reduction
from montecert.models import GaussianModel
from montecert.rounding import Floats

# With fewer coefficients, a factorisation costs as little.
_FEWEST = 16
# The most that the entries left out may move a log density: a tenth of every envelope's least allowance.
_NEGLIGIBLE = 1e-7


def may_be_diagonal(model: GaussianModel) -> bool:
    """Whether the model has many coefficients, yet more rows, and no variance but the noise."""
    plain = not model.terms and not any(prior.mixing for prior in model.priors)
    return plain and _FEWEST <= len(model.priors) < len(model.outcome)


class Diagonal:
    """In the reduction's coordinates, the data's precision and the prior's are then diagonal but for rounding."""

    def __init__(self, data: Reduction, observations: float) -> None:
        self.data, self.observations, parts = data, observations, np.stack([data.within, data.prior])
        self.diagonals, self.borders = np.diagonal(parts, axis1=1, axis2=2), parts[:, -1, :-1]
        self.leftovers = np.linalg.norm(parts[:, :-1, :-1] * (1 - np.eye(data.size)), axis=(1, 2))

    def _factor(self, variances: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Volume plus misfit, the coordinates' inverse deviations and standardised means, and the error."""
        # With known errors there is no axis, and the empty product is their variance of 1.
        noise = variances.prod(axis=1)
        factors = np.column_stack([1 / noise, np.ones_like(noise)])
        diagonal = factors @ self.diagonals
        roots = np.sqrt(diagonal[:, :-1])
        means = factors @ self.borders / roots
        squares = np.vecdot(means, means)
        values = (self.observations * np.log(noise) + diagonal[:, -1] - squares) / 2 + np.log(roots).sum(axis=1)
        return values, roots, means, factors @ self.leftovers / roots.min(axis=1) ** 2 * (self.data.size + squares)

    def serves(self, variances: Floats) -> bool:
        """Whether what is off the diagonal is negligible at all these variances."""
        with np.errstate(all="ignore"):
            values, *_, errors = self._factor(variances)
        return bool((errors < _NEGLIGIBLE).all() and np.isfinite(values).all())

    def sample(self, generator: np.random.Generator, variances: Floats) -> tuple[Floats, Floats]:
        """As `Marginal.sample`."""
        values, roots, means, _ = self._factor(variances)
        return values, (means + generator.standard_normal(means.shape)) / roots @ self.data.basis.T + self.data.centre
