"""A reading is not proved where the code, in float64, computes another function."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bare_functions import holds, normal, sigmoid
from jax.scipy import special
from read_back import first_reading, unchecked_reading
from scipy import stats

import montecert as mc
from montecert.errors import NoExactRouteError
from montecert.models import BoundedDensity
from montecert.structure import audit, log_density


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
