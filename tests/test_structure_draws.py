"""Exact draws and evidence from bare JAX functions, against quadrature and closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from bare_functions import EFFECTS, ERRORS, REAL, X, Y, holds, logistic, normal, on_a_grid, quantile, regression
from jax.scipy import stats as laws
from read_back import first_reading
from scipy import stats
from scipy.special import gammaln

import montecert as mc


def huber(t):
    return -jnp.where(abs(REAL - t) < 1, (REAL - t) ** 2 / 2, abs(REAL - t) - 0.5)


@pytest.mark.parametrize(
    "rows",
    [logistic, quantile, huber, lambda t: -((REAL - t) ** 4) / 200, lambda t: -jnp.sqrt(1 + (REAL - t) ** 2)],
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
    assert "'mul' at test_structure_draws.py" in posterior.notes[0]
