"""Search far and wide for other modes, and warm up in each that may matter."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from montecert.chains._climb import Climb, usable
from montecert.chains._kernel import Kernel
from montecert.chains._metric import isotropic
from montecert.chains._start import drawn_in
from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats, Mask

MOST_MODES = 24
_CALLS = 60
# A mode with less than this share of the mass is left out.
NEGLIGIBLE = 1e-5
_BETWEEN = np.array([0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97])


@dataclass(frozen=True)
class Search:
    """The modes that carry mass, heaviest first, and the number of others."""

    modes: list[WarmUp]
    negligible: int
    # False if modes are so many that some are likely to be unseen.
    complete: bool


def _valleys(kernel: Kernel, peak: Floats, points: Floats) -> Floats:
    """How far the density dips, on the way from `peak` to each point, below the lower of the two ends."""
    shares = np.r_[0, _BETWEEN, 1][:, None, None]
    path = np.concatenate(list(peak + shares * (points - peak)), axis=1)
    values = np.nan_to_num(kernel.evaluate(kernel.identity, path)[0], nan=-1e300, neginf=-1e300).reshape(
        len(shares), -1
    )
    return np.asarray(np.minimum(values[0], values[-1]) - values.min(axis=0))


def _among(mode: WarmUp, points: Floats) -> Mask:
    """Whether each point lies within the range of the mode's draws."""
    return np.asarray(np.abs(mode.metric.whiten(points)).max(axis=0) < 3 * mode.spread)


def _same(one: WarmUp, other: WarmUp) -> bool:
    """Whether two sets of chains lie in one mode."""
    here, there = (mode.positions.mean(axis=1, keepdims=True) for mode in (one, other))
    # A spike and a slab can share their centre.
    if max(one.misfit, other.misfit) < 0.5 and abs(one.metric.log_volume - other.metric.log_volume) > len(here):
        return False
    return bool((_among(one, there) & _among(other, here))[0] or _valleys(one.kernel, here, there)[0] < 0.5)


def _slab(first: WarmUp, generator: np.random.Generator) -> list[WarmUp]:
    """A wide component around the first mode, which has no peak of its own for an ascent to find."""
    kernel, metric, size = first.kernel, first.metric, first.kernel.dimension
    noise, radii = generator.standard_normal((size, 3)), 2.0 ** np.arange(16)
    noise = np.c_[noise, -noise] * np.sqrt(size) / np.tile(np.linalg.norm(noise, axis=0), 2)
    heights = kernel.evaluate(metric, np.hstack([radius * noise for radius in radii]))[0].reshape(len(radii), -1)
    # The log mass at each radius, which only falls in the tails of a single component.
    masses = np.nan_to_num(heights, nan=-1e300, neginf=-1e300).min(axis=1) + size * np.log(radii)
    rising = masses - np.minimum.accumulate(masses) > 2
    if not (rising & (masses > masses[0] + np.log(NEGLIGIBLE))).any():
        return []
    metric = metric.stretched(np.full((size, 1), radii[rising][np.argmax(masses[rising])]))
    positions = metric.position(generator.standard_normal((size, kernel.workers.chains)))
    if not (valid := np.flatnonzero(usable(*kernel.evaluate(kernel.identity, positions)))).size:
        return []
    slab = WarmUp(kernel, positions[:, np.resize(valid, kernel.workers.chains)], metric, first.names, None)
    slab.finish()
    return [slab] if slab.metric.log_volume > first.metric.log_volume + size / 2 else []


def _climb_from_afar(first: WarmUp, starts: Floats, generator: np.random.Generator) -> Climb:
    """Ascents in the first mode's whitened coordinates, from the first starts and from 3 to 1,000 units away."""
    kernel, metric = first.kernel, first.metric
    size, count = starts.shape
    noise = generator.standard_normal((size, count // 2))
    # Units are the model's own for one half of the starts, and the mode's widths for the other.
    far = np.where(np.arange(count // 2) % 2, metric.position(noise) - metric.centre, noise)
    far *= np.geomspace(3, 1000, count // 2)
    # Random directions seldom move all coordinates one way, as a shift of the whole model does.
    far = np.c_[far, np.outer(np.ones(size), np.geomspace(2, 100, 8))]
    offsets = metric.whiten(np.c_[starts, metric.centre + far, metric.centre - far])
    oracle = partial(kernel.evaluate, metric)
    points, values, gradients = drawn_in(oracle, np.zeros((size, 1)), offsets, 1e14 + abs(first.log_density.min()))
    valid = usable(values, gradients)
    points = points[:, valid]
    climb = Climb(oracle, points, values[valid], gradients[:, valid], 1 + np.abs(points).max(axis=0, initial=0) / 30)
    for _ in range(_CALLS):
        if not climb.step():
            break
    return climb


def search(first: WarmUp, starts: Floats, generator: np.random.Generator) -> Search:
    """Every mode that the ascents lead to. `first` has finished its warm-up."""
    kernel, names = first.kernel, first.names
    size = kernel.dimension
    climb = _climb_from_afar(first, starts, generator)
    ends, heights = first.metric.position(climb.points), climb.values
    # A normal mode's mass, in the first one's units. The curvature is rough, so the margin grows with the dimension.
    masses = heights + size / 2 * np.log(np.clip(climb.variances, 1e-30, 1e30)) * climb.converged
    level = first.log_density.mean() + size / 2
    plausible = np.maximum(masses + np.where(climb.converged, size / 2, 0), heights) > level + np.log(NEGLIGIBLE) - 3
    # A typical draw lies far below the peak in many dimensions, and would hide a valley.
    homes = np.c_[first.metric.centre, first.positions[:, [np.argmax(first.log_density)]]]
    home = homes[:, [np.nanargmax(kernel.evaluate(kernel.identity, homes)[0])]]
    waiting = np.flatnonzero(plausible | climb.converged)
    waiting = waiting[np.argsort(-heights[waiting], kind="stable")]
    valleys = np.zeros(len(heights))
    if len(waiting):
        # Near the centre of a normal mode there is nothing to look for.
        doubtful = waiting[(first.misfit > 0.1) | ~_among(first, ends[:, waiting])]
        if len(doubtful):
            valleys[doubtful] = _valleys(kernel, home, ends[:, doubtful])
        inside = _among(first, ends[:, waiting])
        spikes = (climb.variances < 0.04) & (heights > level + 3) & (masses > level - 5) & (first.misfit < 0.5)
        waiting = waiting[np.where(inside, (climb.converged & ((valleys > 4) | spikes))[waiting], valleys[waiting] > 1)]
    modes, negligible, lone, false_leads = [first], 0, 0, 0
    while len(waiting) and len(modes) <= MOST_MODES and false_leads < 2:
        lead, peak = waiting[0], ends[:, waiting[:1]]
        apart = _valleys(kernel, peak, ends[:, waiting]) > 1
        waiting, finders = waiting[apart], int((~apart).sum())
        if not plausible[lead]:
            negligible += bool(np.abs(climb.gradients[:, lead]).max() < 0.1 and heights[lead] > level - 300)
            continue
        scale = float(first.metric.widths.min() * min(1.0, np.sqrt(climb.variances[lead])))
        metric = isotropic(peak, scale, dense=kernel.dense)
        mode = WarmUp(kernel, np.repeat(peak, kernel.workers.chains, axis=1), metric, names, None)
        straddled = len(modes) == 1 and bool(_among(first, peak)[0]) and valleys[lead] > 4
        for until in (4, 6, 8):
            mode.advance(until)
            if known := not straddled and any(_same(one, mode) for one in modes):
                break
        if known:
            false_leads += 1
        elif not mode.rising and mode.log_mass < max(one.log_mass for one in modes) + np.log(NEGLIGIBLE) - 3:
            negligible += 1
        else:
            mode.finish()
            if straddled:
                # The first chains lay in several modes, so their metric suits none.
                modes = [WarmUp(kernel, np.repeat(home, kernel.workers.chains, axis=1), metric, names, None)]
                modes[0].finish()
                if _same(modes[0], mode):
                    modes, false_leads = [first], false_leads + 1
                    continue
            elif any(_same(one, mode) for one in modes):
                false_leads += 1
                continue
            modes.append(mode)
            lone += finders == 1
    if modes == [first]:
        modes += _slab(first, generator)
    modes.sort(key=lambda one: -one.log_mass)
    heavy = [modes[0], *(one for one in modes[1:] if one.log_mass > modes[0].log_mass + np.log(NEGLIGIBLE))]
    complete = len(modes) <= MOST_MODES and (lone < 3 or len(heavy) < 4)
    return Search(heavy, negligible + len(modes) - len(heavy), complete)
