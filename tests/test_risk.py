"""Certified training on arrays. Tests share their shapes, and so their compiled programs."""

from contextlib import ExitStack
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import beta, multivariate_normal, norm

import montecert as mc
from montecert.densities import float64
from montecert.risk import GibbsRuns, Model, Preprocessing, _certify, certify, linear, load, mlp, split
from montecert.risk._adversary import Adversary
from montecert.risk._gaussian import draw_gaussian, principal_axes, train_gaussian
from montecert.risk._model import provenance
from montecert.risk._split import Examples
from montecert.risk._task import Predictor, Rows

LINE = linear(scaling="none", classes=[0, 1])


def sample(seed, noise=0.5, rows=200):
    generator = np.random.default_rng([7, seed])
    inputs = generator.normal(size=(rows, 5))
    return inputs, (inputs[:, 0] + noise * generator.normal(size=rows) > 0).astype(int)


def true_risk(weights, noise=0.5):
    slopes, bias = weights[:-1, 0], weights[-1, 0]
    threshold, correlation = -bias / np.linalg.norm(slopes), slopes[0] / np.linalg.norm(slopes) / np.hypot(1, noise)
    both_negative = multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([threshold, 0])
    return norm.cdf(threshold) + 0.5 - 2 * both_negative


def sealed_rows(rows):
    return rows._examples.take(slice(len(rows.inputs), None))


@pytest.fixture
def problems(monkeypatch):
    """The problems that the posterior was given, each with its draw."""
    seen = []

    def recording(problem, generator):
        seen.append((problem, draw_gaussian(problem, generator)))
        return seen[-1][1]

    monkeypatch.setitem(_certify.POSTERIORS, "principal-axes", recording)
    return seen


@pytest.mark.parametrize(("prior", "headline"), [("split", "best"), ("data-free", "pac-bayes")])
def test_violations_stay_within_the_allowed_share(prior, headline):
    gaps = []
    for seed in range(25):
        rows = split(*sample(seed), confidence=0.8, seed=seed)
        certified = certify(LINE, rows, prior=prior, headline=headline, steps=20)
        gaps.append(certified.risk.upper - true_risk(*certified.parameters))
    assert np.mean(np.less(gaps, 0)) <= 0.2
    assert np.mean(gaps) < (0.06 if prior == "split" else 0.3)


@pytest.mark.parametrize("prior", ["split", "data-free"])
def test_random_labels_are_not_certified_below_chance(prior):
    for seed in range(4):
        certified = certify(LINE, split(*sample(seed, 1e9), confidence=0.99, seed=seed), prior=prior, steps=100)
        assert min(certificate.upper for certificate in certified.certificates) >= 0.5
        assert any("no better than always" in note for note in certified.notes)


@pytest.mark.parametrize(
    ("headline", "attempts", "misses"),
    [("best", 1, (0.045, 0.005)), ("best", 5, (0.009, 0.001)), ("pac-bayes", 1, (0.05, 0.05))],
)
def test_each_certificate_is_its_formula_at_its_share(headline, attempts, misses, problems):
    rows = split(*sample(0), attempts=attempts, seed=0)
    certified = certify(LINE, rows, headline=headline, steps=100)
    held, drawn = certified.trials.values()
    errors = round(100 * held.empirical_risk)
    assert held.certificate.upper == pytest.approx(beta.isf(misses[0], errors + 1, 100 - errors))
    expected = mc.risk.bound(
        drawn.empirical_risk, problems[0][1].log_ratio, 100, confidence=1 - misses[1], covers="draw"
    )
    assert drawn.certificate.upper == pytest.approx(expected.upper)
    assert certified.risk.upper == (
        min(held.certificate.upper, expected.upper) if headline == "best" else drawn[0].upper
    )
    assert (len(certified.certificates), len(certified.to_dict()["comparisons"])) == ((3, 0), (2, 1))[
        headline != "best"
    ]
    inputs, labels = sealed_rows(rows)
    assert np.mean(certified.predict(inputs) != labels) == certified.trials[certified.method].empirical_risk
    assert (certified.grade, certified.risk.quantity, certified.risk.confidence) == ("assumed", "risk", 0.95)


def test_the_log_ratio_is_that_of_the_densities_of_the_weights(problems):
    certify(LINE, split(*sample(0), seed=0), prior="data-free", steps=100)
    problem = problems[0][0]
    with float64():
        frame, mean, log_deviation = train_gaussian(problem, np.random.default_rng(1))
        draw = draw_gaussian(problem, np.random.default_rng(1))
    posterior = multivariate_normal(frame.axes @ mean, frame.axes * np.exp(2 * log_deviation) @ frame.axes.T)
    count = int(draw.source.split("best of ")[1].split(",")[0]) if "best" in draw.source else 1
    ratio = posterior.logpdf(draw.weights) - norm.logpdf(draw.weights).sum()
    assert draw.log_ratio == pytest.approx(ratio + np.log(count))
    assert replace(problem, scales=(1.0, 2.0)).upper(0.1, 5) == pytest.approx(problem.upper(0.1, 5 + np.log(2)))


def test_the_best_annealing_run_pays_for_the_others(monkeypatch):
    def ends(energy, centre, *, start, runs, **_):
        return GibbsRuns(np.tile(start[0], (runs, 1)), np.arange(runs, 0.0, -1), 0)

    monkeypatch.setattr("montecert.risk._annealed_posterior.anneal_gibbs", ends)
    rows = split(*sample(0), seed=0)
    certified = certify(LINE, rows, posterior="annealed", headline="pac-bayes", steps=20)
    expected = mc.risk.bound(certified.trials["pac-bayes"].empirical_risk, 1 + np.log(8), 100)
    assert certified.risk.upper == pytest.approx(expected.upper)


@pytest.mark.parametrize("prior", ["split", "data-free"])
def test_the_prior_ignores_the_sealed_rows(prior, problems):
    (inputs, labels), order = sample(0), np.random.default_rng(0).permutation(200)
    results = [certify(linear(), split(inputs, labels, seed=0), prior=prior, headline="pac-bayes", steps=20)]
    inputs[order[100:]] *= 3
    labels[order[150:]] = 7
    results.append(certify(linear(), split(inputs, labels, seed=0), prior=prior, headline="pac-bayes", steps=20))
    (first, _), (second, _) = problems
    np.testing.assert_array_equal([first.centre, first.spread], [second.centre, second.spread])
    np.testing.assert_array_equal(*(result._predictor.statistics for result in results))
    assert results[1].classes == (0, 1)
    assert results[1].trials["pac-bayes"].empirical_risk >= 0.5
    assert any("counts as an error, in 50 of 200 rows" in note for note in results[1].notes)


def test_a_split_gives_only_the_attempts_that_it_paid_for():
    rows = split(*sample(0), attempts=2, seed=0)
    assert (len(rows.inputs), len(rows.targets), rows.sealed) == (100, 100, 100)
    first, second = (certify(LINE, rows, steps=20) for _ in range(2))
    with pytest.raises(mc.InputError, match="attempts="):
        certify(LINE, rows, steps=20)
    again = certify(LINE, split(*sample(0), attempts=2, seed=0), steps=20)
    assert again.to_dict() == first.to_dict() != second.to_dict()
    assert not jax.config.jax_enable_x64


def memorisers(inputs, labels):
    def nearest(stored, row):
        return jax.nn.one_hot(stored[1][jnp.argmin(jnp.abs(stored[0] - row).sum(axis=1))].astype(int), 2)

    def zero(key, row):
        return jnp.zeros(2)

    stored, zeros = (jnp.asarray(inputs), jnp.asarray(labels)), np.zeros((5, 2))
    hidden = jax.jit(lambda row: nearest(stored, row))
    scaling = Preprocessing(lambda opened: inputs.mean(axis=0), lambda mean, row: row - mean)
    yield Model(lambda key, row: (inputs, labels), nearest)
    yield Model(zero, lambda bias, row: bias + nearest(stored, row))
    yield Model(zero, lambda bias, row: jax.lax.cond(row[0] > 0, hidden, lambda row: 2 * hidden(row), row))
    yield Model(lambda key, row: zeros, lambda weights, row: row @ weights, preprocessing=scaling)


def test_a_prior_that_has_seen_the_rows_is_refused():
    inputs, labels = sample(0, 1e9)
    for model in memorisers(inputs, labels):
        with pytest.raises(mc.InputError, match="captures an array"):
            certify(model, split(inputs, labels, seed=0), steps=0)


def test_a_callback_could_hide_the_rows_but_printing_cannot():
    def apply(bias, row):
        return bias + jax.pure_callback(np.sin, row[:2], row[:2], vmap_method="expand_dims")

    def printing(bias, row):
        jax.debug.callback(lambda row: None, row)
        return bias + row[:2]

    model, (inputs, labels) = Model(lambda key, row: jnp.zeros(2), apply), sample(0)
    with pytest.raises(mc.InputError, match="calls back into Python"):
        certify(model, split(inputs, labels, seed=0))
    with float64(), ExitStack() as held:
        assert provenance(replace(model, apply=printing), inputs, labels, held).status == "checked"


def test_the_axes_are_orthogonal_for_features_of_low_precision():
    axes = principal_axes(Rows(sample(0)[0].astype(np.float32), None))
    np.testing.assert_allclose(axes @ axes.T, np.eye(5), rtol=0, atol=1e-14)


def test_a_model_trained_elsewhere_needs_an_attestation():
    weights = np.eye(5, 2, 1)
    model = Model(lambda key, row: weights, lambda weights, row: row @ weights, attested="a rule of thumb")
    rows = split(*sample(0), held_out=1.0, seed=0)
    certified = certify(model, rows, headline="hold-out", steps=0)
    np.testing.assert_array_equal(certified.parameters, weights)
    assert any("rule of thumb" in one.statement and one.status == "declared" for one in certified.risk.hypotheses)
    assert np.arctan(0.5) / np.pi < certified.risk.upper < 0.25


@pytest.mark.slow
def test_captured_arrays_keep_their_precision_and_float32_code_still_runs():
    projection = np.random.default_rng(0).normal(size=(5, 2))

    def apply(weights, row):
        return weights * (row @ projection)

    model = Model(lambda key, row: jnp.ones(2), apply, loss=lambda *_: 0.0, attested="random numbers")
    (inputs, labels), compiled = sample(0), jax.jit(apply)
    compiled(jnp.ones(2), inputs[0])
    certified = certify(model, split(inputs, labels, seed=0), headline="hold-out", steps=0)
    assert apply(jnp.ones(2), jnp.ones(5)).dtype == compiled(jnp.ones(2), inputs[0]).dtype == np.float32
    np.testing.assert_allclose(certified.predict(inputs), inputs @ projection, rtol=1e-12)
    assert apply(jnp.ones(2), jnp.ones(5)).dtype == np.float32


REGRESSION = Model(
    lambda key, row: {"slopes": 0.1 * jax.random.normal(key, row.shape)},
    lambda parameters, row: row @ parameters["slopes"],
    loss=lambda output, target: jnp.minimum((output - target) ** 2, 4),
    loss_bound=4,
    preprocessing=Preprocessing(lambda rows: {"scale": rows.std(axis=0)}, lambda found, row: row / found["scale"]),
    learning_rate=0.05,
)


def test_a_regression_of_ones_own_is_certified_saved_and_loaded(tmp_path):
    inputs, fresh = sample(0)[0], sample(1, rows=4000)[0]
    certified = certify(REGRESSION, split(inputs, inputs[:, 0], seed=0), steps=100)
    assert np.mean((certified.predict(fresh) - fresh[:, 0]) ** 2) < 0.01 < certified.risk.upper < 0.2
    assert "Hoeffding" in certified.risk.theorem
    certified.save(path := tmp_path / "model.nc")
    np.testing.assert_array_equal(load(path, model=REGRESSION).predict(fresh), certified.predict(fresh))
    with pytest.raises(mc.InputError, match="pass it to load"):
        load(path)
    with pytest.raises(mc.InputError, match="not the model"):
        load(path, model=replace(REGRESSION, apply=lambda parameters, row: -row @ parameters["slopes"]))


def test_a_loss_outside_its_range_is_refused():
    inputs = sample(0)[0]
    with pytest.raises(mc.InputError, match=r"outside its range \[0, 0.5\]"):
        certify(replace(REGRESSION, loss_bound=0.5), split(inputs, inputs[:, 0], seed=0), steps=0)


def test_ties_and_nan_count_as_errors():
    with float64():
        predictor = Predictor.untrained(LINE, Examples(*sample(0)), np.random.default_rng(0))
        for weight in (0, np.nan):
            assert replace(predictor, weights=np.full(6, weight, float)).losses(*sample(0)).all()


def test_the_adversarial_loss_of_a_linear_model_is_exact():
    rows = split(*sample(0), seed=0)
    certified = certify(LINE, rows, epsilon=0.2, steps=100)
    (inputs, labels), weights = sealed_rows(rows), certified.parameters[0][:, 0]
    margins = (2 * labels - 1) * (inputs @ weights[:-1] + weights[-1])
    assert certified.trials[certified.method].empirical_risk == np.mean(margins <= 0.2 * np.abs(weights[:-1]).sum())
    assert "move each input by 0.2" in certified.risk.theorem


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh", "sin"])
def test_no_attack_beats_the_adversarial_loss(activation):
    inputs = np.random.default_rng(0).uniform(size=(400, 2))
    labels = (inputs[:, 0] > 0.5) * (1 + (inputs[:, 1] > 0.5))
    rows = split(inputs, labels, seed=0)
    certified = certify(mlp(12, activation=activation), rows, epsilon=0.04, input_range=(0, 1), steps=600)
    inputs, labels = sealed_rows(rows)
    with float64():
        losses = Adversary.checked(0.04, (0, 1), (2,)).losses(certified._predictor, inputs, labels)
    moves = np.stack(np.meshgrid(*[np.linspace(-0.04, 0.04, 9)] * 2), axis=-1).reshape(-1, 1, 2)
    fooled = (certified.predict(np.clip(inputs + moves, 0, 1).reshape(-1, 2)).reshape(81, -1) != labels).any(axis=0)
    assert (fooled <= losses).all()
    assert 0.05 < fooled.mean() <= losses.mean() == certified.trials[certified.method].empirical_risk < 0.25
    assert losses.mean() <= fooled.mean() + 0.03


def test_centring_gets_a_note():
    inputs, labels = sample(0)
    assert not split(inputs, labels).notes
    assert "centred on all the rows" in split(inputs - inputs.mean(axis=0), labels).notes[0]


INPUTS, LABELS = sample(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split(INPUTS[:19], LABELS[:19]), "too few rows"),
        (lambda: split(np.where(INPUTS > 2, np.nan, INPUTS), LABELS), "inputs has nan at index"),
        (lambda: split(INPUTS, np.where(LABELS, np.nan, 0)), "targets has nan"),
        (lambda: split(INPUTS, ["a", None] * 100), "None at index 1"),
        (lambda: split(INPUTS, LABELS[1:]), "199 targets"),
        (lambda: split(INPUTS, LABELS, held_out=0.01), "would seal 2 rows"),
        (lambda: certify(linear(), split(INPUTS, 0 * LABELS)), "only one class"),
        (lambda: certify(LINE, split(INPUTS, 0 * LABELS), steps=20), "only one class"),
        (lambda: certify(linear(), split(INPUTS, np.arange(200) == 0, held_out=198, seed=0)), "2 open rows have only"),
        (lambda: split(INPUTS, ["a", "b", "a", np.nan] * 50), "nan at index 3"),
        (lambda: certify(LINE, split(INPUTS, LABELS.astype(str))), "any of the classes"),
        (lambda: certify(linear(), split(INPUTS, INPUTS[:, 0])), "too many classes"),
        (lambda: certify(LINE, split(INPUTS, LABELS, held_out=1.0)), "needs open rows"),
        (lambda: certify(linear(), split(INPUTS, LABELS, held_out=1.0), prior="data-free"), "needs open rows"),
        (lambda: certify(LINE, (INPUTS, LABELS)), "must come from"),
        (lambda: certify("linear", split(INPUTS, LABELS)), "model must be"),
        (lambda: certify([LINE, REGRESSION], split(INPUTS, LABELS)), "same loss"),
        (lambda: certify(LINE, split(INPUTS, LABELS), epsilon=-1), "at least 0"),
        (lambda: certify(LINE, split(INPUTS, LABELS), epsilon=1, input_range=(0, 1)), "outside input_range"),
        (lambda: certify(replace(REGRESSION, loss=None, loss_bound=1), split(INPUTS, LABELS)), "score for each class"),
        (lambda: certify(REGRESSION, split(0 * INPUTS, LABELS)), "Preprocessing gives NaN"),
        (lambda: certify(mlp(10**9), split(INPUTS, LABELS)), "the limit is"),
        (lambda: linear(classes=["a", None]), "classes has None"),
        (lambda: mlp(activation="gelu"), "no activation"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(mc.InputError, match=message):
        call()
