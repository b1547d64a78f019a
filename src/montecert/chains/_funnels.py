"""Find the layers of a density that declares none, from its gradients alone.

A log scale h shows itself by a Hessian of the form L + exp(r h) P. Differences between three values of h give r and
P, and eliminating P's coordinates, the least connected first, gives each a prior location that is linear in the rest.
"""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.chains._kernel import Kernel
from montecert.densities import Layer
from montecert.rounding import Floats

_MOST_PARENTS, _MOST_ROUNDS = 24, 12
# Gradients that the search may spend, and the most coordinates under one scale.
_MOST_GRADIENTS, _MOST_MEMBERS = 40_000, 3000

Linear = dict[int, float]


@dataclass
class _Prior:
    """A location and a log scale, each a constant plus a linear form in the position's distance from the base."""

    location: float
    parents: Linear
    log_scale: float
    scales: Linear = field(default_factory=dict)


def suspects(kernel: Kernel, positions: Floats, widths: Floats) -> dict[int, float]:
    """The coordinates on which the others' curvature depends most, each with the direction in which it rises."""
    base = positions[:, -kernel.workers.chains :]
    nudge = 0.3 * widths * np.random.default_rng(0).choice([-1, 1], base.shape)
    middle, up, down = np.split(kernel.evaluate(kernel.identity, np.c_[base, base + nudge, base - nudge])[1], 3, axis=1)
    # This second difference of the gradient is the gradient of the total curvature.
    rises = -np.median(np.nan_to_num(up + down - 2 * middle), axis=1) / 0.3**2
    scores = np.abs(rises) * positions.std(axis=1)
    return {int(at): float(np.sign(rises[at])) for at in np.argsort(-scores)[:64] if scores[at] > 0.5}


def _rates(kernel: Kernel, base: Floats, widths: Floats, scale: int, sign: float) -> tuple[float, Floats]:
    """The rate r, and the coordinates whose gradients grow at just that rate."""
    points = np.repeat(base, 4, axis=1)
    points[scale] += sign * np.arange(4)
    nudge = widths * np.random.default_rng(0).uniform(0.05, 0.1, base.shape)
    nudge[scale] = 0
    plain, nudged = np.split(kernel.evaluate(kernel.identity, np.c_[points, points + nudge])[1], 2, axis=1)
    changes = np.diff(nudged - plain, axis=1)
    rates = np.log(changes[:, 1:] / changes[:, :-1])
    steady = (np.abs(rates[:, 0] - rates[:, 1]) < 1e-4) & (rates[:, 0] > 0.05)
    steady &= np.abs(changes[:, 0]) > 1e-7 * np.abs(nudged - plain)[:, 0]
    steady[scale] = False
    rate = float(np.median(rates[steady, 1])) if steady.any() else 0.0
    return rate, np.flatnonzero(steady & (np.abs(rates[:, 1] - rate) < 1e-4))  # type: ignore[return-value]


def _neck(
    kernel: Kernel, base: Floats, widths: Floats, scale: int, sign: float, rate: float, members: Floats
) -> tuple[Floats, Floats]:
    """The part of the precision and of the gradient, at the base, that the scale multiplies."""
    count = len(members)
    points = np.repeat(base, count + 1, axis=1)
    points[members, np.arange(count)] += 0.1 * widths[members, 0]
    shallow = kernel.evaluate(kernel.identity, points)[1][members]
    points[scale] += 2 * sign
    gradients = (kernel.evaluate(kernel.identity, points)[1][members] - shallow) / np.expm1(2 * rate)
    precision = (gradients[:, -1:] - gradients[:, :-1]) / (0.1 * widths[members, 0])
    return (precision + precision.T) / 2, gradients[:, -1]


def _eliminate(precision: Floats, gradient: Floats, members: Floats) -> dict[int, _Prior]:
    """Write a normal density, which may be flat in some directions, as a product of conditional ones."""
    priors: dict[int, _Prior] = {}
    sizes = np.abs(np.diag(precision))
    for _ in range(_MOST_ROUNDS):
        if not (live := np.diag(precision) > 1e-6 * sizes).any():
            break
        precision, gradient, members, sizes = precision[np.ix_(live, live)], gradient[live], members[live], sizes[live]
        diagonal = np.diag(precision)
        linked = np.abs(precision) > 1e-6 * np.sqrt(np.outer(diagonal, diagonal))
        degrees, free, chosen = linked.sum(axis=1), np.ones(len(members), bool), []
        for at in np.argsort(degrees, kind="stable"):
            if free[at] and degrees[at] <= _MOST_PARENTS + 1:
                chosen.append(at)
                free &= ~linked[at]
                parents = {
                    int(members[one]): -precision[at, one] / diagonal[at]
                    for one in np.flatnonzero(linked[at])
                    if one != at
                }
                priors[int(members[at])] = _Prior(gradient[at] / diagonal[at], parents, -np.log(diagonal[at]) / 2)
        if not chosen:
            break
        weights = precision[:, chosen] / diagonal[chosen]
        precision, gradient = precision - weights @ precision[chosen], gradient - weights @ gradient[chosen]
    return priors


def _layer(indices: list[int], priors: list[_Prior], base: Floats) -> Layer:
    def form(constants: Floats, forms: list[Linear]) -> tuple[Floats, ...]:
        shape = len(forms), max(map(len, forms))
        reads, weights = np.zeros(shape, np.intp), np.zeros(shape)
        for row, linear in enumerate(forms):
            # Padding repeats a coordinate that the layer may read.
            reads[row] = next(iter(priors[row].scales))
            reads[row, : len(linear)], weights[row, : len(linear)] = list(linear), list(linear.values())
        return constants, reads, base[reads], weights  # type: ignore[return-value]

    location = form(base[indices] + [one.location for one in priors], [one.parents for one in priors])
    log_scale = form(np.array([one.log_scale for one in priors]), [one.scales for one in priors])

    def prior(position: Array) -> tuple[Array, Array]:
        middle, logarithm = (
            constants + ((position[reads] - origins) * weights).sum(axis=1)
            for constants, reads, origins, weights in (location, log_scale)
        )
        return middle, jnp.exp(logarithm)

    return Layer(np.array(indices), prior)


def find_layers(kernel: Kernel, positions: Floats, widths: Floats) -> tuple[Layer, ...]:
    """The layers whose scales vary enough, among these warm-up positions, to slow the chains or hide a neck."""
    base, priors = positions[:, -1:], dict[int, _Prior]()
    allowed = sum(kernel.workers.gradients) + _MOST_GRADIENTS
    for scale, sign in suspects(kernel, positions, widths).items():
        rate, members = _rates(kernel, base, widths, scale, sign)
        variation = rate / 2 * positions[scale].std()
        if not 0 < len(members) <= _MOST_MEMBERS or sum(kernel.workers.gradients) > allowed:
            continue
        if variation < 0.3 and variation * np.sqrt(2 * len(members)) < 2:
            continue
        precision, gradient = _neck(kernel, base, widths, scale, sign, rate, members)
        if np.isfinite(precision).all():
            for at, prior in _eliminate(precision, gradient, members).items():
                priors.setdefault(at, prior).scales[scale] = -sign * rate / 2
    order = TopologicalSorter({at: (one.parents | one.scales).keys() & priors.keys() for at, one in priors.items()})
    try:
        order.prepare()
    except CycleError:
        return ()
    layers = []
    while ready := sorted(order.get_ready()):
        layers.append(_layer(ready, [priors[at] for at in ready], base[:, 0]))
        order.done(*ready)
    return tuple(layers[: 2 * _MOST_ROUNDS])
