"""The estimated certificates of `sample` by MCMC. A run that is not reliable declines."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import cauchy, norm
from scipy import optimize, stats

import montecert as mc

from .study import Claim, Study, Verdict


class Mixture(NamedTuple):
    """A mixture of normals, with the methods of a SciPy law that are used here."""

    weights: np.ndarray
    centres: np.ndarray
    widths: np.ndarray

    def sf(self, value: float) -> float:
        return float(self.weights @ stats.norm.sf(value, self.centres, self.widths))

    def ppf(self, level: float) -> float:
        return optimize.brentq(lambda value: 1 - self.sf(value) - level, -1e6, 1e6, xtol=1e-12)

    def mean(self) -> float:
        return float(self.weights @ self.centres)


class Problem(NamedTuple):
    """A log density, and the law of each coordinate. The last one is queried."""

    log_density: Callable
    laws: Sequence[Any]
    start: float = 0.0


def _normal_grid(count: int = 2001) -> tuple[np.ndarray, np.ndarray]:
    scores = np.linspace(-8, 8, count)
    return scores, stats.norm.pdf(scores) / stats.norm.pdf(scores).sum()


def correlated() -> Problem:
    widths = np.geomspace(1e-6, 1e6, 8)
    whitening = np.linalg.inv(np.linalg.cholesky(0.01 * np.eye(8) + 0.99)) / widths
    laws = [stats.norm(3 * width, width) for width in widths]
    return Problem(lambda x: norm.logpdf(whitening @ (x - 3 * widths)).sum(), laws)


def funnel() -> Problem:
    scores, weights = _normal_grid()
    laws = [*[Mixture(weights, 0 * scores, np.exp(1.5 * scores))] * 9, stats.norm(0, 3)]
    return Problem(lambda x: norm.logpdf(x[:9], 0, jnp.exp(x[9] / 2)).sum() + norm.logpdf(x[9], 0, 3), laws)


def eight_schools() -> Problem:
    effects, errors = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def log_density(x):
        theta, mu, tau = x[:8], x[8], jnp.exp(x[9])
        terms = norm.logpdf(effects, theta, errors) + norm.logpdf(theta, mu, tau)
        return terms.sum() + norm.logpdf(mu, 0, 5) + cauchy.logpdf(tau, 0, 5) + x[9]

    # Given tau everything is normal, so one sum over its logarithm gives every law.
    logs, step = np.linspace(-20, 7, 2701, retstep=True)
    variances = np.exp(2 * logs)[:, None]
    totals = errors**2 + variances
    precision = 1 / 25 + (1 / totals).sum(axis=1)
    mu = (effects / totals).sum(axis=1) / precision
    weights = np.exp((precision * mu**2 - np.log(precision) - (effects**2 / totals + np.log(totals)).sum(axis=1)) / 2)
    weights *= np.exp(logs) / (25 + variances[:, 0])
    weights /= weights.sum()
    pooling = errors**2 / totals
    means = pooling * mu[:, None] + (1 - pooling) * effects
    widths = np.sqrt(pooling * variances + pooling**2 / precision[:, None])
    laws = [Mixture(weights, *pair) for pair in (*zip(means.T, widths.T, strict=True), (mu, precision**-0.5))]
    return Problem(log_density, [*laws, Mixture(weights, logs, np.array(step / 2))])


def banana() -> Problem:
    scores, weights = _normal_grid()
    laws = [stats.norm(), Mixture(weights, scores**2, np.array(0.7))]
    return Problem(lambda x: norm.logpdf(x[0]) + norm.logpdf(x[1], x[0] ** 2, 0.7), laws)


def student(freedom: float, size: int) -> Problem:
    return Problem(lambda x: -(freedom + size) / 2 * jnp.log1p(x @ x / freedom), [stats.t(freedom)] * size)


def cauchys() -> Problem:
    return Problem(
        lambda x: norm.logpdf(x[:7]).sum() + cauchy.logpdf(x[7:]).sum(), [stats.norm()] * 7 + [stats.t(1)] * 3
    )


def boundaries() -> Problem:
    def log_density(x):
        return jnp.where((x > 0).all() & (x[0] < 1), -(x[1] ** 2) / 2 - x[2], -jnp.inf)

    return Problem(log_density, [stats.uniform(), stats.halfnorm(), stats.expon()], 0.5)


def skewed() -> Problem:
    return Problem(lambda x: (0.3 * x - jnp.exp(x)).sum(), [stats.loggamma(0.3)] * 2)


def inverse_gamma() -> Problem:
    def log_density(x):
        return jnp.where(x[0] > 0, -2.5 * jnp.log(x[0]) - 1 / x[0], -jnp.inf)

    return Problem(log_density, [stats.invgamma(1.5)], 1.0)


def modes(weights: tuple, centres: tuple, widths: tuple) -> Problem:
    law = Mixture(*(np.array(one, float) for one in (weights, centres, widths)))

    def log_density(x):
        return jax.nn.logsumexp(np.log(law.weights) + norm.logpdf(x[:, None], law.centres, law.widths).sum(axis=0))

    return Problem(log_density, [law] * 2)


def _study(name: str, build: Callable[[], Problem], repeats: int, *, may_decline: bool = False) -> Study:
    @cache
    def prepared() -> tuple[Problem, dict[str, float], list[float]]:
        problem, truths = build(), {}
        for at, law in enumerate(problem.laws):
            truths |= {f"q{level:02}[x[{at}]]": law.ppf(level / 100) for level in (5, 50, 95)}
            truths[f"mean[x[{at}]]"] = law.mean()
        return problem, truths, [problem.laws[-1].ppf(level) for level in (0.16, 0.84, 0.999)]

    def trial(seed: int) -> dict | None:
        (log_density, laws, start), truths, (low, high, far) = prepared()
        posterior = mc.sample(log_density, init=np.full(len(laws), start), method="mcmc", seed=seed)
        if not posterior.reliable:
            return None
        last, unit = f"x[{len(laws) - 1}]", (high - low) / 2
        defined = [one for one in posterior.certificates if np.isfinite(truths[one.quantity])]
        # Each scalar's own scale is the distance from its 5% to its 95% quantile, in the units of a normal.
        scalars = [one.quantity[one.quantity.index("[") :] for one in defined]
        units = [(truths[f"q95{one}"] - truths[f"q05{one}"]) / 3.29 for one in scalars]
        mean, truth = posterior.mean(last), truths[f"mean[{last}]"]
        return {
            "listed, together": [
                Claim(one, truths[one.quantity], own) for one, own in zip(defined, units, strict=True)
            ],
            "quantile": Claim(posterior.quantile(last, 0.05), truths[f"q05[{last}]"], unit),
            "probability 0.16": Claim(posterior.probability(f"{last} > {high}"), 0.16),
            "probability 0.001": Claim(posterior.probability(f"{last} > {far}"), 0.001),
            **(
                {"mean": Claim(mean, truth, unit)}
                if np.isfinite(truth)
                else {"no mean, so open": Verdict(np.isinf(mean.upper), mean.confidence, mean.grade)}
            ),
        }

    return Study(name, trial, repeats, may_decline)


STUDIES = [
    _study("Normal, correlation 0.99, scales 1e-6 to 1e6", correlated, 60),
    _study("Neal's funnel", funnel, 30),
    _study("Eight schools, centred", eight_schools, 30),
    _study("Banana", banana, 40, may_decline=True),
    _study("Log-gamma, shape 0.3", skewed, 50),
    _study("Tails of a Student-t, 3 degrees, 5 dimensions", partial(student, 3, 5), 20),
    _study("Tails of a Cauchy", partial(student, 1, 1), 30),
    _study("Tails of 3 Cauchys among 7 normals", cauchys, 10, may_decline=True),
    _study("Inverse gamma, with a mean but no variance", inverse_gamma, 40, may_decline=True),
    _study("Hard boundaries", boundaries, 40),
    _study("Modes of 0.04 and 0.96, widths 0.2 and 2", partial(modes, (0.04, 0.96), (0, 30), (0.2, 2)), 30),
    _study("A far mode of 0.0003", partial(modes, (0.9997, 0.0003), (0, 100), (1, 1)), 30),
]
