"""Mistakes in a model are reported by name, and float64 is kept."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import bernoulli, norm, poisson

import montecert as mc

normal = norm.logpdf
X = np.random.default_rng(0).normal(size=20)
FROM_ONE = np.arange(20) % 3 + 1
LARGE = 1e8 + np.array([1.0, 2, 3, 2])


def root_trap(p):
    return normal(p["a"]) + normal(p["b"]) + jnp.where(p["b"] > 0, jnp.sqrt(p["b"]), 0)


@pytest.mark.parametrize(
    ("log_density", "init", "cause"),
    [
        (root_trap, {"b": -1.0}, "gradient .* NaN or infinite for 'b'\\."),
        (root_trap, {"b": 1.0}, "gradient is NaN or infinite for 'b' in part"),
        (lambda p: normal(p["a"]) + jnp.log(p["b"]) - p["b"], {"b": -1.0}, "NaN at the start, because of 'b'"),
        (lambda p: normal(p["a"]) + jnp.where(p["b"] > 0, -p["b"], -jnp.inf), {}, "-inf at the start, because of 'b'"),
        (lambda p: normal(np.r_[X, np.nan], p["a"] + p["b"]).sum(), {}, "the data for NaN"),
        (lambda p: normal(X, p["a"][FROM_ONE] + p["b"]).sum(), {"a": np.zeros(3)}, "index 3 is out of range .* 'a',"),
        (lambda p: normal(p["a"][3]) + normal(p["b"]), {"a": np.zeros(3)}, "index 3 is out of range"),
        (lambda p: normal(jax.ops.segment_sum(X * p["a"], FROM_ONE, 3), p["b"]).sum(), {}, "index 3 is out of range"),
        (
            lambda p: jax.lax.fori_loop(0, 4, lambda at, total: total + normal(p["a"][at]), normal(p["b"])),
            {"a": np.zeros(3)},
            "index 3 is out of bounds",
        ),
        (lambda p: normal(X[:, None], p["a"] + p["b"] * X).sum(), {}, r"\(20, 1\) meets one shaped \(20,\)"),
        (lambda p: -jnp.sum((X - (p["a"] + p["b"] * X[:, None])) ** 2), {}, r"\(20, 1\) meets one shaped \(20,\)"),
        (lambda p: poisson.logpmf(FROM_ONE[:, None], jnp.exp(p["a"] + p["b"] * X)).sum(), {}, "20 times"),
        (lambda p: bernoulli.logpmf(X[:, None] > 0, jax.nn.sigmoid(p["a"] + p["b"] * X)).sum(), {}, "20 times"),
        (lambda p: normal(X[:, None] - p["a"] - p["b"] * X).sum(axis=1).sum(), {}, "20 times"),
        (jax.checkpoint(lambda p: normal(X, p["a"][FROM_ONE] + p["b"]).sum()), {"a": np.zeros(3)}, "index 3"),
        (lambda p: normal(X, p["a"][jnp.flip(FROM_ONE)] + p["b"]).sum(), {"a": np.zeros(3)}, "index 3"),
        (lambda p: normal(p["a"].astype(jnp.float32)) + normal(p["b"]), {}, "rounds its parameters to float32"),
        (lambda p: normal(p["a"]), {}, "improper.* along 'b'\\."),
        (lambda p: normal(p["a"]) + jnp.logaddexp(normal(p["b"]), -20), {}, "improper.* along 'b'\\."),
        (lambda p: normal(p["a"]) + p["b"], {}, "improper.* along 'b'\\."),
        (lambda p: normal(p["a"]) - jnp.log1p(p["b"] ** 2) / 2, {}, "improper.* along 'b'\\."),
        (lambda p: normal(X, p["a"] + p["b"]).sum(), {}, "improper.* along 'a', 'b'\\."),
        (lambda p: jax.nn.log_sigmoid(np.sign(X) * (p["a"] + p["b"] * X)).sum(), {}, "improper.*'b'"),
        (lambda p: normal(p["a"]) + normal(X, jnp.exp(p["b"]) * p["a"]).sum(), {}, "improper.* along 'b'\\."),
    ],
)
def test_a_faulty_model_is_refused_by_name(log_density, init, cause):
    with pytest.raises(mc.InputError, match=cause):
        mc.sample(log_density, init={"a": 0.0, "b": 0.0} | init, seed=1)


SQUARE = X[:16].reshape(4, 4)


@pytest.mark.parametrize(
    "term",
    [
        lambda x: normal(SQUARE, x[:, None] * X[:4]).sum(),
        lambda x: bernoulli.logpmf(SQUARE > 0, jax.nn.sigmoid(x[:, None] - X[:4])).sum(),
        lambda x: -jnp.sum((x[:, None] - x) ** 2),
        lambda x: jax.nn.logsumexp(normal(X[:4, None], x, 3), axis=1).sum(),
        lambda x: normal(jnp.zeros((2, 2)).at[jnp.tril_indices(2)].set(x[:3])).sum(),
        lambda x: normal(jnp.repeat(x, jnp.array([2, 0, 1, 0]), total_repeat_length=3)).sum(),
        lambda x: normal(np.array([100000.5, 100001.25, 100000.75]), 100000 + x[0], 0.05).sum(),
    ],
)
def test_valid_models_that_resemble_mistakes_are_sampled(term):
    posterior = mc.sample(lambda x: term(x) + normal(x).sum(), init=np.zeros(4), seed=1)
    assert posterior.reliable
    assert all(note.startswith("No exact route") for note in posterior.notes)


def test_a_nan_far_out_in_the_tail_never_passes():
    posterior = mc.sample(
        lambda p: normal(p["a"]) + jnp.where(p["b"] > 3.2, jnp.nan, normal(p["b"])),
        init={"a": 0.0, "b": 0.0},
        draws=40_000,
        seed=1,
    )
    assert not posterior.reliable
    assert "NaN at values of 'b'" in posterior.notes[0]


def test_a_kink_at_the_start_alone_is_no_fault():
    posterior = mc.sample(lambda x: normal(jnp.linalg.norm(x), 5, 0.3), init=np.zeros(2), seed=1)
    assert posterior.reliable
    assert np.linalg.norm(posterior.draws["x"], axis=2).mean() == pytest.approx(5.018, abs=0.03)


@pytest.mark.parametrize(
    ("log_density", "start", "cause"),
    [
        (lambda x: normal(x).sum() - 1e15, 0, "so large (1e+15) that rounding"),
        (lambda x: normal(x[0]) + normal(x[1], 1e20), 1e20, "do not move in 'x[1]'"),
    ],
)
def test_what_float64_cannot_resolve_is_not_reliable(log_density, start, cause):
    posterior = mc.sample(log_density, init=np.array([0.0, start]), method="mcmc", budget=0.01, seed=1)
    assert not posterior.reliable
    assert cause in " ".join(posterior.notes)


def shifted(values):
    return lambda x: normal(values, 1e8 + x).sum() + normal(x, 0, 10)


def test_float64_is_used_between_the_users_own_float32_calls():
    values = LARGE.copy()

    def log_density(x):
        return -jnp.sum((values - (1e8 + x)) ** 2) / 2 + normal(x, 0, 10)

    assert jax.jit(log_density)(0.0).dtype == np.float32
    posterior = mc.sample(log_density, init=0.0, draws=20_000, seed=1)
    assert (posterior.reliable, posterior.notes) == (True, ())
    assert posterior.draws["x"].mean() == pytest.approx(1.995, abs=0.015)
    assert posterior.draws["x"].std() == pytest.approx(0.499, abs=0.012)
    assert not jax.config.jax_enable_x64
    assert jax.jit(jax.grad(log_density))(0.0).dtype == np.float32


@pytest.mark.parametrize("narrow", [np.float32, jnp.array])
def test_data_that_float32_has_spoiled_is_flagged(narrow):
    posterior = mc.sample(shifted(narrow(LARGE)), init=0.0, seed=1)
    assert not posterior.reliable
    assert "float32, which may shift 'x'" in posterior.notes[0]


def test_harmless_float32_data_only_gets_a_note():
    values = jnp.array(X)
    posterior = mc.sample(lambda x: normal(values, x).sum(), init=0.0, seed=1)
    assert posterior.reliable
    assert "float32, by too little" in posterior.notes[0]


def test_a_numpyro_model_that_the_user_has_run_in_float32():
    import numpyro

    values, codes = LARGE.copy(), np.array([0, 0, 0, 0])

    def model():
        x = numpyro.sample("x", numpyro.distributions.Normal(0, 10).expand([1]))
        numpyro.factor("y", -jnp.sum((values - (1e8 + x[codes])) ** 2) / 2)

    def own(x):
        return numpyro.infer.util.log_density(model, (), {}, {"x": x})[0]

    compiled = jax.jit(own)
    assert compiled(jnp.zeros(1)).dtype == np.float32
    posterior = mc.sample(mc.from_numpyro(model), seed=1)
    assert (posterior.reliable, posterior.notes) == (True, ())
    assert posterior.draws["x"].mean() == pytest.approx(1.995, abs=0.035)
    assert jax.jit(jax.grad(own))(jnp.zeros(1)).dtype == np.float32
