"""Reading bare JAX functions: what is proved is the function as written, and near misses are not proved."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy import special
from jax.scipy import stats as laws
from read_back import first_reading, unchecked_reading
from scipy import stats
from scipy.special import gammaln, logsumexp

import montecert as mc
from montecert.errors import NoExactRouteError
from montecert.models import BoundedDensity, GaussianModel, GroupedModel, RidgeSum
from montecert.structure import audit, log_density

normal, softplus, sigmoid = laws.norm.logpdf, jax.nn.softplus, jax.nn.sigmoid
generator = np.random.default_rng(1)
X = np.c_[np.ones(30), generator.normal(size=30)]
Y, COUNTS, REAL = 1.0 * (generator.random(30) < 0.6), generator.poisson(3, 30), generator.normal(1, 2, 30).round()
GROUP, OTHER, WEIGHTS = np.arange(30) % 5, np.arange(30) // 10, generator.uniform(0.2, 2, 30)
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def regression(rows):
    return lambda b: rows(X @ b).sum() + normal(b, 0, 2).sum()


def logistic(t):
    return Y * t - softplus(t)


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
    "quantile": lambda t: -jnp.maximum(0.25 * (REAL - t), -0.75 * (REAL - t)),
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


def on_a_grid(function, *axes):
    """The points of a grid, their weights and the log integral."""
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    with jax.enable_x64(True):
        logs = np.asarray(jax.jit(jax.vmap(function))(points))
    return points, np.exp(logs - logsumexp(logs)), logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def huber(t):
    return -jnp.where(abs(REAL - t) < 1, (REAL - t) ** 2 / 2, abs(REAL - t) - 0.5)


def holds(certificate, truth):
    return certificate.grade == "proved" and certificate.lower <= truth <= certificate.upper


@pytest.mark.parametrize(
    "rows",
    [logistic, KNOWN["quantile"], huber, lambda t: -((REAL - t) ** 4) / 200, lambda t: -jnp.sqrt(1 + (REAL - t) ** 2)],
)
def test_draws_and_evidence_against_quadrature(rows):
    points, weights, evidence = on_a_grid(regression(rows), *[np.linspace(-5, 5, 301)] * 2)
    posterior = mc.sample(regression(rows), init=np.zeros(2), seed=2, confidence=0.999)
    assert (posterior.grade, posterior.notes) == ("proved", ())
    assert holds(posterior.log_evidence(), evidence)
    assert all(holds(posterior.mean(f"x[{at}]"), weights @ points[:, at]) for at in range(2))


@pytest.mark.parametrize("form", ["centred", "non-centred", "plain scale", "uniform scale"])
def test_eight_schools_in_any_form(form):
    def function(p):
        tau = p["h"] if "scale" in form else jnp.exp(p["h"])
        theta = p["mu"] + tau * p["e"] if form == "non-centred" else p["e"]
        effects = normal(p["e"]) if form == "non-centred" else normal(theta, p["mu"], tau)
        prior = (
            laws.uniform.logpdf(tau, 0, 12) if form == "uniform scale" else laws.cauchy.logpdf(tau, 0, 5) + np.log(2)
        )
        total = normal(EFFECTS, theta, ERRORS).sum() + effects.sum() + normal(p["mu"], 0, 5) + prior
        return jnp.where(tau > 0, total, -jnp.inf) if "scale" in form else total + p["h"]

    law = stats.uniform(0, 12) if form == "uniform scale" else stats.halfcauchy(0, 5)
    taus = law.ppf((np.arange(2000) + 0.5) / 2000)
    likelihood = np.array(
        [stats.multivariate_normal.pdf(EFFECTS, cov=25 + np.diag(ERRORS**2 + tau**2)) for tau in taus]
    )
    posterior = mc.sample(function, init={"e": np.zeros(8), "mu": 0.0, "h": 1.0}, seed=3, confidence=0.999)
    assert posterior.method == "variance-boxes"
    assert holds(posterior.log_evidence(), np.log(likelihood.mean()))
    median = taus[np.searchsorted(np.cumsum(likelihood), likelihood.sum() / 2)]
    assert holds(posterior.quantile("h", 0.5), median if "scale" in form else np.log(median))


@pytest.mark.parametrize("power", [0, -1])
def test_a_flat_or_jeffreys_prior_on_the_noise(power):
    def function(p):
        return normal(REAL, X @ p["b"], jnp.exp(p["s"])).sum() + (power + 1) * p["s"]

    fit, (squares,), *_ = np.linalg.lstsq(X, REAL)
    freedom = 27 - power
    evidence = gammaln(freedom / 2) - freedom / 2 * np.log(squares / 2) - np.log(2) - 14 * np.log(2 * np.pi)
    posterior = mc.sample(function, init={"b": np.zeros(2), "s": 0.0}, draws=40_000, seed=5, confidence=0.999)
    assert holds(posterior.log_evidence(), evidence - np.linalg.slogdet(X.T @ X)[1] / 2)
    assert holds(posterior.quantile("s", 0.9), np.log(squares / stats.chi2(freedom).ppf(0.1)) / 2)
    width = np.sqrt(squares / freedom * np.linalg.inv(X.T @ X)[1, 1])
    assert holds(posterior.quantile("b[1]", 0.99), stats.t(freedom, fit[1], width).ppf(0.99))


def test_an_exact_fit_leaves_a_flat_prior_on_the_noise_improper():
    def function(p):
        return normal(X @ [0.1, 0.7], X @ p["b"], jnp.exp(p["s"])).sum()

    assert "improper, and the model fits" in str(first_reading(function, {"b": np.zeros(2), "s": 0.0}))


@pytest.mark.parametrize("ends", [(0, 1.5), (2.5, 9)])
def test_rows_of_known_mean_and_a_uniform_noise_that_the_data_press_on(ends):
    def function(x):
        return normal(REAL, Y * x[0], x[1]).sum() + normal(x[0]) + laws.uniform.logpdf(x[1], ends[0], np.ptp(ends))

    scales = ends[0] + np.ptp(ends) * (np.arange(2000) + 0.5) / 2000
    points, weights, evidence = on_a_grid(function, np.linspace(-4, 5, 101), scales)
    posterior = mc.sample(function, init=[0, np.mean(ends)], seed=6, confidence=0.999)
    assert posterior.method == "variance-boxes"
    assert holds(posterior.log_evidence(), evidence)
    assert holds(posterior.mean("x[1]"), weights @ points[:, 1])


def test_any_density_in_a_box():
    def function(x):
        return jnp.where(jnp.all(jnp.abs(x - 1) < 3), 2 * jnp.sin(2 * x[0] * x[1]) - x[0], -jnp.inf)

    points, weights, evidence = on_a_grid(function, *[np.arange(-1.995, 4, 0.01)] * 2)
    posterior = mc.sample(function, init=np.zeros(2), seed=4, confidence=0.999)
    assert posterior.method == "interval-boxes"
    assert holds(posterior.log_evidence(), evidence)
    assert holds(posterior.mean("x[0]"), weights @ points[:, 0])


def test_an_unread_model_goes_to_the_chains_with_a_note():
    posterior = mc.sample(lambda b: -b @ b + jnp.sin(b[0] * b[1]), init=np.zeros(2), seed=1)
    assert (posterior.grade, posterior.method) == ("estimated", "mcmc")
    assert "'mul' at test_structure.py" in posterior.notes[0]


def test_float64_keeps_its_digits_and_rounded_data_are_not_proved():
    values = 1e8 + np.array([1.0, 2, 3, 2])

    def sample(data):
        return mc.sample(lambda x: normal(data, 1e8 + x).sum() + normal(x, 0, 10), init=0.0, seed=1)

    assert holds(sample(values).mean("x"), 8 / 4.01)
    rounded = sample(values.astype(np.float32))
    assert (rounded.grade, rounded.reliable) == ("estimated", False)


def test_code_that_loses_its_digits_is_not_proved():
    with pytest.raises(NoExactRouteError, match="departs"):
        mc.sample(lambda x: jnp.log(1 - sigmoid(x)) + normal(x, 36), init=0.0, method="exact", seed=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_run_of_two_draws_is_audited_in_full(seed):
    with pytest.raises(NoExactRouteError, match="departs"):
        mc.sample(lambda x: jnp.log(1 - sigmoid(x)) + normal(x, 29), init=0.0, draws=2, method="exact", seed=seed)


@pytest.mark.parametrize(
    "floor", [lambda rows: jnp.nan_to_num(rows, neginf=0.0), lambda rows: jnp.where(jnp.isfinite(rows), rows, -5.0)]
)
def test_a_far_mode_that_overflow_makes_is_not_proved_away(floor):
    # Real arithmetic has its mass near 2. Past 37 the code's first term is constant, so its mass lies there.
    def function(x):
        return floor(jnp.log(1 - sigmoid(x))) + 3 * jax.nn.log_sigmoid(x) + normal(x, 0, 100)

    with pytest.raises(NoExactRouteError, match="tails"):
        mc.sample(function, init=0.0, method="exact", seed=1)
    with pytest.raises(mc.InputError, match="tails"):
        mc.curvature(function, init=0.0)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        (lambda x: jnp.where(x > 3, -jnp.inf, 0), "tails"),
        (lambda x: jnp.where(x < -40, x**2 / 2, 0), "tails"),
        (lambda x: x / 1000, "departs"),
        (lambda x: jnp.where(x > -1, jnp.nan, 0), "departs"),
    ],
    ids=["wall", "plateau", "slope", "mostly undefined"],
)
def test_the_audit_refutes_a_reading_that_lost_a_term(lost, cause):
    reading = first_reading(lambda x: jnp.where(jnp.exp(x) > 0, normal(x), -jnp.inf), 0.0)
    points = np.random.default_rng(0).normal(size=(1, 64))
    with jax.enable_x64(True), pytest.raises(NoExactRouteError, match=cause):
        audit(reading, points, lambda x: np.asarray(lost(x[0])) - x[0] ** 2 / 2, partial(log_density, reading.target))


def cross_entropy(outcome, chance):
    return outcome * jnp.log(chance) + (1 - outcome) * jnp.log(1 - chance)


@pytest.mark.parametrize(
    ("row", "link", "scale"),
    [
        (lambda t: cross_entropy(1.0, sigmoid(t)), stats.logistic, 25),
        (lambda t: cross_entropy(1.0, special.ndtr(t)), stats.norm, 5),
        (lambda t: t - jnp.log(1 + jnp.exp(t)), stats.logistic, 210),
    ],
    ids=["logit", "probit", "overflow"],
)
def test_a_likelihood_written_by_hand_stays_exact_where_its_chance_rounds_to_one(row, link, scale):
    points = np.linspace(-8, 8, 16001) * scale
    mean = np.average(points, weights=link.cdf(points) * stats.norm.pdf(points, 0, scale))
    posterior = mc.sample(lambda x: row(x) + normal(x, 0, scale), init=0.0, method="exact", seed=1, confidence=0.999)
    assert holds(posterior.mean("x"), mean)
    assert holds(posterior.log_evidence(), np.log(0.5))


CANCELLING = {
    # The minimum is rebuilt as 25 + (e - |e - 50|) / 2, which float64 makes 25 once e is large.
    "minimum": lambda t: jnp.log(jnp.minimum(jnp.exp(t), 50)),
    # The quotient is rebuilt with 1e15 - 1e15 sigmoid(t + 34.5).
    "complement": lambda t: jnp.log(1 - jnp.exp(-jnp.exp(t) / jnp.exp(jnp.log(jnp.exp(t) + 1e-15)))),
}


@pytest.mark.parametrize("name", ["minimum", pytest.param("complement", marks=pytest.mark.slow)])
def test_a_term_that_cancels_when_rebuilt_is_refused_before_any_audit(name):
    assert "not proved concave" in str(unchecked_reading(lambda x: CANCELLING[name](x) + normal(x), 0.0)[1])


@pytest.mark.parametrize(
    ("lost", "cause"), [(lambda x: x / 100, "departs by"), (lambda x: jnp.where(x < -2.5, -20, 0), "tails")]
)
def test_boxes_whose_program_is_not_the_model_are_refuted(monkeypatch, lost, cause):
    def function(x):
        return jnp.where(abs(x) < 4, jnp.sin(x) / 9 - x**2 / 2, -jnp.inf)

    def faulty(density, *box):
        return BoundedDensity(lambda x: density(x) + lost(x[0]), *box)

    monkeypatch.setattr("montecert.structure._readings.BoundedDensity", faulty)
    with pytest.raises(NoExactRouteError, match=cause):
        mc.sample(function, init=0.0, method="exact", seed=1)


def test_a_refit_of_a_convex_term_follows_data_that_changed_in_place():
    centres, widths = np.array([-1, 0, 1], np.int32), np.array([0.5, 1, 0.5])

    def function(x):
        return -jnp.sqrt(widths + (x - centres) ** 2).sum()

    for _ in range(2):
        points, weights, evidence = on_a_grid(lambda x: function(x[0]), np.linspace(-20, 30, 2001))
        posterior = mc.sample(function, init=0.0, method="exact", seed=1, confidence=0.999)
        assert holds(posterior.mean("x"), weights @ points[:, 0])
        assert holds(posterior.log_evidence(), evidence)
        centres += 7
        widths *= [9, 2, 1]
    widths[0] = -1
    with pytest.raises(NoExactRouteError, match="not proved concave"):
        mc.sample(function, init=0.0, method="exact", seed=1)


def test_a_jitted_helper_that_has_run_in_float32_is_read_in_float64():
    data = 1e8 + np.array([1.0, 2, 3])
    helper = jax.jit(lambda x: -((data - x) ** 2).sum())
    before = helper(0.0)
    assert holds(mc.sample(lambda x: helper(x + 1e8), init=0.0, method="exact", seed=1).mean("x"), 2)
    assert helper(0.0) == before


def test_a_random_minibatch_is_refused():
    rows = np.random.default_rng(0)
    with pytest.raises(mc.InputError, match="changes from one call to the next"):
        mc.sample(jax.jit(lambda x: 6 * normal(rows.choice(WEIGHTS, 5), x).sum()), init=0.0)


def test_a_refit_sees_new_data_and_keeps_the_users_compiled_code(monkeypatch):
    monkeypatch.delattr(jax, "clear_caches")
    data = np.zeros(3)
    function = jax.jit(lambda x: -((x - data) ** 2).sum() + jax.nn.log_sigmoid(x + 50))
    for centre in (1.0, 9.0):
        data = np.full(3, centre)
        assert holds(mc.sample(function, init=0.0, seed=1).mean("x"), centre)


@pytest.mark.parametrize(
    ("function", "advice"),
    [(lambda x: -np.exp(x), "jax.numpy"), (lambda x: -x if x > 0 else x, "jnp.where"), (lambda x: x["a"], "Error")],
)
def test_a_slip_in_the_function_is_named_with_its_line(function, advice):
    with pytest.raises(mc.InputError, match=r"at line \d+ of .*test_structure.py") as caught:
        mc.sample(function, init=0.0)
    assert advice in str(caught.value)


def test_a_function_that_borrows_the_name_logaddexp_is_run_as_written():
    @jax.custom_jvp
    def logaddexp(first, second):
        return first + second

    logaddexp.defjvp(lambda primals, tangents: (sum(primals), sum(tangents)))
    assert holds(mc.sample(lambda x: logaddexp(-(x**2), 2 * x), init=0.0, seed=1).mean("x"), 1)


def test_curvature_of_a_regression_and_of_any_function_in_a_box():
    found = mc.curvature(regression(logistic), init=np.zeros(2))
    assert found.strong_convexity.grade == "proved"
    assert 0.25 - 1e-9 < found.strong_convexity.lower <= 0.25
    assert 0 <= found.smoothness.upper - (np.linalg.eigvalsh(X.T @ X)[-1] + 1) / 4 < 1e-6
    assert mc.curvature(regression(logistic), init=np.zeros(2), lower=-1, upper=1).strong_convexity.lower > 1

    named = mc.curvature(lambda p: -jnp.exp(p["b[1]"]), init={"b[1]": 0.0}, lower={"b[1]": 0}, upper=1)
    assert (named.strong_convexity.lower, named.smoothness.upper) == pytest.approx((1, np.e))

    def twisted(p):
        return -(p["a"] ** 2) - p["b"] ** 2 + (p["a"] * p["b"]) ** 2

    with pytest.raises(mc.InputError, match="Give lower and upper"):
        mc.curvature(twisted, init={"a": 0, "b": 0})
    found = mc.curvature(twisted, init={"a": 0, "b": 0}, lower=-0.5, upper={"a": 0.5, "b": 0.5})
    assert 0 < found.strong_convexity.lower <= 0.5
    assert 2.5 <= found.smoothness.upper < 3.5
