"""Laws as mathematics defines them, in forms that `structure` can read. The libraries' own code clamps or branches."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def _times(counts: Array, logs: Array) -> Array:
    return jnp.where(counts == 0, 0.0, counts * logs)


def binomial(successes: Any, chance: Any, trials: Any) -> Array:
    """The log probability."""
    successes, failures = jnp.asarray(successes, float), jnp.asarray(trials - successes, float)
    ways = lax.lgamma(successes + failures + 1) - lax.lgamma(successes + 1) - lax.lgamma(failures + 1)
    return ways + _times(successes, jnp.log(chance)) + _times(failures, jnp.log1p(-chance))


def _negative_binomial(count: Array, chance: Array, shape: Array) -> Array:
    ways = lax.lgamma(count + shape) - lax.lgamma(shape) - lax.lgamma(count + 1)
    valid = (shape > 0) & (chance > 0) & (chance <= 1)
    return jnp.where(valid, ways + shape * jnp.log(chance) + _times(count, jnp.log1p(-chance)), -jnp.inf)


# The derivative rule keeps it whole in a trace, where it can be recognised.
negative_binomial = jax.custom_jvp(_negative_binomial)
negative_binomial.defjvp(lambda primals, tangents: jax.jvp(_negative_binomial, primals, tangents))


def failures_before(count: Any, chance: Any, shape: Any) -> Array:
    """The log probability of `count` failures before `shape` successes."""
    return negative_binomial(*(one.astype(float) for one in jnp.broadcast_arrays(count, chance, shape)))
