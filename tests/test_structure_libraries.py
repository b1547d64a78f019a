"""Exact draws from NumPyro and PyMC models."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as laws
import pymc as pm
import pytest
from adapted import call
from bare_functions import COUNTS, EFFECTS, ERRORS, GROUP, REAL, WEIGHTS, X, Y, holds
from read_back import first_reading
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import montecert as mc
from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupedModel, NegativeBinomialModel, RidgeSum


def numpyro_regression(observe):
    def model():
        observe(X @ numpyro.sample("b", laws.Normal(0, 2).expand([2])))

    return mc.from_numpyro(model)


def assert_same_when_plain(model):
    with jax.enable_x64(True):
        forms = (density := model.density(None)), density.plain()
    assert np.ptp([call(one.log_density, density.start + 0.3) for one in forms]) < 1e-5


def observed(law, values):
    return numpyro.sample("y", law, obs=values)


def grouped(t):
    return t + numpyro.sample("e", laws.Normal(0, numpyro.sample("tau", laws.HalfNormal(1))).expand([5]))[GROUP]


def standard_scores():
    return (numpyro.sample("tau", laws.HalfNormal(1)) * numpyro.sample("z", laws.Normal().expand([5])))[GROUP]


def weighted(t):
    with numpyro.handlers.scale(scale=WEIGHTS), numpyro.handlers.mask(mask=GROUP > 0), numpyro.plate("rows", 30):
        observed(laws.Bernoulli(logits=t), Y)
    numpyro.factor("pull", -jnp.abs(t[0] - t[1]))


NUMPYRO = {
    "logits": (lambda t: observed(laws.Bernoulli(logits=t), Y), RidgeSum),
    "chances": (lambda t: observed(laws.Bernoulli(jax.nn.sigmoid(t)), Y), RidgeSum),
    "probit": (lambda t: observed(laws.Bernoulli(laws.Normal().cdf(t / 2)), Y), RidgeSum),
    "binomial": (lambda t: observed(laws.Binomial(COUNTS + 2, logits=t), COUNTS), RidgeSum),
    "poisson": (lambda t: observed(laws.Poisson(jnp.exp(t)), COUNTS), RidgeSum),
    "known shape": (lambda t: observed(laws.NegativeBinomial2(jnp.exp(t), 2.5), COUNTS), RidgeSum),
    "scale, mask and factor": (weighted, RidgeSum),
    "gaussian": (
        lambda t: observed(laws.Normal(grouped(t), numpyro.sample("s", laws.Exponential(1))), REAL),
        GaussianModel,
    ),
    "uniform scale": (lambda t: observed(laws.Normal(t, numpyro.sample("s", laws.Uniform(0, 9))), REAL), GaussianModel),
    "variance": (
        lambda t: observed(laws.Normal(t, jnp.sqrt(numpyro.sample("v", laws.InverseGamma(2, 3)))), REAL),
        GaussianModel,
    ),
    "folded scale": (
        lambda t: observed(laws.Normal(t, numpyro.sample("s", laws.FoldedDistribution(laws.StudentT(3, 0, 2)))), REAL),
        GaussianModel,
    ),
    "intercepts alone": (lambda t: observed(laws.Bernoulli(logits=standard_scores()), Y), GroupedModel),
    "shape and odds": (lambda t: observed(laws.NegativeBinomialLogits(2.5, t), COUNTS), RidgeSum),
    "random intercept": (lambda t: observed(laws.Bernoulli(logits=grouped(t)), Y), GroupedModel),
    "unknown shape": (
        lambda t: observed(laws.NegativeBinomial2(jnp.exp(t), numpyro.sample("k", laws.Gamma(2, 1))), COUNTS),
        NegativeBinomialModel,
    ),
}


@pytest.mark.parametrize("name", NUMPYRO)
def test_numpyro_models_are_read_as_written(name):
    observe, kind = NUMPYRO[name]
    assert isinstance(first_reading(numpyro_regression(observe)).target, kind)


@pytest.mark.parametrize("name", ["chances", "unknown shape", "shape and odds"])
def test_a_mathematical_law_agrees_with_numpyros(name):
    assert_same_when_plain(numpyro_regression(NUMPYRO[name][0]))


class Bent(laws.Normal):
    def log_prob(self, value):
        return super().log_prob(value) + jnp.cos(self.loc * self.loc[::-1])


@pytest.mark.parametrize(
    ("observe", "cause"),
    [
        (lambda t: observed(laws.Bernoulli(jnp.clip(jax.nn.sigmoid(t), 1e-6, 1 - 1e-6)), Y), "m[ia][nx]"),
        (lambda t: observed(laws.Poisson(jnp.exp(t * numpyro.sample("c", laws.Normal()))), COUNTS), "'mul'"),
        (lambda t: numpyro.factor("f", t[0] * t[1] * t[2]), "'mul'"),
        (lambda t: observed(laws.Bernoulli(logits=t).mask(t > -50), Y), "'select_n'"),
        (lambda t: observed(Bent(t), REAL), "'mul'"),
        (lambda t: observed(laws.Bernoulli(logits=grouped(t)), Y * 0.5), "support"),
        (lambda t: numpyro.handlers.scale(observed, 0.3)(laws.Bernoulli(logits=grouped(t)), Y), "whole counts"),
        (lambda t: observed(laws.Normal(t, numpyro.sample("s", laws.TruncatedNormal(1, low=0))), REAL), "'s'"),
    ],
)
def test_numpyro_near_misses(observe, cause):
    with pytest.raises(mc.InputError, match=cause):
        mc.sample(numpyro_regression(observe), method="exact", seed=1)


def test_numpyro_names_values_and_likelihood():
    def model():
        mu, tau = numpyro.sample("mu", laws.Normal(0, 5)), numpyro.sample("tau", laws.HalfCauchy(5))
        with numpyro.plate("school", 8):
            theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", laws.Normal()))
            observed(laws.Normal(theta, jnp.asarray(ERRORS, np.float32)), EFFECTS)

    posterior = mc.sample(mc.from_numpyro(model), draws=40_000, seed=1, log_likelihood=True, confidence=0.999)
    draws = posterior.draws
    assert posterior.grade == "proved"
    assert np.log(draws["tau"]).mean() == pytest.approx(0.802, abs=0.02)
    assert np.mean(draws["tau"] < 0.1) == pytest.approx(0.02, abs=0.003)
    np.testing.assert_allclose(draws["theta"], draws["mu"][..., None] + draws["tau"][..., None] * draws["z"], atol=1e-9)
    np.testing.assert_allclose(posterior.log_likelihood["y"], stats.norm.logpdf(EFFECTS, draws["theta"], ERRORS), 1e-6)


def partly_observed(scale):
    with numpyro.plate("row", 2):
        numpyro.sample("y", laws.Normal(0, scale), obs=np.array([1.0, np.nan]), obs_mask=np.array([True, False]))


def test_a_weight_leaves_the_spare_copies_of_obs_mask_alone():
    def model():
        numpyro.handlers.scale(partly_observed, 3.0)(numpyro.sample("s", laws.Gamma(7, 2)))

    scales = stats.gamma.ppf((np.arange(2000) + 0.5) / 2000, 7, scale=0.5)
    # The cube of the missing row's density integrates to this.
    missing = -np.log(2 * np.pi * np.sqrt(3) * scales**2)
    assert_scale_matches(model, "s", scales, 3 * stats.norm.logpdf(1, 0, scales) + missing)


def test_obs_mask_under_another_mask_is_not_proved():
    model = numpyro.handlers.mask(partly_observed, np.array([True, False]))
    with pytest.raises(NoExactRouteError, match="obs_mask and another mask"):
        mc.sample(mc.from_numpyro(model, 1.0), method="exact", seed=1)


def test_sites_that_only_borrow_the_names_of_obs_mask_keep_their_masks():
    def model():
        missing = numpyro.sample("y_unobserved", laws.Normal().mask(False))
        numpyro.sample("y_observed", laws.Normal(3), obs=numpyro.deterministic("y", missing))

    assert holds(mc.sample(mc.from_numpyro(model), method="exact", seed=1).mean("y"), 3)


def test_a_mean_is_certified_only_where_its_tails_are_known():
    def model():
        numpyro.deterministic("wild", jnp.exp(numpyro.sample("x", laws.Normal()) ** 2))

    posterior = mc.sample(mc.from_numpyro(model), seed=1)
    assert holds(posterior.mean("x"), 0)
    with pytest.raises(mc.InputError, match="cannot be certified"):
        posterior.mean("wild")


def test_a_flat_prior_has_no_evidence():
    def model():
        observed(laws.Normal(numpyro.sample("x", laws.ImproperUniform(laws.constraints.real, (), ()))), REAL)

    with pytest.raises(mc.InputError, match="'x' has a flat prior"):
        mc.sample(mc.from_numpyro(model), method="exact", seed=1).log_evidence()


def test_a_chance_with_an_unbounded_density():
    def model():
        observed(laws.Binomial(9, numpyro.sample("p", laws.Beta(0.5, 0.5))), 0)

    posterior = mc.sample(mc.from_numpyro(model), seed=1, confidence=0.999)
    assert holds(posterior.quantile("p", 0.5), stats.beta(0.5, 9.5).median())
    assert holds(posterior.mean("p"), 0.05)
    assert holds(posterior.log_evidence(), betaln(0.5, 9.5) - betaln(0.5, 0.5))


def normal_grid(count):
    """Nodes and log weights for the mean over a standard normal."""
    nodes = np.linspace(-7, 7, count)
    return nodes, stats.norm.logpdf(nodes) + np.log(nodes[1] - nodes[0])


def assert_scale_matches(model, name, scales, logs):
    """`logs` is the log marginal likelihood at each scale, and those are evenly spaced quantiles of its prior."""
    posterior = mc.sample(mc.from_numpyro(model), method="exact", draws=2000, seed=1, confidence=0.999)
    assert holds(posterior.log_evidence(), logsumexp(logs) - np.log(len(logs)))
    assert holds(posterior.quantile(name, 0.5), scales[np.searchsorted(np.cumsum(softmax(logs)), 0.5)])


def test_a_random_intercept_against_quadrature():
    def model():
        observed(laws.Bernoulli(logits=numpyro.sample("a", laws.Normal()) + standard_scores()), Y)

    scales, (nodes, weights) = stats.halfnorm.ppf((np.arange(400) + 0.5) / 400), normal_grid(71)
    logits = (nodes[:, None] + scales[:, None, None] * nodes)[..., None]
    rows = np.bincount(GROUP, Y) * logits - 6 * np.logaddexp(0, logits)
    groups = logsumexp(rows + weights[:, None], axis=2).sum(axis=2)
    assert_scale_matches(model, "tau", scales, logsumexp(groups + weights, axis=1))


def test_a_negative_binomial_against_quadrature():
    def model():
        mean = jnp.exp(numpyro.sample("a", laws.Normal()))
        observed(laws.NegativeBinomial2(mean, numpyro.sample("k", laws.Gamma(2, 1))), COUNTS)

    shapes, (nodes, weights) = stats.gamma.ppf((np.arange(1000) + 0.5) / 1000, 2)[:, None], normal_grid(141)
    rows = sum(stats.nbinom.logpmf(count, shapes, shapes / (shapes + np.exp(nodes))) for count in COUNTS)
    assert_scale_matches(model, "k", shapes[:, 0], logsumexp(rows + weights, axis=1))


def frequency_evidence():
    grid = np.arange(0.0005, 3, 0.001)
    return np.log(stats.norm.pdf(REAL, np.sin(grid[:, None] * X[:, 1] * 3), 2).prod(axis=1).mean())


def test_a_bounded_numpyro_model():
    def model():
        observed(laws.Normal(jnp.sin(numpyro.sample("f", laws.Uniform(0, 3)) * X[:, 1] * 3), 2), REAL)

    posterior = mc.sample(mc.from_numpyro(model), seed=1, confidence=0.999)
    assert posterior.method == "interval-boxes"
    assert holds(posterior.log_evidence(), frequency_evidence())


def pymc_grouped(t):
    return t + (pm.HalfStudentT("tau", 3, 1) * pm.Normal("e", shape=5))[GROUP]


PYMC = {
    "logits": (lambda t: pm.Bernoulli("y", logit_p=t, observed=Y), RidgeSum),
    "probit": (lambda t: pm.Bernoulli("y", pm.math.invprobit(t / 2), observed=Y), RidgeSum),
    "binomial": (lambda t: pm.Binomial("y", COUNTS + 2, pm.math.invlogit(t), observed=COUNTS), RidgeSum),
    "poisson": (lambda t: pm.Poisson("y", WEIGHTS * pm.math.exp(t), observed=COUNTS), RidgeSum),
    "gaussian": (
        lambda t: pm.Normal("y", pymc_grouped(t), pm.HalfCauchy("s", 2), observed=REAL),
        GaussianModel,
    ),
    "zero sum": (
        lambda t: pm.Normal("y", t + pm.ZeroSumNormal("e", pm.HalfNormal("s"), shape=5)[GROUP], observed=REAL),
        GaussianModel,
    ),
    "precision": (lambda t: pm.Normal("y", t, tau=pm.Gamma("s", 2, 1), observed=REAL), GaussianModel),
    "uniform scale": (lambda t: pm.Normal("y", t, pm.Uniform("s", 0, 9, initval=2), observed=REAL), GaussianModel),
    "random intercept": (
        lambda t: pm.Poisson("y", pm.math.exp(pymc_grouped(t)), observed=COUNTS),
        GroupedModel,
    ),
    "unknown shape": (
        lambda t: pm.NegativeBinomial("y", mu=pm.math.exp(t), alpha=pm.Exponential("k", 1), observed=COUNTS),
        NegativeBinomialModel,
    ),
}


@pytest.mark.parametrize("name", PYMC)
def test_pymc_models_are_read_as_written(name):
    with pm.Model() as model:
        PYMC[name][0](pm.math.dot(X, pm.Normal("b", 0, 2, shape=2)))
    assert isinstance(first_reading(mc.from_pymc(model)).target, PYMC[name][1])
    if name in ("unknown shape", "zero sum"):
        assert_same_when_plain(mc.from_pymc(model))


def test_a_nested_pymc_model_is_read_and_left_as_it_was():
    with pm.Model(), pm.Model("inner") as model:
        scale = pm.Uniform("s", 0, 9)
        pm.Normal("y", pm.Normal("mu"), scale, observed=REAL)
    assert isinstance(first_reading(model).target, GaussianModel)
    assert model.rvs_to_transforms[scale].name == "interval"


def test_a_pymc_potential_and_a_narrowed_support_are_not_lost():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("twist", pm.math.sin(x[0] * x[1]))
    with pytest.raises(NoExactRouteError, match="'mul'"):
        mc.sample(model, method="exact", seed=1)
    with pm.Model() as model:
        pm.Uniform("x", 0, 1, default_transform=pm.distributions.transforms.Interval(0.25, 0.75))
    assert np.ptp(mc.sample(model, seed=1).draws["x"]) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("use", [pm.Potential, pm.Deterministic])
def test_a_pymc_model_that_reads_a_transformed_value_keeps_its_transform(use):
    with pm.Model() as model:
        use("odds", model.rvs_to_values[pm.Beta("p", 2, 3)] * 1.0)
    posterior = mc.sample(model, method="exact", seed=1, confidence=0.999)
    # The log odds turn Beta(2, 3) into Beta(3, 2), and their own mean is digamma(2) - digamma(3).
    assert holds(posterior.mean("p"), 0.6) if use is pm.Potential else holds(posterior.mean("odds"), -0.5)


def test_a_bounded_pymc_model():
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(pm.Uniform("f", 0, 3) * X[:, 1] * 3), 2, observed=REAL)
    posterior = mc.sample(model, seed=1, confidence=0.999)
    assert posterior.method == "interval-boxes"
    assert holds(posterior.log_evidence(), frequency_evidence())


def test_careless_numpyro_models_are_named():
    def mean(values=None):
        return observed(laws.Normal(numpyro.sample("m", laws.Normal())), values)

    rows = np.random.default_rng(0)
    with pytest.raises(mc.InputError, match="changes from one call to the next"):
        mc.sample(mc.from_numpyro(lambda: mean(rows.choice(WEIGHTS, 5))))
    with pytest.raises(mc.InputError, match=r"pass mc\.from_numpyro"):
        mc.sample(mean, init=0.0)
    assert "this is its prior" in mc.sample(mc.from_numpyro(mean), seed=1).notes[0]
    heavy = numpyro_regression(lambda t: observed(laws.StudentT(3, t, numpyro.sample("s", laws.HalfNormal())), REAL))
    assert "'log1p' in 'y'" in str(first_reading(heavy))
