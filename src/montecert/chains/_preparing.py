"""From a density to warmed-up chains in each of its modes."""

import numpy as np

from montecert.chains._faults import check_proper
from montecert.chains._funnels import find_layers
from montecert.chains._kernel import MOST_DENSE, Kernel, layered_graph
from montecert.chains._modes import Search, search
from montecert.chains._readout import Readout
from montecert.chains._refold import fold, refold
from montecert.chains._start import ascend, gather, scatter
from montecert.chains._warm_up import WarmUp
from montecert.chains._workers import Workers
from montecert.densities import Density, Graph, check_indices
from montecert.errors import InputError


def prepare(
    density: Density, graph: Graph, workers: Workers, generator: np.random.Generator, *, given: bool, pointwise: bool
) -> tuple[Search, Readout]:
    """Compile, start, warm up and search. `graph` is the density under its own layers."""
    names, size = density.coordinates, len(density.start)
    kernel = Kernel(graph, density.layers, workers, dense=size <= MOST_DENSE)
    readout = Readout(density, density.layers, workers.pool, pointwise=pointwise)
    check_indices(density, [graph, readout.graph])
    starts = scatter(density, kernel, fold(kernel, readout, density.start[:, None]), generator, given=given)
    check_proper(kernel, starts, kernel.evaluate(kernel.identity, starts)[1], names)
    points = refold(kernel, readout, starts, np.ones((size, 1)))[0] if kernel.layers else starts
    points, values, metric = ascend(kernel, points, generator)
    first = WarmUp(kernel, gather(kernel, points, values), metric, names, readout)
    if kernel.layers:
        first.refold(first.metric.position(first.points))
    first.advance(4)
    check_proper(kernel, first.positions, first.gradients, names)
    first.advance(5)
    first.consider_dense()
    first.advance(7)
    if first.misfit > 0.1 and (found := find_layers(first.kernel, first.positions, first.metric.widths)):
        points = np.c_[first.metric.position(first.points), starts]
        points = readout.layers(points, first.kernel.factors)[0] if kernel.layers else points
        layers = *found, *density.layers
        kernel = Kernel(layered_graph(density, layers), layers, workers, dense=first.kernel.dense)
        readout = Readout(density, layers, workers.pool, pointwise=pointwise)
        points, starts = np.split(fold(kernel, readout, points), 2, axis=1)
        first.relayer(kernel, readout, points)
        first.advance(7)
    first.consider_dense()
    first.finish()
    if first.fault:
        raise InputError(first.fault)
    if first.misfit > 0.1:
        check_proper(first.kernel, first.positions, first.gradients, names)
    return search(first, starts, generator), readout
