"""Search far and wide for other modes, and warm up in each that may matter."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from montecert.chains._climb import Climb, is_rounding, usable
from montecert.chains._kernel import Kernel
from montecert.chains._metric import isotropic
from montecert.chains._probes import blended_starts, far_starts, ledges
from montecert.chains._start import drawn_in
from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats, Mask

MOST_MODES = 24
_CALLS, _MOST_ROUNDS = 60, 5
# A mode with less than this share of the mass is left out.
NEGLIGIBLE = 1e-5
_BETWEEN = np.array([0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97])


@dataclass(frozen=True)
class Search:
    """The modes that carry mass, heaviest first, and whether there were others."""

    modes: list[WarmUp]
    minor: bool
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


def _climb(first: WarmUp, starts: Floats) -> Climb:
    """Ascents in the first mode's whitened coordinates."""
    oracle, depth = partial(first.kernel.evaluate, first.metric), 1e14 + abs(first.log_density.min())
    points, values, gradients = drawn_in(oracle, np.zeros((len(starts), 1)), first.metric.whiten(starts), depth)
    valid = usable(values, gradients)
    points = points[:, valid]
    climb = Climb(oracle, points, values[valid], gradients[:, valid], 1 + np.abs(points).max(axis=0, initial=0) / 30)
    for _ in range(_CALLS):
        if not climb.step():
            break
    climb.values = np.where(is_rounding(oracle, climb.points, climb.values, climb.gradients), -np.inf, climb.values)
    return climb


class _Explorer:
    """The modes found so far."""

    def __init__(self, first: WarmUp) -> None:
        self.first, self.modes, self.minor, self._kernel = first, [first], False, first.kernel

    def _peak(self, mode: WarmUp) -> Floats:
        # A typical draw lies far below the peak in many dimensions, and would hide a valley.
        places = np.c_[mode.metric.centre, mode.positions[:, [np.argmax(mode.log_density)]]]
        return np.asarray(places[:, [np.nanargmax(self._kernel.evaluate(self._kernel.identity, places)[0])]])

    def _settle(self, peak: Floats, scale: float) -> WarmUp:
        metric = isotropic(peak, scale, dense=self._kernel.dense)
        return WarmUp(
            self._kernel, np.repeat(peak, self._kernel.workers.chains, axis=1), metric, self.first.names, None
        )

    def _is_known(self, mode: WarmUp) -> bool:
        return any(_same(one, mode) for one in self.modes)

    def _follow(self, peak: Floats, scale: float) -> bool:
        """Warm up at a peak, and keep the mode if it has mass. False if it turns out to be a known one."""
        mode = self._settle(peak, scale)
        for until in (4, 6, 8):
            mode.advance(until)
            if self._is_known(mode):
                return False
        if not mode.rising and mode.log_mass < max(one.log_mass for one in self.modes) + np.log(NEGLIGIBLE) - 3:
            self.minor = True
            return True
        mode.finish()
        if new := not self._is_known(mode):
            self.modes.append(mode)
        return new

    def _split_first(self, peak: Floats, scale: float) -> bool:
        """The first chains may lie in several modes, so that their metric suits none. Try one at each of two peaks."""
        parts = [self._settle(place, scale) for place in (self._peak(self.first), peak)]
        for part in parts:
            part.finish()
        if apart := not _same(*parts):
            self.modes = parts
        return apart

    def explore(self, starts: Floats) -> None:
        """Climb from the starts, and follow up each end that lies apart from every known mode."""
        first, size, climb = self.first, self._kernel.dimension, _climb(self.first, starts)
        ends, heights, converged = first.metric.position(climb.points), climb.values, climb.converged
        # A normal mode's mass, in the first one's units. The curvature is rough, so the margin grows with the size.
        masses = heights + size / 2 * np.log(np.clip(climb.variances, 1e-30, 1e30)) * converged
        level = first.log_density.mean() + size / 2
        plausible = np.maximum(masses + size / 2 * converged, heights) > level + np.log(NEGLIGIBLE) - 3
        spikes = (climb.variances < 0.04) & (heights > level + 3) & (masses > level - 5) & (first.misfit < 0.5)
        waiting = np.flatnonzero(plausible | (converged & (heights > level - 300)))
        waiting, enclosed = waiting[np.argsort(-heights[waiting], kind="stable")], np.zeros(len(heights), bool)
        if self.modes != [first]:
            waiting = waiting[~np.any([_among(mode, ends[:, waiting]) for mode in self.modes], axis=0)]
        for mode in self.modes:
            inside, valleys = _among(mode, ends[:, waiting]), np.zeros(len(waiting))
            # Near the centre of a normal mode there is nothing to look for.
            if (doubtful := ~inside | (mode.misfit > 0.1)).any():
                valleys[doubtful] = _valleys(self._kernel, self._peak(mode), ends[:, waiting[doubtful]])
            enclosed[waiting] = inside & (valleys > 4)
            waiting = waiting[np.where(inside, (converged & (enclosed | spikes))[waiting], valleys > 1)]
        false_leads = 0
        while len(waiting) and len(self.modes) <= MOST_MODES and false_leads <= len(self.modes):
            lead, peak = waiting[0], ends[:, waiting[:1]]
            waiting = waiting[_valleys(self._kernel, peak, ends[:, waiting]) > 1]
            scale = float(first.metric.widths.min() * min(1.0, np.sqrt(climb.variances[lead])))
            if not plausible[lead]:
                self.minor |= bool(np.abs(climb.gradients[:, lead]).max() < 0.05)
            elif enclosed[lead] and first in self.modes and len(self.modes) == 1:
                false_leads += not self._split_first(peak, scale)
            else:
                false_leads += not self._follow(peak, scale)

    def scan(self) -> None:
        """Follow up what no gradient leads to, such as the far side of a jump in the density."""
        for ledge, width in ledges(self.first, self._peak(self.first), np.log(NEGLIGIBLE)):
            apart = (_valleys(self._kernel, self._peak(mode), ledge)[0] > 1 for mode in self.modes)
            if len(self.modes) > MOST_MODES or (all(apart) and not self._follow(ledge, width)):
                break

    @property
    def heavy(self) -> list[WarmUp]:
        """The modes that carry mass, heaviest first."""
        best, *others = sorted(self.modes, key=lambda one: -one.log_mass)
        return [best, *(one for one in others if one.log_mass > best.log_mass + np.log(NEGLIGIBLE))]


def search(first: WarmUp, starts: Floats, generator: np.random.Generator) -> Search:
    """Every mode that ascents lead to, from the first `starts` and from afar. `first` has finished its warm-up."""
    explorer, complete = _Explorer(first), True
    explorer.explore(np.c_[starts, far_starts(first, starts.shape[1], generator)])
    explorer.scan()
    if explorer.modes == [first]:
        explorer.modes += _slab(first, generator)
    # Where there are several modes there are often more, so the search goes on until a round adds none.
    for _ in range(_MOST_ROUNDS if len(explorer.heavy) > 1 else 0):
        known = explorer.heavy
        explorer.explore(np.c_[blended_starts(known, generator), far_starts(first, 32, generator)])
        complete = explorer.heavy == known and len(explorer.modes) <= MOST_MODES
        if complete or len(explorer.modes) > MOST_MODES:
            break
    return Search(explorer.heavy, explorer.minor or len(explorer.heavy) < len(explorer.modes), complete)
