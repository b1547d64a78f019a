"""Reference answers by brute force on a grid, written with scipy.stats and none of the library."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


@dataclass
class Reference:
    log_evidence: float
    axes: dict
    marginals: dict

    def mean(self, name):
        return self.marginals[name] @ self.axes[name]

    def sd(self, name):
        return np.sqrt(self.marginals[name] @ (self.axes[name] - self.mean(name)) ** 2)

    def cdf(self, name, value):
        return np.interp(value, self.axes[name], np.cumsum(self.marginals[name]) - self.marginals[name] / 2)

    def quantile(self, name, level):
        return np.interp(level, np.cumsum(self.marginals[name]) - self.marginals[name] / 2, self.axes[name])


def integrate(log_density, axes):
    """`log_density` takes one broadcastable array for each axis."""
    logs = log_density(*np.meshgrid(*axes.values(), indexing="ij", sparse=True))
    logs = logs + sum(np.meshgrid(*(np.log(np.gradient(axis)) for axis in axes.values()), indexing="ij", sparse=True))
    total = logsumexp(logs)
    mass = np.exp(logs - total)
    marginals = {
        name: np.moveaxis(mass, at, 0).reshape(len(axes[name]), -1).sum(axis=1) for at, name in enumerate(axes)
    }
    for name, marginal in marginals.items():
        assert marginal[[0, -1]].max() < 1e-5, f"the grid cuts off {name}"
    return Reference(total, axes, marginals)


def assert_matches(posterior, reference, *, moments=True):
    """Means, sds, the distribution function and the evidence, each to about 4.5 standard errors."""
    for name in reference.axes:
        values, sd = posterior.draws[name].ravel(), reference.sd(name)
        root = np.sqrt(len(values))
        if moments:
            kurtosis = np.mean((values - values.mean()) ** 4) / values.var() ** 2
            assert abs(values.mean() - reference.mean(name)) < 4.5 * sd / root, name
            assert abs(values.std() / sd - 1) < 4.5 * np.sqrt(kurtosis - 1) / 2 / root, name
        ranks = (np.arange(len(values)) + 0.5) / len(values)
        assert np.abs(reference.cdf(name, np.sort(values)) - ranks).max() < 2.3 / root, name
    evidence = posterior.log_evidence(confidence=1 - 1e-5)
    assert evidence.lower <= reference.log_evidence <= evidence.upper
    assert evidence.upper - evidence.lower < 10 / root
