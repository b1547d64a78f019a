"""Weights, the importance sampler, annealing and attention."""

from functools import partial

import numpy as np

import montecert as mc

from .job import Job

WEIGHTS, KEYS = (1000, 100_000, 1_000_000), (1024, 16_384, 163_840)


def _log_weights(count):
    return np.minimum(np.random.default_rng(0).normal(-0.5, 1, count), 3)


def _on_weights(name, **options):
    return lambda count: partial(getattr(mc.importance, name), _log_weights(count), **options)


def _expectation(count):
    values = np.random.default_rng(1).random(count)
    return partial(mc.importance.expectation, _log_weights(count), values, ratio_bound=30)


def _stream(count):
    batch, stream = _log_weights(1000), mc.importance.Accumulator(ratio_bound=30)

    def watch():
        for _ in range(count):
            stream.add(batch)
            stream.log_normaliser()

    return watch


def _finite(count):
    target = mc.importance.Finite(-1.2 * np.log1p(np.arange(count)), clip=count // 100)
    return partial(mc.importance.sample, target, seed=0)


def _tilted(rows):
    import jax.numpy as jnp
    from scipy import stats

    data = np.random.default_rng(0).normal(0.5, 1, rows)
    target = mc.importance.Tilted(stats.norm(), lambda mean: -jnp.square(data - mean[:, None]).sum(axis=1) / 2)
    return partial(mc.importance.sample, target, stats.norm(data.mean(), 1.5 / rows**0.5), seed=0)


def _anneal(size):
    import jax.numpy as jnp

    def work():
        runs = mc.importance.anneal(lambda x: (3 * x - jnp.exp(x)).sum(), np.ones(size), 0.7, seed=0)
        return runs.log_evidence(), runs.log_evidence(estimate=True)

    return work


def _evidence(size):
    import jax.numpy as jnp

    return mc.sample(lambda x: (3 * x - jnp.exp(x)).sum(), init=np.ones(size), method="mcmc", seed=0).log_evidence


def _cache(keys):
    generator = np.random.default_rng(0)
    cache = generator.standard_normal((2, keys, 64), np.float32)
    cache[1] += 0.4
    return cache, generator.normal(size=(20, 64)) * 3 / 8


def _index(keys):
    return partial(mc.importance.AttentionIndex, *_cache(keys)[0])


def _attend(keys):
    cache, queries = _cache(keys)
    index = mc.importance.AttentionIndex(*cache)
    index.attend(queries[0], tolerance=0.1)
    return lambda: [index.attend(query, tolerance=0.1, seed=0) for query in queries]


def _append(keys):
    cache, _ = _cache(keys)
    index = mc.importance.AttentionIndex(*cache)
    return lambda: [index.append(*cache[:, row]) for row in range(100)]


def _plain(draws):
    cache, queries = _cache(16_384)
    index = mc.importance.AttentionIndex(*cache)
    return partial(index.sample, queries[0] / 3, proposal=np.ones(len(index)), draws=draws, seed=0)


JOBS = [
    Job("importance.cost_factor", "weights", WEIGHTS, _on_weights("cost_factor", ratio_bound=30)),
    Job("importance.log_normaliser", "weights", WEIGHTS, _on_weights("log_normaliser", ratio_bound=30)),
    Job("importance.expectation", "weights", WEIGHTS, _expectation),
    Job("importance.pareto_k", "weights", WEIGHTS, _on_weights("pareto_k")),
    Job("Accumulator.add", "batches of 1,000, with a look after each", (2, 20, 200), _stream),
    Job("importance.sample", "points of a clipped `Finite`", WEIGHTS, _finite),
    Job("importance.sample", "rows of a `Tilted`, with a proved bound", (10, 100, 1000), _tilted),
    Job("importance.anneal", "dimensions", (2, 10, 100), _anneal, 2),
    Job("Posterior.log_evidence", "dimensions, after MCMC", (2, 10, 100), _evidence, 2),
    Job("importance.AttentionIndex", "keys of 64 channels", KEYS, _index),
    Job("AttentionIndex.attend", "keys, for 20 queries in turn", KEYS, _attend),
    Job("AttentionIndex.append", "keys held, for 100 more in turn", KEYS, _append),
    Job("AttentionIndex.sample", "draws from 16,384 keys", WEIGHTS, _plain),
]
