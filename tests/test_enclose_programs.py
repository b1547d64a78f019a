"""What real JAX code emits, with its derivatives, against JAX's own values."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from interval_oracle import assert_encloses
from jax import lax, nn
from jax.scipy import special, stats

from montecert import InputError
from montecert.intervals import UnsupportedOperationError, enclose

LOWER, UPPER = np.array([0.3, 0.55, 1.2, 2.1]), np.array([0.45, 0.8, 1.6, 2.3])
COVARIANCE = np.diag([1.0, 2, 3, 4]) + 0.3
KERNEL = np.linspace(-1, 1, 8).reshape(2, 1, 2, 2)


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
        special.gamma(x),
        special.i0(x),
        jnp.hypot(x, 2),
        jnp.copysign(x, x - 1),
        jnp.log10(x),
    ),
    "linear algebra": lambda x: (
        jnp.einsum("ij,j,k->ik", COVARIANCE, x, x),
        jnp.linalg.solve(COVARIANCE[::-1], x),
        jnp.linalg.cholesky(COVARIANCE + jnp.diag(x)),
        stats.multivariate_normal.logpdf(x, np.ones(4), COVARIANCE),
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
    "network": lambda x: jnp.tanh(convolved(x)).sum() + nn.log_softmax(COVARIANCE @ nn.gelu(x, approximate=False))[1],
    "pooling": lambda x: pooled(jnp.sin(4 * x), -jnp.inf, lax.max) @ pooled(x, 0.0, lax.add) + jnp.max(x * x),
    "control": lambda x: recurrence(x).sum() + jax.checkpoint(lambda x: lax.cond(x[1] > 0.7, jnp.sum, jnp.prod, x))(x),
    "learned exponent": lambda x: x[0] ** x[1] + jnp.maximum(x[2], 1.3) ** 2.5 + (-x[3]) ** 3.0,
    "scipy": lambda x: (
        stats.t.logpdf(x[0], x[3]) + stats.gamma.logpdf(x[2], x[1]) + stats.norm.logcdf(x[0], x[1], x[2])
    ),
    "numpyro": lambda x: (
        dist.Beta(x[2], x[3]).log_prob(x[0])
        + dist.Poisson(x[1]).log_prob(3)
        + dist.Binomial(5, logits=x[2]).log_prob(2)
        + dist.HalfCauchy(x[0]).log_prob(x[3])
        + dist.Categorical(logits=x).log_prob(1)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(name):
    assert_encloses(FUNCTIONS[name], LOWER, UPPER)


@pytest.mark.parametrize("name", SCALARS)
def test_gradients_as_jax_takes_them(name):
    assert_encloses(jax.value_and_grad(SCALARS[name]), LOWER, UPPER)


@pytest.mark.parametrize("name", ["network", "control", "scipy"])
def test_hessians_after_the_rewrites(name):
    assert_encloses(SCALARS[name], LOWER, UPPER, derivative=2)


def test_a_hessian_as_jax_takes_it():
    assert_encloses(jax.hessian(lambda x: nn.softplus(x[0] * x[1]) + special.erf(x[2]) * nn.logsumexp(x)), LOWER, UPPER)


def test_a_gradient_of_many_inputs():
    assert_encloses(lambda x: nn.logsumexp(x * x), np.linspace(0, 1, 20), np.linspace(0.1, 1.1, 20), derivative=1)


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
