"""NumPyro's and BlackJAX's samplers as bare compiled kernels, with a host device for each of two cores."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from .job import CORES, kept_length
from .targets import flat_target

_DENSE_BELOW = 50
_NUTS_WARM_UP = 500
_CHEES_WARM_UP = 400
_CHEES_CHAINS_A_CORE = 16


def _keys(seed):
    """Raw keys, made without compiling anything."""
    return np.random.default_rng(seed).integers(2**32, size=(CORES, 2), dtype=np.uint32)


def _numpyro(target, job):
    from numpyro.infer.hmc import hmc

    initialise, kernel = hmc(lambda point: -target.log_density(point), algo="NUTS")
    settings = {"dense_mass": len(target.centre) < _DENSE_BELOW, "target_accept_prob": job.acceptance}

    def start(key, point):
        return initialise(point, _NUTS_WARM_UP, trajectory_length=None, rng_key=key, **settings)

    def step(state):
        state = kernel(state)
        return state, state.z[None], state.diverging, state.num_steps

    # This kernel adapts during its first iterations, so one program serves warm-up and sampling.
    return jax.pmap(start)(_keys(job.seed), target.starts(job.seed, CORES)), step, _NUTS_WARM_UP


def _blackjax(target, job):
    import blackjax

    adaptation = blackjax.window_adaptation(
        blackjax.nuts,
        target.log_density,
        is_mass_matrix_diagonal=len(target.centre) >= _DENSE_BELOW,
        target_acceptance_rate=job.acceptance,
        adaptation_info_fn=lambda *_: None,
    )

    def warm_up(key, point):
        key, used = jax.random.split(key)
        return key, *adaptation.run(used, point, _NUTS_WARM_UP)[0]

    def step(carry):
        key, state, settings = carry
        key, used = jax.random.split(key)
        state, report = blackjax.nuts(target.log_density, **settings).step(used, state)
        return (key, state, settings), state.position[None], report.is_divergent, report.num_integration_steps

    return jax.pmap(warm_up)(_keys(job.seed), target.starts(job.seed, CORES)), step, 0


def _chees(target, job):
    import blackjax
    import optax

    adaptation = blackjax.chees_adaptation(
        target.log_density,
        _CHEES_CHAINS_A_CORE,
        target_acceptance_rate=job.acceptance,
        mass_matrix_estimation="diagonal",
        adaptation_info_fn=lambda *_: None,
    )
    callbacks = {}

    def warm_up(key, points):
        key, used = jax.random.split(key)
        optimiser = optax.adam(0.1, b1=0, b2=0.95)
        (states, settings), _ = adaptation.run(used, points, 0.1, optimiser, _CHEES_WARM_UP, max_sampling_steps=10**6)
        callbacks.update({name: value for name, value in settings.items() if callable(value)})
        return key, states, {name: value for name, value in settings.items() if name not in callbacks}

    def step(carry):
        key, states, settings = carry
        keys = jax.random.split(key, _CHEES_CHAINS_A_CORE + 1)
        kernel = blackjax.dynamic_hmc(target.log_density, **settings, **callbacks).step
        # The chains share a step count. Saying so spares the loop a mask for each chain.
        axes = type(states)(0, 0, 0, None)
        shared = states._replace(random_generator_arg=states.random_generator_arg[0])
        moved, report = jax.vmap(kernel, (0, axes))(keys[1:], shared)
        return (keys[0], moved, settings), moved.position, report.is_divergent, report.num_integration_steps

    return jax.pmap(warm_up)(_keys(job.seed), target.starts(job.seed, CORES, _CHEES_CHAINS_A_CORE)), step, 0


def _block(step, shape):
    """A program that makes a given number of iterations, and keeps as many as `shape` holds."""

    def iterate(at, carry):
        state, points, divergences, gradients = carry
        state, point, diverged, steps = step(state)
        return state, points.at[at].set(point, mode="drop"), divergences + diverged.sum(), gradients + steps.sum()

    return jax.pmap(
        lambda state, count: jax.lax.fori_loop(0, count, iterate, (state, jnp.zeros(shape), 0, 0)), in_axes=(0, None)
    )


def run(job, stopwatch):
    target = flat_target(job)
    chains = _CHEES_CHAINS_A_CORE if job.sampler == "chees" else 1
    state, step, adapting = {"numpyro": _numpyro, "blackjax": _blackjax, "chees": _chees}[job.sampler](target, job)
    dimension = len(target.centre)
    room = max(16, 2**17 // (chains * dimension))
    # Compiling ahead of time rules out a second compilation while sampling is timed.
    block = _block(step, (room, chains, dimension)).lower(state, 0).compile()
    state = jax.block_until_ready(block(state, adapting)[0])
    stopwatch.ready()
    blocks, count, made, divergences, gradients = [], 4, 0, 0, 0
    while True:
        began = time.monotonic()
        state, points, diverged, steps = block(state, count)
        blocks.append(np.asarray(points)[:, :count])
        made += count
        divergences, gradients = divergences + np.asarray(diverged).sum(), gradients + np.asarray(steps).sum()
        if stopwatch.count(CORES * chains, CORES * chains * made):
            break
        # Long blocks keep either core from waiting for the other.
        if time.monotonic() - began < 0.3:
            count = min(room, 3 * count)
    stopwatch.record |= {"divergences": int(divergences), "gradients": int(gradients)}
    points = np.concatenate(blocks, axis=1)[:, : kept_length(CORES * chains, dimension)]
    return target.constrain(points.swapaxes(1, 2).reshape(CORES * chains, -1, dimension))
