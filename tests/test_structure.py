"""Reading bare JAX functions: what is proved is the function as written, and near misses are not proved."""

import operator

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from bare_functions import (
    COUNTS,
    GROUP,
    REAL,
    WEIGHTS,
    X,
    Y,
    logistic,
    normal,
    quantile,
    regression,
    sigmoid,
    softplus,
)
from jax.scipy import special
from jax.scipy import stats as laws
from read_back import first_reading, unchecked_reading

import montecert as mc
from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupedModel, RidgeSum

KNOWN = {
    "softplus": logistic,
    "logaddexp": lambda t: -jnp.logaddexp(0, (1 - 2 * Y) * t),
    "log sigmoid": lambda t: Y * jax.nn.log_sigmoid(t) + (1 - Y) * jax.nn.log_sigmoid(-t),
    "chances": lambda t: laws.bernoulli.logpmf(Y, sigmoid(t)),
    "binomial": lambda t: laws.binom.logpmf(COUNTS, COUNTS + 2, sigmoid(t)),
    "by hand": lambda t: jnp.log(jnp.where(Y == 1, 1 / (1 + jnp.exp(-t)), 1 - jnp.exp(t) / (1 + jnp.exp(t)))),
    "cross entropy": lambda t: -(jnp.maximum(t, 0) - t * Y + jnp.log1p(jnp.exp(-jnp.abs(t)))),
    "masked and weighted": lambda t: jnp.where(GROUP > 0, WEIGHTS * logistic(t), 0),
    "poisson": lambda t: laws.poisson.logpmf(COUNTS, WEIGHTS * jnp.exp(t)),
    "fractional counts": lambda t: WEIGHTS / 3 * t - jnp.exp(t),
    "gamma": lambda t: laws.gamma.logpdf(WEIGHTS, 2, scale=jnp.exp(t)),
    "probit": lambda t: laws.norm.logcdf((2 * Y - 1) * t),
    "probit by chances": lambda t: jnp.log(laws.norm.cdf((2 * Y - 1) * t)),
    "erf": lambda t: Y * jnp.log((1 + special.erf(t / 3)) / 2),
    "normal": lambda t: normal(REAL, t, WEIGHTS),
    "laplace": lambda t: laws.laplace.logpdf(REAL, t, 2),
    "quantile": quantile,
    "quantile by a truth value": lambda t: -(REAL - t) * (0.25 - (t > REAL)),
    "selected": lambda t: jnp.select([jnp.exp(t[0]) < 0, t[0] > 0], [t**2, -t[0]], 2 * t[0]),
    "another base": lambda t: COUNTS * t - 10**t,
    "student": lambda t: laws.t.logpdf(REAL, 4, t),
    "summed in groups": lambda t: -jnp.exp(jax.ops.segment_sum(t, GROUP, 5) / 6) - jnp.cumsum(t)[::6] ** 2,
}


@pytest.mark.parametrize("name", KNOWN)
def test_regressions_are_read_as_written(name):
    assert isinstance(first_reading(regression(KNOWN[name]), np.zeros(2)).target, RidgeSum)


@pytest.mark.parametrize(
    "function",
    [
        lambda b: (Y @ X) @ b - softplus(X @ b).sum() - b @ b,
        lambda b: -(b - 3) @ np.array([[2.0, 1], [1, 3]]) @ (b - 3) / 2,
        lambda b: laws.multivariate_normal.logpdf(b, np.ones(2), np.array([[2.0, 1], [1, 3]])),
        lambda b: -b @ jnp.linalg.solve(np.array([[1.0, 2], [2, 7]]), b - 1),
        lambda b: -(jnp.ones((4, 2)).at[np.array([2, 0, 2])].add(X[:3] * b) ** 2).sum() + (X[:0] @ b).sum(),
        lambda b: (b.sum() - b[0] - b[1]) * (b[1] - b.sum() + b[0] + 1) * 1.0 - jnp.abs(b).sum(),
        lambda b: laws.beta.logpdf(b, 0.5, 3).sum(),
        lambda b: laws.gamma.logpdf(b, 0.5).sum() + laws.poisson.logpmf(COUNTS, b[0]).sum(),
    ],
)
def test_other_sums_of_ridges(function):
    assert isinstance(first_reading(function, np.full(2, 0.5)).target, RidgeSum)


def half_cauchy(log):
    return laws.cauchy.logpdf(jnp.exp(log), 0, 5) + log


def mixed(p, mean, effects, prior=half_cauchy):
    rows = normal(REAL, mean, jnp.exp(p["s"])).sum() + prior(p["s"]) + half_cauchy(p["t"])
    return rows + effects.sum() + normal(p["b"], 1, 3).sum()


START = {"b": np.zeros(2), "e": np.zeros(5), "s": 0.0, "t": 0.0}


def centred(p, prior=half_cauchy):
    return mixed(p, X[:, 1] * p["b"][1] + p["e"][GROUP], normal(p["e"], p["b"][0], jnp.exp(p["t"])), prior)


HIERARCHIES = {
    "centred": centred,
    "non-centred": lambda p: mixed(p, X @ p["b"] + jnp.exp(p["t"]) * p["e"][GROUP] * WEIGHTS, normal(p["e"], 0, 2)),
    "random walk": lambda p: mixed(p, p["e"][GROUP], normal(jnp.diff(p["e"], prepend=p["b"][0]), 0, jnp.exp(p["t"]))),
    "ridge": lambda p: mixed(
        p, X @ p["b"] + np.sin(X[:, 1:] * np.arange(5)) @ p["e"], normal(p["e"], 0, jnp.exp(p["t"]))
    ),
    "by variance": lambda p: (
        -((REAL - p["e"][GROUP]) ** 2).sum() / (2 * jnp.exp(p["s"]))
        - 17 * p["s"]
        - jnp.exp(-p["s"])
        + normal(p["e"], p["b"].sum(), jnp.exp(-p["t"] / 2)).sum()
        + normal(p["t"], 1, 2)
        + laws.laplace.logpdf(p["b"][0], 1, 2)
        + laws.t.logpdf(p["b"][1], 3, 1, 2)
    ),
    "known means": lambda p: mixed(p, (GROUP > 1) * (X @ p["b"] + p["e"][GROUP]), normal(p["e"], 0, jnp.exp(p["t"]))),
    "flat prior on the noise": lambda p: centred(p, lambda log: log),
    "exponential": lambda p: centred(p, lambda log: log - 3 * jnp.exp(log)),
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_hierarchies_are_read_as_written(name):
    assert isinstance(first_reading(HIERARCHIES[name], START).target, GaussianModel)


@pytest.mark.parametrize("name", ["softplus", "log sigmoid", "poisson", "probit"])
def test_counts_with_a_random_intercept(name):
    def function(p):
        rows = KNOWN[name](X @ p["b"] + p["e"][GROUP]).sum()
        return rows + normal(p["e"], 0, jnp.exp(p["t"])).sum() + half_cauchy(p["t"]) + normal(p["b"]).sum()

    start = {"b": np.zeros(2), "e": np.zeros(5), "t": 0.0}
    assert isinstance(first_reading(function, start).target, GroupedModel)


@jax.custom_jvp
def log_ndtr(t):
    return special.log_ndtr(t) + jnp.sin(t) * t[::-1]


log_ndtr.defjvp(lambda primals, tangents: (log_ndtr(*primals), tangents[0]))

NEAR_MISSES = {
    "clamped chance": (
        regression(lambda t: laws.bernoulli.logpmf(Y, jnp.clip(sigmoid(t), 1e-9, 1 - 1e-9))),
        "m[ia][nx]",
    ),
    "clamped predictor": (regression(lambda t: logistic(jnp.minimum(t, 500))), "min"),
    "guard in a logarithm": (regression(lambda t: Y * jnp.log(sigmoid(t) + 1e-9)), "log"),
    "guard that rounding would drop": (regression(lambda t: jnp.log(1 - sigmoid(t) + 1e-20)), "'add'"),
    "guard on any chance": (regression(lambda t: jnp.log(1 - jnp.exp(-jnp.exp(t)) + 1e-20)), "'log'"),
    "guard on a sum": (regression(lambda t: jnp.log1p(1e-20 - sigmoid(t) ** 2 / 2 - sigmoid(t) / 2)), "'log1p'"),
    "floor that rounding would drop": (regression(lambda t: jnp.log(jnp.maximum(sigmoid(-t), 1e-20))), "'max'"),
    "faint label noise": (regression(lambda t: jnp.log(sigmoid(-t) + 1e-20 * sigmoid(t))), "'add'"),
    "coefficient that underflows": (lambda b: -b @ b + (1e-200 * jnp.exp(b[0])) ** 2, "integer_pow"),
    "weight that underflows": (lambda b: -b @ b + 1e-200 * (1e-200 * jnp.exp(b)).sum(), "rounding may be huge"),
    "huge term that nearly cancels": (
        lambda b: (jnp.exp(b[0]) + b[0]) - (jnp.exp(b[0]) + b[1]) + 1e-20 * jnp.exp(b[0]) - b @ b,
        "rounding may be huge",
    ),
    "clamp inside a scatter": (lambda b: -(b.at[0].apply(lambda v: jnp.minimum(v, 500)) ** 2).sum(), "scatter"),
    "wall with a floor": (lambda b: jnp.maximum(jnp.where(jnp.all(abs(b) < 5), b.sum(), -jnp.inf), -1e4), "abs"),
    "item response": (
        lambda b: logistic(jnp.exp(b[0]) * (b[1] - REAL)).sum() - b @ b,
        "'mul' .* product of parameters",
    ),
    "positive coefficient": (lambda b: logistic(X @ jnp.exp(b)).sum() - b @ b, "'x' is made positive"),
    "product of parameters": (
        lambda b: logistic(b[0] * b[1] * X[:, 1]).sum() - b @ b,
        r"'mul' at test_structure.py:\d+",
    ),
    "far bump": (lambda b: -b @ b + 1e6 * jnp.exp(-((b[0] - 900) ** 2)), "square|exp|integer_pow"),
    "far cliff": (lambda b: -b @ b + jnp.where(b[0] > 900, 1e6, 0), "select_n.* not proved concave"),
    "mask by parameters": (regression(lambda t: jnp.where(t > -800, logistic(t), 0)), "select_n"),
    "negative weight": (regression(lambda t: (GROUP - 0.5) * logistic(t)), "wrong sign"),
    "saddle": (lambda b: -b @ b + 2.0001 * b[0] * b[1], "not clearly positive definite"),
    "undefined term that cancels": (lambda b: -b @ b + 0 * jnp.log(b[0] + 900), "log"),
    "slanted wall": (lambda b: jnp.where(b.sum() > -900, -b @ b, -jnp.inf), "gt"),
    "borrowed name": (regression(log_ndtr), "sin"),
    "mixture": (
        lambda b: jnp.logaddexp(normal(b, -3).sum(), normal(b, 3).sum()),
        r"test_structure.py:\d+, applied to .x.",
    ),
    "index by parameters": (lambda b: -b @ b - b[(b[0] > 900).astype(int)], "convert_element_type"),
    "loop": (lambda b: -jax.lax.scan(lambda c, x: (c * b[0] + x, c**2), b[1], REAL)[1].sum(), "scan"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_not_proved(name):
    function, cause = NEAR_MISSES[name]
    with pytest.raises(NoExactRouteError, match=cause):
        mc.sample(function, init=np.zeros(2), method="exact", seed=1)


def weibull(t):
    return 1 - jnp.exp(-jnp.exp(t))


GUARDED = {
    "denominator": lambda t: jnp.log(1 - 1 / (1 + jnp.exp(-t) + 1e-20)),
    "link": lambda t: jnp.log(jnp.log(1 + jnp.exp(t) + 1e-20)),
    "rate": lambda t: jnp.log(1 - jnp.exp(-(jnp.log1p(jnp.exp(t)) + 1e-20))),
    "survival": lambda t: jnp.log1p(-weibull(t) + 1e-20),
    "comparison": lambda t: jnp.where(weibull(t) + 1e-20 < 1, -jnp.exp(t), -46),
    "label noise": lambda t: jnp.log(weibull(t) + 1e-20 * (1 - weibull(t))),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_guard_that_rounding_loses_still_blocks_the_proof(name):
    # Each guard puts a floor of about -46 under a row, which can make a far mode that no audit would see.
    with pytest.raises(NoExactRouteError, match="the operation"):
        mc.sample(regression(GUARDED[name]), init=np.zeros(2), method="exact", seed=1)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (lambda p: -((p["s"] - p["t"]) ** 2), "coefficient too"),
        (lambda p: -(p["s"] ** 4), "integer_pow"),
        (lambda p: 0.5 * p["s"], "prior of the scale 's'"),
        (lambda p: p["t"] - half_cauchy(p["t"]), "scale 't' is improper"),
        (lambda p: p["b"][0], "linear in 'b'"),
        (lambda p: normal(p["e"].sum(), 0, 1e3), "one law of its own"),
        (
            lambda p: (
                normal(REAL, 0, jnp.exp(p["s"] + p["b"][0] * X[:, 1])).sum()
                + normal(p["e"], 0, jnp.exp(p["s"] + p["t"])).sum()
            ),
            "several",
        ),
        (lambda p: normal(1.0, p["b"][0] * jnp.exp(p["t"])), "product of parameters"),
        (lambda p: laws.laplace.logpdf(p["e"], 0, jnp.exp(p["t"])).sum(), "not normal"),
    ],
)
def test_an_extra_term_spoils_a_hierarchy(extra, cause):
    with pytest.raises(NoExactRouteError, match=cause):
        mc.sample(lambda p: centred(p) + extra(p), init=START, method="exact", seed=1)


def arithmetic(exp, log, erfc, maximum, where):
    """Functions of one and two numbers, written for both JAX and mpmath."""

    def chance(t):
        return 1 / (1 + exp(-t))

    unary = [
        *(exp, abs, chance, erfc, log, lambda t: t**2, lambda t: -t, lambda t: 1 - t, lambda t: t / 4),
        *(lambda t: log(1 + exp(t)), lambda t: log(chance(t)), lambda t: log(1 - chance(t)), lambda t: log(erfc(t))),
        *(lambda t: log(1 + t**2), lambda t: exp(t) ** 0.5, lambda t: 1 / (2 + exp(t)), lambda t: exp(-abs(t))),
        *(lambda t: where(t > 0, t, -2 * t), lambda t: where(t >= 0.5, t, 0), lambda t: where(t > 40, 0, t)),
        *(lambda t: maximum(t, 0), lambda t: log(maximum(t, 1e-30)), lambda t: log(t + 1e-30), lambda t: log(3 * t)),
        *(lambda t: t * (0.25 - where(t < 0, 1.0, 0.0)), lambda t: -maximum(-t, -50)),
    ]
    return unary, [operator.add, operator.sub, operator.mul, maximum, lambda a, b: a / exp(b)]


def random_term(seed, unary, binary):
    generator = np.random.default_rng(seed)

    def expression(depth):
        if not depth:
            return [lambda t: t, lambda t: t - 0.75, lambda t: -t / 2, lambda t: 0 * t + 0.5][generator.integers(4)]
        if generator.random() < 0.7:
            outer, inner = unary[generator.integers(len(unary))], expression(depth - 1)
            return lambda t: outer(inner(t))
        join, left = binary[generator.integers(len(binary))], expression(depth - 1)
        right = expression(generator.integers(depth))
        return lambda t: join(left(t), right(t))

    term, sign = expression(generator.integers(1, 4)), int(generator.choice([-1, -1, 1]))
    return lambda b: sign * term(b[0] - b[1] / 2) - b[0] ** 2 - b[1] ** 2


def test_random_expressions_are_read_rightly_far_into_the_tails_or_not_at_all(monkeypatch):
    def refuse(*_):
        raise NoExactRouteError("no intervals")

    monkeypatch.setattr("montecert.models.terms.convex_term", refuse)
    traced = arithmetic(jnp.exp, jnp.log, special.erfc, jnp.maximum, jnp.where)
    precise = arithmetic(mpmath.exp, mpmath.log, mpmath.erfc, max, lambda test, one, other: one if test else other)
    points, read = np.array([[0.0, 0.3, -2, 7, -45, 45, -120, 120], [0, -1, 0.5, 3, 10, -30, 1, -1]]), 0
    for seed in range(200):
        found = unchecked_reading(random_term(seed, *traced), np.zeros(2))[1]
        if isinstance(found, NoExactRouteError) or not isinstance(found.target, RidgeSum):
            continue
        with mpmath.workdps(150):
            truth = np.array([float(random_term(seed, *precise)(mpmath.matrix(point))) for point in points.T])
        energy, read = found.target.energy(points), read + 1
        np.testing.assert_allclose(energy[0] - energy, truth - truth[0], 1e-10, 1e-10, err_msg=f"seed {seed}")
    assert read > 40
