"""`sample_score` as a user meets it: its result, its grades and its refusals."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as laws
import pytest
from scipy import stats

import montecert as mc
from montecert.chains.scores._split_mix import Stream, split_mix
from montecert.chains.scores.engine import Job, Score, run_proximal
from montecert.confidence import proportion_interval
from montecert.densities import float64, trace
from montecert.results import Draws, ScoreRun
from montecert.variables import Variable

PRECISIONS = np.array([0.7, 1.0])


def run(score=lambda x: -PRECISIONS * x, **options):
    defaults = {"init": np.zeros(2), "strong_convexity": 0.7, "smoothness": 1, "draws": 400, "seed": 0}
    return mc.sample_score(score, **defaults | options)


@pytest.fixture(scope="module")
def posterior():
    return run()


def test_the_result(posterior):
    assert (posterior.grade, posterior.method, posterior.reliable) == ("assumed", "proximal", True)
    assert (posterior.draws["x"].shape, posterior.draws["x"].dtype) == ((1, 400, 2), np.float64)
    *listed, distance = posterior.certificates
    assert (distance.quantity, distance.confidence, distance.lower) == ("total_variation", 1, 0)
    assert distance.upper <= 1e-3
    assert {one.quantity for one in listed} >= {"q05[x[0]]", "q95[x[1]]", "mean[x[1]]"}
    assert {one.grade for one in posterior.certificates} == {"assumed"}
    assert "400 independent draws, each within 0.000" in str(posterior)
    assert list(posterior.summary()["ess"]) == [400, 400]
    fields = json.loads(json.dumps(posterior.to_dict(), allow_nan=False))
    assert fields["gradient_evaluations"] == posterior.gradient_evaluations > 400 * 4 * posterior.plan.steps
    assert posterior.to_arviz()["posterior"]["x"].shape == (1, 400, 2)
    for refused in (posterior.log_evidence, lambda: posterior.acceptance, lambda: posterior.diagnostics):
        with pytest.raises(mc.InputError):
            refused()
    assert not jax.config.jax_enable_x64


def test_a_seed_fixes_the_draws_on_any_number_of_cores(posterior, monkeypatch):
    monkeypatch.setattr("montecert.runs._score_run.cores", lambda: 1)
    monkeypatch.setattr("montecert.progress._PAUSE", 0)
    lines = []
    np.testing.assert_array_equal(run(progress=lines.append).draws["x"], posterior.draws["x"])
    assert (lines[0].done < 100, lines[-1]) == (True, "400 of 400 draws")
    assert not np.isin(run(seed=1).draws["x"], posterior.draws["x"]).any()


@pytest.mark.parametrize("options", [{}, {"method": "langevin", "wasserstein": 1}, {"method": "picard"}])
def test_no_random_word_is_used_twice(options, monkeypatch):
    def recorded(stream, count, numbers):
        found = seeds(stream, count, numbers)
        words.append(split_mix(found[:, None], np.arange(1, numbers + 1, dtype=np.uint64)).ravel())
        sizes.add(numbers)
        return found

    words, sizes, seeds = [], set(), Stream.seeds
    monkeypatch.setattr(Stream, "seeds", recorded)
    run(draws=2, **options)
    assert len(np.unique(used := np.concatenate(words))) == len(used) > 10
    # One chain in two dimensions takes a pair of vectors at each turn, and Picard takes four pairs in a phase.
    assert sizes == ({4, 16} if options.get("method") == "picard" else {4})


def test_an_interrupt_stops_every_chunk(monkeypatch):
    def interrupt(line):
        lines.append(line)
        raise KeyboardInterrupt

    monkeypatch.setattr("montecert.progress._PAUSE", 0)
    lines = []
    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    assert len(lines) < 5


def made(values, **tolerance):
    """A result from these draws, as if of a standard normal."""
    plan = mc.plan_score(strong_convexity=1, smoothness=1, dimension=1, **tolerance)
    plan = replace(plan, certificate=replace(plan.certificate, upper=next(iter(tolerance.values()))))
    record = ScoreRun(plan, 0, 0.95, 0, 1.0, frozenset({"x"}), ())
    return mc.Posterior(Draws(values[None], (Variable("x", "parameter", 0),)), None, record)


def test_intervals_are_widened_by_the_total_variation():
    # This law is as far from the standard normal as its certificate allows: the lowest 4% is moved far to the right.
    values = np.random.default_rng(0).normal(size=100_000)
    values[values < stats.norm.ppf(0.04)] = 1e6
    result = made(values, total_variation=0.04)
    lower, upper = proportion_interval(int((values < 0).sum()), len(values), 0.05)
    event = result.probability("x < 0")
    assert (event.lower, event.upper) == pytest.approx((lower - 0.04, upper + 0.04))
    for level in (0.05, 0.5, 0.95):
        found = result.quantile("x", level, confidence=0.999)
        assert stats.norm.ppf(level) - 0.1 < found.lower < stats.norm.ppf(level) < found.upper
    assert result.quantile("x", 0.03).lower == -math.inf
    assert result.quantile("x", 0.97).upper == math.inf
    assert -0.3 < result.mean("x").lower < 0 < result.mean("x").upper
    assert made(values[:3], total_variation=0.9).mean("x").upper == math.inf


def test_means_allow_for_the_w2_distance():
    found = made(0.1 + np.random.default_rng(0).normal(size=100_000), wasserstein=0.1).mean("x")
    assert -0.03 < found.lower < 0 < found.upper < 0.23


def test_a_run_planned_in_w2_certifies_no_quantile():
    result = run(wasserstein=0.01)
    assert [one.quantity for one in result.certificates] == ["mean[x[0]]", "mean[x[1]]", "wasserstein"]
    assert result.certificates[-1].upper <= 0.01
    assert "±" not in result.report()
    assert "q50_error" not in result.summary()
    assert result.to_dict()["parameters"]["x[0]"]["sd"] == pytest.approx(0.7**-0.5, rel=0.1)
    for refused in (lambda: result.quantile("x[0]", 0.5), lambda: result.probability("x[0] < 0")):
        with pytest.raises(mc.InputError, match="certifies no quantile"):
            refused()


def test_a_dict_keeps_its_names_and_shapes():
    def score(values):
        return {"b": 5 - values["b"], "a": -values["a"]}

    result = run(score, init={"a": np.zeros((2, 3)), "b": 0}, strong_convexity=1)
    assert (result.draws["a"].shape, result.draws["b"].shape, result.plan.steps) == ((1, 400, 2, 3), (1, 400), 1)
    assert result.mean("b").lower < 5 < result.mean("b").upper < 5.3


def test_a_models_constants_are_proved():
    def model(x, y):
        slope = numpyro.sample("slope", laws.Normal(0, 1))
        numpyro.deterministic("odds", jnp.exp(slope))
        numpyro.sample("y", laws.Bernoulli(logits=slope * x), obs=y)

    x, y, grid = np.array([1.0, -0.5, 2.0]), np.array([1, 0, 1]), np.linspace(-9, 9, 2001)
    result = mc.sample_score(mc.from_numpyro(model, x, y), seed=0)
    weights = np.exp(-(grid**2) / 2 - np.logaddexp(0, np.outer(grid, x * (1 - 2 * y))).sum(axis=1))
    assert {one.grade for one in result.certificates} == {"proved"}
    assert result.mean("slope").lower < np.average(grid, weights=weights) < result.mean("slope").upper
    np.testing.assert_allclose(result.draws["odds"], np.exp(result.draws["slope"]))
    with pytest.raises(mc.InputError, match="cannot be certified"):
        result.mean("odds")


def test_a_positive_variable_is_sampled_on_the_log_scale():
    result = mc.sample_score(mc.from_numpyro(lambda: numpyro.sample("scale", laws.LogNormal(0, 1))), seed=0)
    assert stats.kstest(np.log(result.draws["scale"][0]), "norm").pvalue > 0.005
    assert [one.quantity for one in result.certificates][2:] == ["q95[scale]", "total_variation"]


def test_w2_says_that_it_is_on_the_unconstrained_scale():
    result = mc.sample_score(mc.from_numpyro(lambda: numpyro.sample("scale", laws.LogNormal(0, 1))), wasserstein=0.1)
    assert "unconstrained scale" in result.notes[-1]


@jax.custom_jvp
def miswritten_softplus(x):
    return jnp.logaddexp(0, x)


miswritten_softplus.defjvps(lambda tangent, _, x: tangent * (jax.nn.sigmoid(x) - 0.002))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: -jnp.logaddexp(x, -x).sum(), "must be positive"),
        (lambda x: -x, "give strong_convexity"),
        (lambda x: 3 * jax.lax.stop_gradient(x).sum() - x @ x / 2, "not the slope"),
        (lambda x: -miswritten_softplus(x).sum() - x @ x / 2, "not the slope"),
    ],
)
def test_a_model_with_no_proved_constants_is_refused(model, message):
    with pytest.raises(mc.InputError, match=message):
        mc.sample_score(model, init=np.zeros(2))


@pytest.mark.parametrize(
    ("precisions", "start", "message"),
    [
        ([0.7, 1.01], 0, "refutes .*smoothness=1"),
        ([0.69, 1.0], 0, "refutes strong_convexity=0.7"),
        ([3.0, 3.0], 5, "refutes smoothness=1: .* 3 times"),
        ([-0.7, -1.0], 5, "not of its negative"),
        ([0.7, math.nan], 0, "NaN or infinite"),
    ],
)
def test_false_constants_are_refuted(precisions, start, message):
    with pytest.raises(mc.InputError, match=message):
        run(lambda x: -np.array(precisions) * x, init=np.full(2, start))


@pytest.mark.parametrize("method", ["proximal", "langevin", "picard"])
@pytest.mark.parametrize(("least", "hidden"), [(0.1, 0.09), (0.1, 1.03), (0.99, 0.988)])
def test_one_bad_direction_among_many_is_found(method, least, hidden):
    precisions = np.append(np.linspace(least, 1, 99), hidden)
    options = {"strong_convexity": least, "method": method, "wasserstein": 1, "draws": 2}
    with pytest.raises(mc.InputError, match="refutes"):
        run(lambda x: -precisions * x, init=np.zeros(100), **options)


def test_no_distance_is_finer_than_float64():
    def distance(mode, **tolerance):
        return run(lambda x: np.full(2, mode) - x, strong_convexity=1, **tolerance).certificates[-1].upper

    assert distance(0.0) == distance(0.0, wasserstein=0.1) == 1e-12
    assert distance(1e9) > np.spacing(1e9)
    with pytest.raises(mc.InputError, match="shift the variables"):
        distance(1e9, total_variation=1e-9)


@pytest.mark.parametrize(("beyond", "message"), [(math.nan, "NaN"), (math.inf, "NaN"), (-4.7, "refutes")])
def test_a_fault_that_few_chains_meet_fails_the_run(beyond, message):
    with pytest.raises(mc.InputError, match=message):
        run(lambda x: jnp.where(x > 3.5, np.full(2, beyond), -PRECISIONS * x))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (1e-20, 1e-25), (1e30, 1e22)])
@pytest.mark.parametrize("least", [0.7, 1])
def test_true_constants_are_never_refuted(offset, scale, least):
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    matrix = rotation * [least, 1] @ rotation.T / scale**2
    pull = matrix @ np.full(2, offset)
    result = run(lambda x: pull - matrix @ x, strong_convexity=least / scale**2, smoothness=scale**-2.0)
    standard = (result.draws["x"][0] - offset) / scale @ rotation * np.sqrt([least, 1])
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.005


def test_a_centre_that_never_passes_fails_the_run():
    plan = replace(mc.plan_score(strong_convexity=0.7, smoothness=1, dimension=2), residual=math.nan)
    with float64(), ThreadPoolExecutor(2) as pool:
        score = Score(trace(lambda x: -PRECISIONS * x, (2,)), 0.7, 1, np.zeros(2))
        with pytest.raises(mc.EnvelopeError, match="centre test"):
            run_proximal(score, plan, Job(pool, np.random.SeedSequence(0), 400, 1e9, print))


def test_minibatches():
    generator = np.random.default_rng(0)
    design = generator.normal(size=(2000, 2))
    outcome = design @ [1, -2] + generator.normal(size=2000)
    precision = design.T @ design + 500 * np.eye(2)
    score = mc.Minibatch(
        lambda x, row: row[0] * (row[1] - row[0] @ x), (design, outcome), batch_size=8, prior_score=lambda x: -500 * x
    )
    low, high = np.linalg.eigvalsh(precision)
    result = run(score, strong_convexity=low, smoothness=high, draws=600)
    standard = (result.draws["x"][0] - np.linalg.solve(precision, design.T @ outcome)) @ np.linalg.cholesky(precision)
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.005
    assert {one.grade for one in result.certificates} == {"estimated"}
    # The noise rules out the single call that full gradients would take.
    assert result.plan.steps > mc.plan_score(strong_convexity=low, smoothness=high, dimension=2).steps == 1


@pytest.mark.slow
def test_minibatches_keep_a_rare_large_row():
    design = np.r_[np.ones(19_999), 250.0]
    precision = design @ design
    score = mc.Minibatch(lambda x, row: -row * row * x, design, batch_size=4)
    result = run(score, init=0.0, strong_convexity=precision / 4, smoothness=precision * 1.01, draws=2000)
    assert result.draws["x"].var() * precision == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("size", [2, 400])
def test_a_score_that_is_no_gradient_is_refused(size):
    # Every pair of points passes the check of these constants.
    matrix = np.eye(size) + 0.3 * np.eye(size, k=1)
    with pytest.raises(mc.InputError, match="closed loop"):
        run(lambda x: -matrix @ x, init=np.zeros(size), strong_convexity=0.5, smoothness=1.5, draws=10)


def rows(data=(1.0, 2.0, 3.0), batch_size=2):
    return mc.Minibatch(lambda x, row: row - x, list(data) if isinstance(data, tuple) else data, batch_size=batch_size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strong_convexity": 1e-9}, r"predicted to take .* seconds.* budget=600: [\d,]+ steps"),
        ({"budget": 1e-4}, "gradients in all"),
        ({"smoothness": None}, "smoothness must be"),
        ({"draws": 1}, "draws"),
        ({"draws": 10**10}, "limit"),
        ({"init": None}, "shape of its argument"),
        ({"init": [0, math.nan]}, "not finite"),
        ({"score": 3}, "JAX function"),
        ({"score": lambda x: -x @ x}, "For a log density"),
        ({"score": lambda x: None}, "must be an array"),
        ({"score": lambda x: x > 0}, "real numbers"),
        ({"score": lambda x: -np.tanh(x)}, "jax.numpy"),
        ({"score": lambda x: -x.astype(np.float32)}, "float32"),
        ({"score": lambda x: -x["a"], "init": {"a": 0}}, "dict with the keys"),
        ({"score": lambda x: PRECISIONS * (1e15 - x)}, "cannot resolve"),
        ({"score": rows(), "method": "picard"}, "needs the method 'proximal'"),
        ({"score": rows(batch_size=4)}, "more than the 3 rows"),
        ({"score": rows((1.0, math.nan))}, "finite numbers"),
        ({"score": rows({"a": [1, 2], "b": [1]})}, "one number of rows"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(mc.InputError, match=message):
        run(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_size": 0.7}, "too long for the sharp bound .* About 0.0"),
        ({"step_size": 0.1, "bound": "lemma"}, "too long for the lemma"),
        ({"smoothness": 0.5}, "refutes smoothness"),
        ({"strong_convexity": -1}, "strong_convexity"),
        ({"clip": 50}, "clip"),
    ],
)
def test_the_oracle_refuses_bad_input(options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.restricted_gaussian(jnp.sin, **{"centre": 0.1, "step_size": 0.05, "smoothness": 1, "seed": 0} | options)


def test_the_digest_follows_the_scores_data():
    def digest(centre, seed):
        options = {"strong_convexity": 1, "smoothness": 1, "draws": 10, "seed": seed}
        return mc.sample_score(lambda x: np.array(centre) - x, init=np.zeros(2), **options).data_digest

    assert digest([1.0, 2.0], 0) == digest([1.0, 2.0], 1) != digest([1.0, 3.0], 0)
