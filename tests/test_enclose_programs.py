"""What real JAX code emits, with its derivatives, against JAX's own values."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy
from interval_oracle import assert_encloses, unoptimised
from jax import lax, nn
from jax.scipy import special, stats

from montecert import InputError
from montecert.intervals import UnsupportedOperationError, enclose, evaluate, trace

LOWER, UPPER = np.array([0.3, 0.55, 1.2, 2.1]), np.array([0.45, 0.8, 1.6, 2.3])
COVARIANCE = np.diag([1.0, 2, 3, 4]) + 0.3
KERNEL = np.linspace(-1, 1, 8).reshape(2, 1, 2, 2)


@pytest.fixture(autouse=True)
def _unoptimised(monkeypatch):
    unoptimised(monkeypatch)


def pooled(x, start, combine):
    return lax.reduce_window(x, start, combine, (2,), (1,), "SAME")


def convolved(x):
    return lax.conv(jnp.outer(x, x + 1)[None, None], KERNEL, (2, 1), "SAME")


def recurrence(x):
    def turn(state, row):
        return (jnp.tanh(state[0] * row + x[0]), state[1] + 1), state[0] * x[::-1][state[1]]

    return lax.scan(turn, (0.5, 0), x, reverse=True)[1]


FUNCTIONS = {
    "movement": lambda x: (
        jnp.pad(x, 1, constant_values=0.1),
        jnp.tile(x, 2),
        jnp.stack([*x][::-1]).reshape(2, 2).T,
        jnp.split(x, 2),
        jnp.roll(x, 1),
        jnp.diag(x),
        jnp.repeat(x, 2),
        x[0] * lax.broadcast_in_dim(KERNEL[:, 0, 0], (2, 3, 2), (2, 0)),
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (2,), (2,)), (0,)),
    ),
    "indexing": lambda x: (
        x[np.array([3, 0, 0])],
        jnp.take(x, np.array([1, 9]), fill_value=0.1),
        x.at[np.array([0, 0, 2])].add(x[1:]),
        x.at[1].set(7.1).at[np.array([0, 3])].max(0.4).at[2].mul(x[0]).at[0].subtract(x[1]),
        jax.ops.segment_sum(x, np.array([1, 0, 1, 1]), 2),
    ),
    "reductions": lambda x: (x.mean(), x.var(), x.prod(), x.min(), jnp.cumprod(x), lax.cummax(-x), lax.cumlogsumexp(x)),
    "order": lambda x: (
        jnp.sort(-x),
        jnp.median(x),
        jnp.argsort(jnp.sin(4 * x)),
        jnp.argmax(jnp.sin(4 * x)),
        lax.top_k(x, 2),
    ),
    "integers": lambda x: (
        (x > 0.7).sum() * 3 % 2,
        (5 * x).astype(int) - 1,
        jnp.any(x > 2.2) ^ jnp.all(x > 0.4),
        x % 0.7,
        jnp.select([x < 0, x < 0.7, x > 0], [jnp.nan, x, -x], jnp.nan),
    ),
    "activations": lambda x: [
        one(x - 0.7)
        for one in (nn.gelu, nn.silu, nn.selu, nn.celu, nn.relu6, nn.hard_tanh, nn.mish, nn.soft_sign, nn.glu)
    ],
    "special": lambda x: (
        nn.gelu(x, approximate=False),
        special.xlogy(np.array([0, 1, 2, 0.5]), x),
        special.logit(x / 3),
        special.entr(x),
        special.gamma(x[0]),
        special.i0(x),
        jnp.hypot(x, 2),
        jnp.copysign(x, x - 1),
        jnp.log10(x),
    ),
    "linear algebra": lambda x: (
        jnp.einsum("ij,j,k->ik", COVARIANCE, x, x),
        jnp.linalg.solve(COVARIANCE[::-1], x),
        jnp.linalg.cholesky(COVARIANCE + jnp.diag(x)),
    ),
    "random data": lambda x: x * jax.random.uniform(jax.random.key(0), (4,)),
    "loops": lambda x: (
        recurrence(x),
        lax.fori_loop(0, 4, lambda at, total: total + x[at] ** 2, 0.0),
        lax.while_loop(lambda one: one < 25, lambda one: one * 3, x[3]),
        lax.switch((x[1] * 3).astype(int), [jnp.sin, jnp.cos, jnp.exp], x),
    ),
}

SCALARS = {
    "network": lambda x: jnp.tanh(convolved(x)).sum() + nn.gelu(COVARIANCE[0] @ x, approximate=False),
    "pooling": lambda x: pooled(jnp.sin(4 * x), -jnp.inf, lax.max) @ pooled(x, 0.0, lax.add) + jnp.max(x * x),
    "control": lambda x: recurrence(x).sum() + jax.checkpoint(lambda x: lax.cond(x[1] > 0.7, jnp.sum, jnp.prod, x))(x),
    "learned exponent": lambda x: x[0] ** x[1] + (-x[3]) ** 3.0,
    "densities": lambda x: dist.Beta(2.0, 3.0).log_prob(x[0]) + stats.norm.logcdf(x[1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(name):
    assert_encloses(FUNCTIONS[name], LOWER, UPPER)


@pytest.mark.parametrize("name", SCALARS)
def test_gradients_as_jax_takes_them(name):
    assert_encloses(jax.value_and_grad(SCALARS[name]), LOWER, UPPER)


def test_a_hessian_after_the_rewrites_and_as_jax_takes_it():
    def function(x):
        return nn.softplus(x[0] * x[1])

    assert_encloses(function, LOWER, UPPER, derivative=2)
    assert_encloses(jax.hessian(function), LOWER, UPPER)


@pytest.mark.slow
def test_scaled_tails_and_truncated_normals_are_read_as_the_functions_that_they_approximate():
    def function(x):
        ends = np.array([9.0, -np.inf])
        return special.erfcx(x), jax.grad(special.erfcx)(x[1]), stats.truncnorm.logpdf(x, ends, 12.0)

    point, erfcx = np.array([10, -2.0]), scipy.special.erfcx
    found = enclose(function, point, point)
    truths = erfcx(point), -4 * erfcx(-2) - 2 / np.pi**0.5, scipy.stats.truncnorm.logpdf(point, [9, -np.inf], 12)
    for lower, upper, truth in zip(found.lower, found.upper, truths, strict=True):
        assert np.all((lower < truth) & (truth < upper))
        np.testing.assert_allclose(lower, upper, rtol=1e-7)


def densities(x):
    """Each as JAX computes it, and as SciPy does."""
    first, second, third, counts = *x[:3], np.array([0, 3])
    yield lambda: stats.t.logpdf(first, third), lambda: scipy.stats.t.logpdf(first, third)
    yield lambda: stats.gamma.logpdf(first, third), lambda: scipy.stats.gamma.logpdf(first, third)
    yield lambda: dist.Beta(second, third).log_prob(first), lambda: scipy.stats.beta.logpdf(first, second, third)
    yield lambda: dist.Poisson(first).log_prob(counts), lambda: scipy.stats.poisson.logpmf(counts, first)
    yield lambda: dist.Binomial(5, first).log_prob(counts), lambda: scipy.stats.binom.logpmf(counts, 5, first)
    yield lambda: dist.Categorical(logits=x).log_prob(counts), lambda: scipy.special.log_softmax(x)[counts]
    yield (
        lambda: dist.TruncatedNormal(first, second, low=0.0).log_prob(third),
        lambda: scipy.stats.truncnorm.logpdf(third, -first / second, np.inf, first, second),
    )
    yield (
        lambda: stats.multivariate_normal.logpdf(x, np.ones(4), COVARIANCE),
        lambda: scipy.stats.multivariate_normal.logpdf(x, np.ones(4), COVARIANCE),
    )


def test_log_densities_and_their_gradients_are_read_as_scipy_defines_them():
    def total(x, side):
        return sum(pair[side]().sum() for pair in densities(x))

    traced = trace(lambda x: total(x, 0), LOWER, derivative=1)
    with jax.enable_x64(True):
        run = jax.jit(lambda x: evaluate(traced.program, traced.data, [x], witnesses=True)[:2])
        gradient, value = run.lower(LOWER).compile()(LOWER)
    assert float(value) == pytest.approx(total(LOWER, 1), rel=1e-12)
    slopes = [(total(LOWER + step, 1) - total(LOWER - step, 1)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)


def test_a_gradient_of_many_inputs():
    assert_encloses(lambda x: jnp.sin(x).sum() ** 2, np.linspace(0, 1, 20), np.linspace(0.1, 1.1, 20), derivative=1)


def test_a_loop_that_stops_at_different_turns_is_refused():
    def doubled(x):
        return lax.while_loop(lambda one: one < 10, lambda one: 2 * one, x)

    assert enclose(doubled, 3, 4).upper == pytest.approx(16)
    for box in ((1, 4), (-2, -1)):
        with pytest.raises(InputError, match=r"while loop at .*test_enclose_programs.py"):
            enclose(doubled, *box)
    traced = jax.vmap(lambda *box: enclose(doubled, *box))(np.array([3.0, 1]), np.array([4.0, 4]))
    assert traced.maybe_undefined.tolist() == [False, True]
    assert traced.upper.tolist() == pytest.approx([16, np.inf], rel=1e-5)


def impostor(name):
    primitive = jax.extend.core.Primitive(name)
    primitive.def_abstract_eval(lambda x: x)
    return lambda x: primitive.bind(x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: special.gammainc(2.0, x), "'igamma'"),
        (lambda x: jnp.linalg.eigvalsh(jnp.diag(x)), "'eigh'"),
        (lambda x: x[jnp.argmax(x)], "index that depends on the box"),
        (lambda x: jnp.fft.fft(x).real, "complex"),
        (lambda x: x.at[np.array([0])].apply(jnp.sin), "'scatter' that applies a function"),
        (lambda x: lax.exp(x, accuracy=lax.Tolerance(rtol=1e-2)), "'exp' with a set accuracy"),
        (impostor("softplus"), "'softplus' that is not JAX's own"),
        (impostor("exp"), "'exp' that is not JAX's own"),
    ],
)
def test_an_operation_without_a_rule_is_named_with_its_line(function, words):
    with pytest.raises(UnsupportedOperationError, match=rf"{words}.* at .*test_enclose_programs.py:\d+"):
        enclose(function, LOWER, UPPER)
