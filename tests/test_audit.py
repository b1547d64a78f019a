"""Audits end to end: good draws pass, and each kind of fault is caught and named."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

import montecert as mc
from montecert.auditing._scores import Scorer
from montecert.auditing._subject import subject_of
from montecert.chains.engine import Batched
from montecert.cli import main
from montecert.densities import float64, trace

COVARIANCE = 0.8 + 0.2 * np.eye(3)
PRECISION = np.linalg.inv(COVARIANCE)
NOISE = np.random.default_rng(0).normal(size=(4, 1000, 3))
GOOD = NOISE @ np.linalg.cholesky(COVARIANCE).T
FORMULA = "vote ~ age + income + party"


def normal(x):
    return -x @ PRECISION @ x / 2


def two_modes(x):
    return jnp.logaddexp(-((x - 5) ** 2).sum() / 2, -((x + 5) ** 2).sum() / 2 - 2)


audit = partial(mc.audit, model=normal, init=np.zeros(3), seed=1)


def changed(value):
    draws = GOOD.copy()
    draws[1, 7, 2] = value
    return draws


@pytest.mark.parametrize("chains", [1, 2, 3, 4])
def test_good_draws_pass(chains):
    found = audit(GOOD[:chains])
    assert found.reliable
    assert found.grade == "estimated"
    assert found.discrepancy.value == pytest.approx(found.discrepancy.independent, rel=0.3)
    distances = [one for one in found.certificates if one.quantity.startswith("kolmogorov")]
    for at, certificate in enumerate(distances):
        assert certificate.lower <= stats.kstest(GOOD[:chains, :, at].ravel(), "norm").statistic <= certificate.upper
    assert [one.grade for one in distances] == ["proved"] * 3
    assert max(one.upper for one in distances) < 0.1


def test_autocorrelated_draws_pass():
    noise = np.random.default_rng(1).normal(size=(4, 3100, 3)) @ np.linalg.cholesky(COVARIANCE).T
    found = audit(signal.lfilter([0.6], [1, -0.8], noise, axis=1)[:, 100:])
    assert found.reliable
    assert found.discrepancy.expected > 1.5 * found.discrepancy.independent


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (GOOD + np.array([0, 0.25, 0]), r"x\[1\] is 0.2\d* sd too high.*gradient"),
        (GOOD * 0.85, "too narrow: 0.8.*gradient"),
        (NOISE, "RELIABLE. They do not follow the model's gradient"),
        (mc.Gaussian(np.zeros(3), 1 / np.diag(PRECISION)), "too narrow: 0.5"),
        (changed(np.nan), r"NaN or infinite for x\[2\]"),
        (np.ma.masked_equal(changed(9), 9), "NaN or infinite"),
        (changed(1e200), "At 1 of 4,000 draws"),
        (GOOD[[0, 1, 2, 0]], "copies of one another"),
        (GOOD[:, :50], "effective sample size is below"),
        (np.zeros((100, 3)), "No chain moved"),
        ({"x": GOOD, "diverging": NOISE[..., 0] > 1}, "moves diverged"),
    ],
)
def test_faults_are_caught(draws, message):
    found = audit(draws)
    assert not found.reliable
    assert re.search(message, found.verdict)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["reliable"] is False
    assert "NOT RELIABLE" in str(found)


def test_a_missed_mode_is_found_though_the_discrepancy_is_blind():
    found = audit(NOISE + 5, model=two_modes, burn_in=True, budget=0.1)
    assert found.discrepancy.p_value > 0.01
    assert "was missed" in found.failures[0]
    assert [(one.weight, one.share) for one in found.modes][1] == (pytest.approx(1 / (1 + math.e**2), abs=0.03), 0)
    assert {one.grade for one in found.certificates} == {"estimated"}
    assert found.burn_in.iterations == math.inf
    for share, reliable in ((1 / (1 + math.e**2), True), (0.5, False)):
        signs = np.where(np.random.default_rng(0).random((4, 1000, 1)) < share, -1, 1)
        assert audit(NOISE + 5 * signs, model=two_modes).reliable == reliable


def test_draws_cannot_pass_when_our_own_chains_fail(monkeypatch):
    monkeypatch.setattr("montecert.chains.Diagnostics.failures", lambda self, _: ["Stuck."] * (self.chains > 4))
    signs = np.where(np.random.default_rng(0).random((4, 1000, 1)) < 1 / (1 + math.e**2), -1, 1)
    found = audit(NOISE + 5 * signs, model=two_modes)
    assert (found.reliable, found.complete, found.failures, found.marginals) == (False, False, (), {})
    assert "INCONCLUSIVE" in str(found)
    assert "Our own chains failed" in found.notes[0]


def test_our_own_chains_get_a_burn_in():
    found = audit(mc.sample(normal, init=np.zeros(3), method="mcmc", seed=1))
    assert found.reliable
    assert 1 <= found.burn_in.iterations < 10
    assert found.certificates[-1].upper < 0.1


def test_an_edge_does_not_fail_good_draws():
    draws, run = -np.log(stats.norm.cdf(NOISE[..., 0])), partial(audit, init=1.0)
    run = partial(run, model=lambda x: jnp.where(x > 0, -x, -jnp.inf))
    found = run(draws)
    assert found.reliable
    assert found.discrepancy is None
    assert "edges or jumps" in found.notes[0]
    assert not run(1.3 * draws).reliable
    assert "density is zero" in run(draws - 0.01).verdict


def test_a_wrong_correlation_is_caught_where_the_discrepancy_is_left_out():
    run = partial(audit, model=lambda x: jnp.where((x > 0).all(), -x.sum(), -jnp.inf), init=np.ones(2))
    independent = NOISE[..., :2]
    assert run(-np.log(stats.norm.cdf(independent))).reliable
    found = run(-np.log(stats.norm.cdf(independent @ np.linalg.cholesky([[1, 0.3], [0.3, 1]]).T)))
    assert found.discrepancy is None
    assert found.failures == ("Each parameter passes alone, but they do not vary together as in our own draws.",)


def test_a_gaussian_gets_a_bound():
    shifted = audit(mc.Gaussian(0.1 * COVARIANCE[0], COVARIANCE)).total_variation
    assert 2 * stats.norm.cdf(0.05) - 1 < shifted.upper < 0.051
    assert shifted.grade == "assumed"


def test_a_named_mean_sets_the_order():
    def model(p):
        return -((p["a"] - 1) ** 2) / 2 - ((p["b"] / 3) ** 2).sum() / 2

    found = audit(mc.Gaussian({"b": [0, 0], "a": 1}, [9, 9, 1]), model=model, init={"a": 0.0, "b": np.zeros(2)})
    assert found.reliable
    assert found.total_variation.upper < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": mc.Gaussian([0, 0], [1, 1])}, "each of the 3 coordinates"),
        ({"draws": mc.Gaussian({"y": 0}, 1)}, "no parameter"),
        ({"draws": mc.Gaussian([0, 0, 0], np.ones((3, 3)))}, "positive definite"),
        ({"draws": mc.Gaussian([0, 0, 0], np.tri(3))}, "symmetric"),
        ({"draws": mc.Gaussian([0, 0, np.nan], np.eye(3))}, "finite"),
        ({"family": "poisson"}, "only when the model is a formula"),
        ({"model": FORMULA}, "needs data"),
        ({"confidence": 1}, "confidence"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mc.InputError, match=message):
        audit(**{"draws": GOOD} | options)


def check_inverse(model, **table):
    """Positions come back from their values, and values that break a constraint are noticed."""
    with float64(), ThreadPoolExecutor(1) as pool:
        subject = subject_of(model, None, table)
        positions = np.random.default_rng(0).normal(size=(len(subject.density.start), 20))
        values = Batched(trace(subject.density.values, positions.shape[:1]), pool)(positions, [], 1)[0]
        scorer, values = Scorer(subject, pool), values[: len(subject.names)]
        scored = scorer(values)
        np.testing.assert_allclose(scored.positions, positions, atol=1e-8)
        assert not (scored.impossible | scored.unreachable).any()
        assert scorer(-values).unreachable.any(axis=0).all()


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ a + (1 + a + b|g)", "student-t"), ("rank ~ a + (1|g)", "ordinal")]
)
def test_the_inverse_of_a_formula(formula, family):
    y, a, b = NOISE[0, :60].T
    table = {"y": y, "a": a + 3, "b": b, "g": np.arange(60) % 5, "rank": np.arange(60) % 4}
    check_inverse(formula, data=table, family=family)


def test_the_inverse_of_a_numpyro_model():
    numpyro = pytest.importorskip("numpyro")
    laws = numpyro.distributions

    def model():
        scale = numpyro.sample("scale", laws.HalfNormal())
        numpyro.deterministic("twice", 2 * numpyro.sample("below", laws.Uniform(0, scale)))
        numpyro.sample("shares", laws.Dirichlet(np.ones(3)))
        numpyro.sample("factor", laws.LKJCholesky(3))

    check_inverse(mc.from_numpyro(model))


@pytest.mark.slow
def test_the_inverse_of_a_pymc_model():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Uniform("below", 0, pm.HalfNormal("scale")))
        pm.Dirichlet("shares", np.ones(3))
        pm.ZeroSumNormal("effects", shape=3)
    check_inverse(model)


@pytest.mark.slow
def test_a_numpyro_run_passes():
    numpyro = pytest.importorskip("numpyro")
    laws = numpyro.distributions

    def model(y):
        mean, scale = numpyro.sample("mean", laws.Normal()), numpyro.sample("scale", laws.HalfNormal())
        numpyro.sample("y", laws.StudentT(4, mean, scale), obs=y)

    run = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=500, num_samples=3000, progress_bar=False)
    run.run(jax.random.key(0), NOISE[0, :20, 0])
    draws, subject = run.get_samples(), mc.from_numpyro(model, NOISE[0, :20, 0])
    assert mc.audit(draws, subject, seed=1).reliable
    assert "scale is" in mc.audit(draws | {"scale": 1.1 * draws["scale"]}, subject, seed=1).verdict


def test_the_command_with_a_formula(tmp_path, election_path, capsys):
    posterior = mc.fit(FORMULA, election_path, family="bernoulli", seed=1)
    posterior.to_arviz().to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    values = posterior.draws.values_by_position
    (tmp_path / "fit.json").write_text(
        json.dumps({"mean": values.mean(1).tolist(), "covariance": values.var(1).tolist()})
    )
    options = ["--data", str(election_path), "--formula", FORMULA, "--family", "bernoulli", "--seed", "1"]
    assert main(["audit", str(tmp_path / "fit.nc"), *options, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["reliable"]
    # The same seed must not give the same draws.
    assert 0 < result["parameters"]["party[left]"]["distance"] < 0.04
    assert {mc.Certificate.from_dict(one).grade for one in result["certificates"]} == {"proved", "estimated"}
    assert main(["audit", str(tmp_path / "fit.nc"), *options, "--prior", "age=normal(0, 0.005)"]) == 3
    assert "age is" in capsys.readouterr().out
    assert main(["audit", str(tmp_path / "fit.json"), *options]) == 3
    assert "total_variation lies in [0, 1]" in capsys.readouterr().out


def test_the_command_with_a_model_file(tmp_path, capsys):
    (tmp_path / "model.py").write_text("init = [0.0] * 3\nmodel = lambda x: -x @ x / 2")
    np.save(tmp_path / "draws.npy", NOISE)
    assert main(["audit", str(tmp_path / "draws.npy"), "--model", str(tmp_path / "model.py"), "--seed", "1"]) == 0
    assert "The draws pass" in capsys.readouterr().out
    assert main(["audit", str(tmp_path / "draws.npy")]) == 2
    assert "--model" in capsys.readouterr().err
