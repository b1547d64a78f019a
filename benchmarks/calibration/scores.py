"""The gradient-only samplers, on targets whose laws are known in closed form or by quadrature."""

import math
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

import montecert as mc

from .study import Claim, Study, Verdict

GRID = np.linspace(-14, 14, 28_001)
LEVELS = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
CONSTANTS = {"strong_convexity": 0.5, "smoothness": 2.5}
# The test of a planned distance wrongly refutes it with this chance.
MISS = 0.05


class Law:
    """A law on the line, from its log density on the grid, then scaled and shifted."""

    def __init__(self, log_density, scale=1.0, shift=0.0):
        density, self.points, self.scale = np.exp(log_density), shift + scale * GRID, scale
        shares = integrate.cumulative_trapezoid(density, initial=0)
        self.shares, self.mean = shares / shares[-1], shift + scale * np.average(GRID, weights=density)

    def quantile(self, level):
        return np.interp(level, self.shares, self.points)

    def distribution(self, points):
        return np.interp(points, self.points, self.shares)


def judged(posterior, law):
    """The listed certificates, a rare event, and whether the draws refute the distance."""
    *listed, distance = posterior.certificates
    draws = posterior.draws["x"].ravel()
    truths = {name: law.quantile(level) for name, level in LEVELS.items()} | {"mean": law.mean}
    claims = {"listed": [Claim(one, truths[one.quantity.split("[")[0]], law.scale) for one in listed]}
    if distance.quantity == "total_variation":
        rare = law.quantile(0.002)
        claims["probability"] = Claim(posterior.probability(lambda found: found["x"] < rare), 0.002)
        # Total variation is at least the distance between distribution functions.
        right = stats.kstest(draws, law.distribution).statistic <= distance.upper + stats.kstwo.isf(MISS, len(draws))
    else:
        # W2 is at least the distance between means, and between standard deviations.
        errors = np.array([draws.mean() - law.mean, draws.std() - law.quantile(np.linspace(0, 1, 20_001)[1::2]).std()])
        right = (np.abs(errors) <= distance.upper + stats.norm.isf(MISS / 4) * draws.std() / len(draws) ** 0.5).all()
    return claims | {distance.quantity: Verdict(right, 1 - MISS, distance.grade)}


@cache
def skewed(scale, shift):
    """The curvature jumps between the two constants."""

    def score(x):
        offset = (x - shift) / scale
        return -jnp.where(offset > 0, 2.5, 0.5) * offset / scale

    return score, Law(-np.where(GRID > 0, 2.5, 0.5) * GRID**2 / 2, scale, shift)


def declared(options, seed, scale=1.0, shift=0.0):
    score, law = skewed(scale, shift)
    constants = {name: value / scale**2 for name, value in CONSTANTS.items()}
    return judged(mc.sample_score(score, init=0.0, seed=seed, **constants, **options), law)


def separated(x):
    return -(x**2) / 8 - 5 * jnp.logaddexp(0, -x)


def proved(seed):
    return judged(mc.sample_score(separated, init=0.0, seed=seed), Law(-(GRID**2) / 8 - 5 * np.logaddexp(0, -GRID)))


def oracle(seed):
    posterior = mc.restricted_gaussian(jnp.sin, centre=1.0, step_size=0.1, smoothness=1, seed=seed)
    return judged(posterior, Law(-np.cos(GRID) - (GRID - 1) ** 2 / 0.2))


def minibatch(seed):
    design = np.r_[np.ones(9999), 200.0]
    precision, rows = design @ design, mc.Minibatch(lambda x, row: -row * row * x, design, batch_size=4)
    posterior = mc.sample_score(rows, init=0.0, strong_convexity=precision / 4, smoothness=precision, seed=seed)
    return judged(posterior, Law(-(GRID**2) / 2, 1 / math.sqrt(precision)))


STUDIES = [
    Study("Proximal: curvature that jumps", partial(declared, {}), 20),
    Study("Proximal: 20 draws at total variation 0.2", partial(declared, {"draws": 20, "total_variation": 0.2}), 20),
    Study("Proximal: width 1e-6, near 100", partial(declared, {}, scale=1e-6, shift=100.0), 10),
    Study("Proximal: in W2", partial(declared, {"wasserstein": 0.01}), 10),
    Study("Proximal: the lemma's bound", partial(declared, {"bound": "lemma"}), 5),
    Study("Proximal: separation, with proved constants", proved, 8),
    Study("Langevin", partial(declared, {"method": "langevin", "wasserstein": 0.1}), 15),
    Study(
        "Langevin: Rademacher noise",
        partial(declared, {"method": "langevin", "wasserstein": 0.5, "noise": "rademacher"}),
        10,
    ),
    Study("Picard", partial(declared, {"method": "picard"}), 12),
    Study("Picard: in W2", partial(declared, {"method": "picard", "wasserstein": 0.01}), 15),
    Study("The oracle on a cosine", oracle, 20),
    Study("Minibatches with one large row", minibatch, 6),
]
