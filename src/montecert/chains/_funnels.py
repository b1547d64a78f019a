"""Find the layers of a density that declares none, from its gradients alone.

A coordinate h that sets a scale s(h) shows itself by a Hessian of the form L + P / s(h)^2. Differences between
values of h give s and P, and eliminating P's coordinates, the least connected first, gives each a prior location
that is linear in the rest. The probes lie where the scale is wide, since any smooth prior looks normal there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.chains._kernel import Kernel
from montecert.densities import Layer
from montecert.rounding import Floats, Integers

_MOST_PARENTS, _MOST_ROUNDS, _MOST_SCALES = 24, 12, 200
# Suspects that may prove innocent before the search ends; each scale found allows a few more.
_PATIENCE = 30
# Gradients that the search may spend, and the most coordinates under one scale.
_MOST_GRADIENTS, _MOST_MEMBERS = 40_000, 3000

Linear = dict[int, float]
# The log of a scale, up to a power and a factor, as the usual transforms give it; and values at which to probe it.
_LINKS: dict[str, Callable[[Any, Any], Any]] = {
    "exp": lambda library, value: value,
    "softplus": lambda library, value: library.log(library.logaddexp(value, 0)),
    "logistic": lambda library, value: -library.logaddexp(-value, 0),
    "plain": lambda library, value: library.log(library.abs(value)),
}


@dataclass(frozen=True)
class _Scale:
    """The scale of `members` is proportional to exp(power link(position[coordinate])), as probes at `levels` show."""

    coordinate: int
    link: str
    power: float
    levels: Floats
    members: Integers

    def precision(self, value: Any) -> Any:
        return np.exp(-2 * self.power * _LINKS[self.link](np, value))


@dataclass
class _Prior:
    """A location and a log scale, each a constant plus a linear form in distances from the base."""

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
    return {int(at): float(np.sign(rises[at])) for at in np.argsort(-scores)[:_MOST_SCALES] if scores[at] > 0.1}


def _read_scale(kernel: Kernel, base: Floats, widths: Floats, coordinate: int, sign: float) -> _Scale | None:
    """How the coordinate sets a scale, if it does. The curvature rises in the direction `sign`."""
    here = base[coordinate, 0]
    nudge = widths * np.random.default_rng(0).uniform(0.5, 1, base.shape)
    nudge[coordinate] = 0
    trials = [("exp", here - sign * (distance + np.arange(4) / 2)) for distance in (0, 4, 9, 18)]
    trials += [("plain", here * 2.0 ** np.arange(4)), ("softplus", np.arange(4.0)), ("logistic", np.arange(4.0) - 2)]
    points = np.repeat(base, 4 * len(trials), axis=1)
    points[coordinate] = np.concatenate([levels for _, levels in trials])
    plain, nudged = np.split(kernel.evaluate(kernel.identity, np.c_[points, points + nudge])[1], 2, axis=1)
    # The best reading explains the most coordinates, and then the most closely.
    found: dict[tuple[int, float], _Scale] = {}
    for (link, levels), part in zip(
        trials, np.split(np.array([plain, nudged - plain]), len(trials), axis=2), strict=True
    ):
        # The gradient and its change must both grow as the precision does, or else the location moves with the scale.
        changes = np.diff(part, axis=2)
        ratios = changes[..., 1:] / changes[..., :-1]
        affected = (np.abs(changes[1, :, 2]) > 1e-11 * np.abs(part[1, :, 2])) & (np.arange(len(base)) != coordinate)
        if not affected.any():
            continue
        # A logistic variance has the precision 1 + exp(-value), which the "exp" reading explains as well.
        powers = [1.0] if link == "logistic" else [0.5, 1.0]
        if link == "exp":
            # Any power will do, but a model's is a round number.
            powers = [np.round(np.log(np.median(ratios[1, affected, 1])) * sign, 3)]
        for power in powers:
            steps = np.diff(np.exp(-2 * power * _LINKS[link](np, levels)))
            errors = np.abs(ratios * steps[:-1] / steps[1:] - 1).max(axis=(0, 2))
            members = np.flatnonzero(affected & (errors < 1e-3))
            if len(members) and abs(power) > 0.05 and (link != "exp" or power * sign < 0):
                found[len(members), -errors[members].max()] = _Scale(coordinate, link, float(power), levels, members)
    return found[max(found)] if found else None


def _neck(kernel: Kernel, base: Floats, widths: Floats, scale: _Scale) -> tuple[Floats, Floats, Integers]:
    """The part of the precision and of the gradient that the scale sets at the base, and whose part it is."""
    members, count = scale.members, len(scale.members)
    steps, points = widths[members, 0], np.repeat(base, 2 * count + 1, axis=1)
    points[np.r_[members, members], np.arange(2 * count)] += np.r_[steps, -steps]
    ends = []
    for level in scale.levels[[0, -1]]:
        points[scale.coordinate] = level
        ends.append(kernel.evaluate(kernel.identity, points)[1][members])
    share = scale.precision(base[scale.coordinate, 0]) / np.diff(scale.precision(scale.levels[[0, -1]]))[0]
    gradients = (ends[1] - ends[0]) * share
    up, down = np.split(gradients[:, -1:] - gradients[:, :-1], 2, axis=1)
    # A prior is quadratic in its member, and has its location within reach of it.
    diagonal = np.diag(up) / steps
    kept = np.abs(np.diag(up + down)) < 1e-3 * np.diag(up)
    kept &= np.abs(gradients[:, -1]) < 50 * np.sqrt(diagonal)
    # A precision matrix links no coordinate that it gives no curvature.
    precision = up / steps
    if (np.abs(precision[kept]) > 2 * np.sqrt(np.outer(diagonal[kept], np.abs(diagonal)))).any():
        kept[:] = False
    precision = precision[np.ix_(kept, kept)]
    return (precision + precision.T) / 2, gradients[kept, -1], members[kept]


def _eliminate(precision: Floats, gradient: Floats, members: Integers) -> dict[int, _Prior]:
    """Write a normal density, which may be flat in some directions, as a product of conditional ones."""
    priors: dict[int, _Prior] = {}
    sizes = np.abs(np.diag(precision))
    for _ in range(_MOST_ROUNDS):
        if not (live := np.diag(precision) > 1e-3 * sizes).any():
            break
        precision, gradient, members, sizes = precision[np.ix_(live, live)], gradient[live], members[live], sizes[live]
        diagonal = np.diag(precision)
        linked = np.abs(precision) > 1e-4 * np.sqrt(np.outer(diagonal, diagonal))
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


def _form(forms: list[Linear], filler: int) -> tuple[Integers, Floats]:
    """The coordinates that each linear form reads, and their weights, padded to one length."""
    shape = len(forms), max(1, *map(len, forms))
    reads, weights = np.full(shape, filler), np.zeros(shape)
    for row, linear in enumerate(forms):
        reads[row, : len(linear)], weights[row, : len(linear)] = list(linear), list(linear.values())
    return reads, weights


def _layer(indices: list[int], priors: list[_Prior], base: Floats, links: dict[int, str]) -> Layer:
    locations, log_scales = (
        base[indices] + [one.location for one in priors],
        np.array([one.log_scale for one in priors]),
    )
    used = sorted({coordinate for one in priors for coordinate in one.scales})
    parents, slopes = _form([one.parents for one in priors], used[0])
    # Scales are read one kind of link at a time.
    kinds = []
    for link in sorted({links[coordinate] for coordinate in used}):
        forms = [{at: power for at, power in one.scales.items() if links[at] == link} for one in priors]
        reads, powers = _form(forms, next(at for at in used if links[at] == link))
        log_scales -= (powers * _LINKS[link](np, base[reads])).sum(axis=1)
        kinds.append((_LINKS[link], reads, powers))

    def prior(position: Array) -> tuple[Array, Array]:
        changes = sum((powers * link(jnp, position[reads])).sum(axis=1) for link, reads, powers in kinds)
        return locations + (slopes * (position[parents] - base[parents])).sum(axis=1), jnp.exp(log_scales + changes)

    return Layer(np.array(indices), prior)


def find_layers(kernel: Kernel, positions: Floats, widths: Floats) -> tuple[Layer, ...]:
    """The layers whose scales vary enough, among these warm-up positions, to slow the chains or hide a neck.

    They read none of the kernel's own layers, and so can go before those.
    """
    base, priors, links = positions[:, -1:], dict[int, _Prior](), dict[int, str]()
    declared, pressing = set(kernel.members.tolist()), False
    allowed = sum(kernel.workers.gradients) + _MOST_GRADIENTS
    for tried, (coordinate, sign) in enumerate(suspects(kernel, positions, widths).items()):
        if sum(kernel.workers.gradients) > allowed or tried > _PATIENCE + 4 * len(links):
            break
        scale = _read_scale(kernel, base, widths, coordinate, sign)
        if scale is None or len(scale.members) > _MOST_MEMBERS:
            continue
        variation = np.log(scale.precision(positions[coordinate])).std() / 2
        # This is about 1 if the data fix every member, and grows as the scale drags more of them with it.
        drag = variation * np.sqrt(2 * len(scale.members))
        if variation < 0.3 and drag < 1:
            continue
        # A few members show cheaply whether this is a prior at all.
        if not len(
            _neck(kernel, base, widths, replace(scale, members=scale.members[:: 1 + len(scale.members) // 8]))[2]
        ):
            continue
        precision, gradient, members = _neck(kernel, base, widths, scale)
        if not np.isfinite(precision).all():
            continue
        links[coordinate] = scale.link
        for at, prior in _eliminate(precision, gradient, members).items():
            earlier = priors.get(at, prior)
            # Two scales multiply only if they belong to one prior.
            same = abs(earlier.log_scale - prior.log_scale) < 0.01 and np.isclose(
                earlier.location, prior.location, 0.01
            )
            if same and declared.isdisjoint([at, coordinate, *prior.parents]):
                priors.setdefault(at, prior).scales[coordinate] = scale.power
                pressing |= variation >= 0.3 or drag >= 2
    # Only a pressing scale is worth compiling again. Then the others come too, as short chains understate a neck.
    if not pressing:
        return ()
    order = TopologicalSorter({at: (one.parents | one.scales).keys() & priors.keys() for at, one in priors.items()})
    try:
        order.prepare()
    except CycleError:
        return ()
    layers = []
    while ready := sorted(order.get_ready()):
        layers.append(_layer(ready, [priors[at] for at in ready], base[:, 0], links))
        order.done(*ready)
    return tuple(layers[: 2 * _MOST_ROUNDS])
