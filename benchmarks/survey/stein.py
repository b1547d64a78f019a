"""Distance bounds, the kernel Stein discrepancy, and density from a graph."""

import math
from functools import partial

import numpy as np

import montecert as mc

from .job import Job


def _points(count, dimension):
    return np.random.default_rng(0).gamma(3, size=(count, dimension))


def _gammas(count):
    from scipy import stats

    return [stats.gamma(2 + shape / count) for shape in range(count)]


def _kernel(count):
    points = _points(count, 1)
    return partial(lambda law: mc.stein.stein_kernel(law)(points), *_gammas(1))


def _queue(states):
    """The rates and places of an M/M/∞ queue."""
    from scipy import sparse

    sizes, load = np.arange(float(states)), states / 2
    up = load * (sizes < sizes[-1])
    return sparse.diags_array([sizes[1:], -up - sizes, up[:-1]], offsets=[-1, 0, 1]), (sizes - load) / math.sqrt(load)


def _pair(states):
    from scipy import sparse

    rates, points = _queue(states)
    joint = (rates / (2 * states) + sparse.eye_array(states)) * mc.stein.Chain(rates, points).stationary[:, None]
    return partial(mc.stein.pair_bound, points, joint)


def _stepped(states):
    def step(size):
        return [(size + 1, states / 2 * (size < states - 1)), (size - 1, size)]

    return partial(mc.stein.Chain.from_step, step, 0)


def _simulated(count):
    def step(x, generator):
        return 0.9 * x + 0.4 * generator.normal(size=x.shape)

    return partial(mc.stein.sampled_mismatches, step, _points(count, 2), -1, time_step=0.1, seed=0)


def _discrepancy(count):
    points = _points(count, 10)
    return lambda: mc.stein.kernel_discrepancy(points, 2 / points - 1).p_value


def _neighbours(count):
    from scipy.spatial import KDTree

    return KDTree(points := _points(count, 3)).query(points, 21)[1][:, 1:]


def _edges(count):
    import pandas as pd

    edges = pd.DataFrame({"source": np.repeat(np.arange(count), 20), "target": _neighbours(count).ravel()})
    edges.to_csv("edges.csv", index=False)
    return ["density", "edges.csv"]


_STATES, _LAWS = (100, 10_000, 100_000), (1, 5, 50)
JOBS = [
    Job(
        "stein.clt_bound",
        "100 terms; atoms",
        (10, 10_000, 100_000),
        lambda atoms: partial(mc.stein.clt_bound, _points(atoms, 1), n=100),
    ),
    Job(
        "stein.clt_bound",
        "5 dimensions; atoms",
        (10, 100, 1000),
        lambda atoms: partial(mc.stein.clt_bound, _points(atoms, 5), n=10**6),
        2,
    ),
    Job(
        "stein.clt_sample_size",
        "a biased coin; 1 / tolerance",
        (10, 100, 1000),
        lambda inverse: partial(mc.stein.clt_sample_size, [0, 1], [0.7, 0.3], 1 / inverse),
    ),
    Job("stein.kernel_bound", "gamma coordinates", _LAWS, lambda count: partial(mc.stein.kernel_bound, _gammas(count))),
    Job("stein.discrepancy", "gamma coordinates", _LAWS, lambda count: partial(mc.stein.discrepancy, _gammas(count))),
    Job("stein.stein_kernel", "a gamma law; points", (10, 10_000, 100_000), _kernel),
    Job("stein.pair_bound", "a queue; states", _STATES, _pair),
    Job("stein.Chain.from_step", "a queue; states", _STATES, _stepped),
    Job(
        "stein.diffusion_bound",
        "a queue, with its `Chain`; states",
        _STATES,
        lambda states: partial(lambda *queue: mc.stein.diffusion_bound(mc.stein.Chain(*queue), -1), *_queue(states)),
    ),
    Job(
        "stein.quantile_distance",
        "a queue; states",
        _STATES,
        lambda states: partial(mc.stein.quantile_distance, mc.stein.Chain(*_queue(states)), -1),
    ),
    Job("stein.sampled_mismatches", "2 dimensions; points", (200, 5000, 50_000), _simulated),
    Job("stein.kernel_discrepancy", "10 dimensions; draws", (100, 2000, 20_000), _discrepancy, 2),
    Job(
        "stein.graph_density",
        "3 dimensions, K = 20; nodes",
        (500, 20_000, 200_000),
        lambda count: partial(mc.stein.graph_density, _neighbours(count)),
    ),
    Job("montecert density", "3 dimensions, K = 20; nodes", (500, 5000, 50_000), _edges),
]
