"""The evidence after MCMC, against closed forms, SciPy's densities and the exact routes."""

import json
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from by_chains import by_chains
from formula_oracle import outcome_of, predictors, reference, simulate
from scipy import special, stats

import montecert as mc
from montecert.cli import main
from montecert.models._normalising import _log_chance_of_order
from montecert.models._priors import CoefficientPrior
from montecert.models.regression import build_regression
from montecert.runs import _evidence

TABLE = pd.concat([predictors(24)] * 2).assign(error=lambda table: table.o + 0.5)


def assert_finds(posterior, truth, slack=0.2):
    limit, estimate = posterior.log_evidence(confidence=0.999), posterior.log_evidence(confidence=0.999, estimate=True)
    assert (limit.grade, limit.upper, estimate.grade) == ("proved", math.inf, "estimated")
    assert truth - slack < limit.lower < truth
    assert truth - slack < estimate.lower < truth < estimate.upper < truth + slack


def test_two_modes_are_annealed_once_on_request_and_reproducibly(monkeypatch):
    centre = np.full(3, 8.0)

    def log_density(x):
        return jnp.logaddexp(-((x - centre) ** 2).sum() / 2, 2 - 2 * ((x + centre) ** 2).sum())

    calls, anneal = [], _evidence._log_weights
    monkeypatch.setattr(_evidence, "_log_weights", lambda *arguments: calls.append(0) or anneal(*arguments))
    first, second = (by_chains(log_density, init=np.zeros(3), seed=1, budget=4) for _ in range(2))
    assert "log_evidence" not in json.dumps(first.to_dict())
    with pytest.raises(mc.InputError, match="before storing"):
        pickle.loads(pickle.dumps(first)).log_evidence()
    assert not calls
    # The evidence is that of the model which was sampled.
    centre *= 0
    assert_finds(first, 1.5 * math.log(math.tau) + math.log1p(math.exp(2) / 8))
    assert len(calls) == 1
    assert second.log_evidence() == first.log_evidence() == pickle.loads(pickle.dumps(first)).log_evidence()


@pytest.mark.slow
def test_cauchy_tails_are_reached_and_allowed_for():
    posterior = by_chains(lambda x: -jnp.log1p(x * x).sum(), init=np.zeros(5), seed=0)
    assert_finds(posterior, 5 * math.log(math.pi))
    assert mc.importance.pareto_k(posterior._run.evidence.found[0]).upper < 0.6


@pytest.mark.slow
def test_a_funnel_keeps_its_jacobian():
    def funnel(x):
        return -(x[0] ** 2) / 18 - (x[1:] ** 2).sum() / 2 * jnp.exp(-x[0]) - 4.5 * x[0]

    assert_finds(by_chains(funnel, init=np.zeros(10), seed=1, budget=4), 5 * math.log(math.tau) + math.log(3))


def test_a_formula_agrees_with_the_exact_route(election):
    priors = {"*": "normal(0, 2)", "Intercept": "normal(0, 2)"}
    exact, chains, null = (
        mc.fit(formula, election, family="bernoulli", priors=priors, method=method, draws=20_000, seed=1, budget=4)
        for formula, method in [("vote ~ party", "exact"), ("vote ~ party", "mcmc"), ("vote ~ 1", "exact")]
    )
    known = exact.log_evidence()
    assert exact.log_evidence(estimate=True) == known
    assert_finds(chains, known.lower / 2 + known.upper / 2)
    factor, expected = chains.log_bayes_factor(null), exact.log_bayes_factor(null)
    assert factor.grade == "estimated"
    assert [factor.lower, factor.upper] == pytest.approx([expected.lower, expected.upper], abs=0.1)


def test_a_flat_prior_is_refused(election):
    with pytest.raises(mc.InputError, match="'age' has a flat prior"):
        mc.fit("income ~ age", election, priors={"age": "flat"}, method="mcmc", seed=1).log_evidence()


@pytest.mark.slow
def test_the_command_prints_both_answers(election_path, capsys):
    arguments = ["fit", str(election_path), "income ~ age", "--method", "mcmc", "--evidence", "--json", "--seed", "1"]
    assert main([*arguments, "--budget", "2"]) == 0
    limit, estimate = json.loads(capsys.readouterr().out)["queries"]
    assert (limit["grade"], limit["upper"], estimate["grade"]) == ("proved", None, "estimated")
    assert estimate["lower"] - 0.1 < limit["lower"] < estimate["upper"]


def lkj(size, concentration):
    """The log of the integral of det^(concentration - 1), from Lewandowski, Kurowicka and Joe (2009)."""
    left = np.arange(1, size)
    shapes = concentration + (left - 1) / 2
    return left @ ((2 * shapes - 1) * math.log(2) + special.betaln(shapes, shapes))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("terms", "family", "priors", "restriction"),
    [
        ("x + (x + z|g)", "gaussian", {"g_correlation": "lkj(0.7)", "sigma": "half-cauchy(2)"}, lkj(3, 0.7)),
        ("f + offset(o)", "poisson", {"*": "student-t(3, 1, 2)", "f": "laplace(0.1, 1)"}, 0),
        ("x", "ordinal", {}, -math.log(6)),
        slow("x + (1|h)", "binomial", {"1|h_sigma": "exponential(2)"}, 0),
        slow("f", "negative-binomial", {"alpha": "inverse-gamma(2, 3)"}, 0),
        slow("x", "student-t", {}, stats.gamma(2, 0, 10).logsf(1)),
        slow("x", "gamma", {}, 0),
        slow("x", "beta", {"kappa": "gamma(2, 0.3)"}, 0),
        slow("(x|h)", "categorical", {}, 2 * lkj(2, 2)),
    ],
)
def test_the_constant_completes_the_density(terms, family, priors, restriction):
    """`restriction` is the log mass of the reference's prior, which SciPy normalises but for these."""
    table = TABLE.assign(y=simulate(family, None, 0.2 + 0.6 * TABLE.x))
    regression = build_regression(f"{outcome_of(family)} ~ {terms}", table, family=family, priors=priors)
    with jax.enable_x64(True):
        density = regression.density()
        found = jax.jit(lambda at: (density.values(at), jax.jacfwd(density.values)(at), density.log_density(at)))
        values, jacobian, log_density = map(np.asarray, found(density.start + 0.3))
    rows, prior = reference(regression.description, table, values)
    expected = rows.sum() + prior - restriction + np.linalg.slogdet(jacobian)[1] - log_density
    low, high = regression.log_constant()
    assert expected - 1e-6 < low <= expected <= high < expected + 1e-6


@pytest.mark.parametrize("gap", [1.0, 0.0, -4.0])
def test_the_chance_that_unlike_thresholds_increase(gap):
    low, high = _log_chance_of_order([CoefficientPrior("normal", (0, 1)), CoefficientPrior("normal", (gap, 0.5))])
    assert high - 0.02 < low < special.log_ndtr(gap / math.hypot(1, 0.5)) < high


def dirichlet_counts():
    counts = np.array([7, 2, 11])
    return counts, stats.dirichlet_multinomial.logpmf(counts, np.full(3, 2.0), 20)


@pytest.mark.slow
def test_numpyro():
    numpyro, laws = pytest.importorskip("numpyro"), pytest.importorskip("numpyro.distributions")
    counts, truth = dirichlet_counts()

    def model():
        numpyro.sample("effects", laws.Normal(0, numpyro.sample("scale", laws.HalfNormal(2))).expand([4]))
        numpyro.sample("y", laws.Multinomial(20, numpyro.sample("p", laws.Dirichlet(np.full(3, 2.0)))), obs=counts)

    assert_finds(by_chains(mc.from_numpyro(model), seed=1), truth)


@pytest.mark.slow
def test_pymc():
    pm, (counts, truth) = pytest.importorskip("pymc"), dirichlet_counts()
    with pm.Model() as model:
        pm.Normal("effects", 0, pm.HalfNormal("scale", 2), shape=4)
        pm.Multinomial("y", 20, pm.Dirichlet("p", np.full(3, 2.0)), observed=counts)
    assert_finds(by_chains(mc.from_pymc(model), seed=1), truth)
