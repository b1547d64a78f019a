"""The discrepancy's test and interval, the coupling estimate, and whole audits of draws whose law is known."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from scipy import signal, special, stats

import montecert as mc
from montecert.chains.coupling import meeting_times, reflected

from .study import Claim, Study, Verdict

# Each of an audit's four tests fails correct draws once in 1,000 runs.
_PASSING = 0.996


def _chains(seed, correlations, length):
    """Four stationary autoregressions of N(0, I), shaped (chain, draw, coordinate)."""
    noise = np.random.default_rng([1, seed]).normal(size=(len(correlations), 4, length))
    columns = [
        signal.lfilter([math.sqrt(1 - kept**2)], [1, -kept], one[:, 1:], zi=kept * one[:, :1])[0]
        for kept, one in zip(correlations, noise, strict=True)
    ]
    return np.stack(columns, axis=-1)


def _exact_run(correlations, seed):
    points = _chains(seed, correlations, 501).reshape(-1, len(correlations))
    found = mc.stein.kernel_discrepancy(points, -points)
    tests = {f"p above {level}": Verdict(found.p_value > level, 1 - level, "estimated") for level in (0.05, 0.001)}
    return tests | {"kernel_stein_discrepancy": Claim(found.certificate(), 0.0)}


def _shifted_run(seed):
    """The scores differ by a constant, so the squared discrepancy is its square times the kernel's mean."""
    points = _chains(seed, [0.7] * 2, 251).reshape(-1, 2) + 0.3
    truth = math.sqrt(0.18 * math.sqrt(math.pi) / 2 * special.erfcx(0.5))
    return {"kernel_stein_discrepancy": Claim(mc.stein.kernel_discrepancy(points, -points).certificate(), truth)}


def _coupled(seed):
    """An autoregression that starts 5 deviations out. Its law at each iteration is normal."""
    generator, width, iteration = np.random.default_rng(seed), math.sqrt(0.19), (20, 50)[seed % 2]

    def step(first, second):
        noise = generator.standard_normal(first.shape)
        other, same = reflected(noise, 0.9 * (first - second) / width, generator)
        moved = 0.9 * first + width * noise
        return moved, np.where(same, moved, 0.9 * second + width * other)

    start, grid, left = np.full((1, 200), 5.0), np.linspace(-8, 8, 1601), 0.9**iteration
    gaps = stats.norm.pdf(grid, 5 * left, math.sqrt(1 - left**2)) - stats.norm.pdf(grid)
    found = meeting_times(step, start, start, 30, 1000).certificate(iteration)
    return {"total_variation[iteration]": Claim(found, np.trapezoid(np.abs(gaps), grid) / 2)}


def _audited(model, start, laws, seed):
    """Autocorrelated draws of independent coordinates with these laws."""
    levels = special.ndtr(_chains(seed, [0.3] * len(laws), 601))
    draws = np.stack([law.ppf(levels[..., at]) for at, law in enumerate(laws)], axis=-1)
    found = mc.audit(draws, model, init=np.array(start), seed=seed)
    if not found.complete:
        return None
    distances = [one for one in found.certificates if one.quantity.startswith("kolmogorov")]
    truths = [stats.kstest(draws[..., at].ravel(), law.cdf).statistic for at, law in enumerate(laws)]
    return {
        "correct draws pass": Verdict(found.reliable, _PASSING, found.grade),
        "kolmogorov_distance": [Claim(*pair) for pair in zip(distances, truths, strict=True)],
    }


def _scaled_normal(x):
    return -((x[0] * 1e6) ** 2 + (x[1] / 1e6) ** 2) / 2


def _student_and_exponential(x):
    return jnp.where(x[1] > 0, -2.5 * jnp.log1p(x[0] ** 2 / 4) - x[1], -jnp.inf)


def _gaussian_fit(seed):
    """A logistic slope, from few rows to many, and a Gaussian that is somewhat off."""
    generator, grid = np.random.default_rng(seed), np.linspace(-15, 15, 6001)
    x = generator.normal(size=(20, 100, 400)[seed % 3])
    y = generator.random(len(x)) < special.expit(generator.uniform(0, 2) * x)
    masses = special.softmax(special.log_expit(np.outer(grid, np.where(y, x, -x))).sum(axis=1) - grid**2 / 8)
    spread = math.sqrt(masses @ grid**2 - (masses @ grid) ** 2)
    mean, spread = masses @ grid + generator.normal(0, 0.1 * spread), spread * generator.uniform(0.9, 1.1)
    options = {"data": {"x": x, "y": y}, "family": "bernoulli", "priors": {"x": "normal(0, 2)"}}
    found = mc.audit(mc.Gaussian([mean], [spread**2]), "y ~ 0 + x", seed=seed, **options)
    truth = np.abs(masses - special.softmax(-(((grid - mean) / spread) ** 2) / 2)).sum() / 2
    return {"total_variation": Claim(found.total_variation, truth)}


STUDIES = [
    Study("Independent normal draws, 1 dimension", partial(_exact_run, [0.0]), 200),
    Study("Autocorrelation -0.3, 10 dimensions", partial(_exact_run, [-0.3] * 10), 100),
    Study("Autocorrelation 0.9, 10 dimensions", partial(_exact_run, [0.9] * 10), 400),
    Study("Autocorrelation 0.97 in one of 10 dimensions", partial(_exact_run, [0.97] + [0.0] * 9), 200),
    Study("Autocorrelation 0.7, 100 dimensions", partial(_exact_run, [0.7] * 100), 50),
    Study("Draws shifted by 0.3, autocorrelation 0.7", _shifted_run, 200),
    Study("Coupled autoregressions", _coupled, 300),
    Study(
        "Audit of normal draws at scales 1e-6 and 1e6",
        partial(_audited, _scaled_normal, [0.0, 0.0], [stats.norm(0, 1e-6), stats.norm(0, 1e6)]),
        20,
    ),
    Study(
        "Audit with a heavy tail and an edge",
        partial(_audited, _student_and_exponential, [0.0, 1.0], [stats.t(4), stats.expon()]),
        4,
        may_decline=True,
    ),
    Study("Audit of a Gaussian fit to a logistic slope", _gaussian_fit, 12),
]
