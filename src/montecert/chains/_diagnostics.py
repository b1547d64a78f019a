"""Judge a set of chains, one scalar at a time."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from montecert.chains._mixing import Mixing, binary_units, halves, row_products
from montecert.chains._ranks import normal_scores
from montecert.errors import InputError
from montecert.rounding import UNIT, Floats, Integers, Mask

MOST_RHAT = 1.01
LEAST_ESS = 400
# What happens in fewer effective draws than this says little about its own variance.
FEW = 10
# A scalar whose range is at most this share of its size varies by rounding alone.
ROUNDING = 256 * UNIT
# A chain is stuck if it repeats one value for this share of its length, and for at least this many draws.
_STUCK_SHARE = 0.1
_STUCK_DRAWS = 40
# The numbers in one block of scalars: few enough to stay in cache, enough to hide Python's overhead.
_BLOCK = 2**17
_NAMED = 3


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Arrays with an entry for each scalar. The statistics are NaN where it is `structural` or not `finite`."""

    chains: int
    draws: int
    finite: Mask
    # The same in every draw up to rounding, as the diagonal of a correlation matrix is.
    structural: Mask
    # The most draws for which a stuck chain repeats one value, or 0.
    stuck: Integers
    rhat: Floats
    nested_rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    ess_squared: Floats
    ess_mean: Floats
    mcse_mean: Floats

    @property
    def ess(self) -> Floats:
        """The least of the bulk, tail and squared effective sample sizes."""
        return np.asarray(np.minimum(np.minimum(self.ess_bulk, self.ess_tail), self.ess_squared))

    def first(self, count: int) -> Diagnostics:
        """Those of the first scalars."""
        return replace(self, **{name: value[:count] for name, value in vars(self).items() if np.ndim(value)})

    def _checks(self) -> Iterator[tuple[str, Floats, Floats, str]]:
        """Each complaint, how many times too short each scalar's run is, the figures to quote and their format."""

        def judged(factors: Floats) -> Floats:
            # A statistic that could not be computed never passes.
            return np.where(self.finite & ~self.structural, np.where(np.isnan(factors), np.inf, factors), 0)

        yield "Some draws are NaN or infinite", np.where(self.finite, 0, np.inf), self.rhat, ""
        stays = self.stuck.astype(np.float64)
        form = f" (one value for {{:,.0f}} of {self.draws:,} draws)"
        yield "A chain is stuck", stays / (_STUCK_SHARE * self.draws), stays, form
        for name, rhat in (("R-hat", self.rhat), ("Nested R-hat", self.nested_rhat)):
            # The excess of a squared R-hat over 1 falls as the inverse of the length.
            factors = judged((rhat**2 - 1) / (MOST_RHAT**2 - 1))
            yield f"{name} is above {MOST_RHAT}", factors, np.ceil(1000 * rhat) / 1000, " ({:.3f})"
        ess = self.ess
        yield f"The effective sample size is below {LEAST_ESS}", judged(LEAST_ESS / ess), np.floor(ess), " ({:.0f})"

    @property
    def shortfall(self) -> float:
        """Roughly how many times longer the run must be to pass: at most 1 if it does, infinite if it never will."""
        if self.structural.all():
            return math.inf
        return max(float(factors.max()) for _, factors, _, _ in self._checks())

    def failures(self, names: Sequence[str]) -> list[str]:
        """A sentence for each check that fails, naming its worst scalars."""
        if self.structural.all():
            return ["No chain moved: every value is the same in all draws."]
        sentences = []
        for complaint, factors, figures, form in self._checks():
            if count := int((factors > 1).sum()):
                worst = np.argsort(-factors, kind="stable")[: min(count, _NAMED)].tolist()
                more = f" and {count - _NAMED:,} more" if count > _NAMED else ""
                listed = ", ".join(names[at] + form.format(figures[at]) for at in worst)
                sentences.append(f"{complaint} for {listed}{more}.")
        return sentences


def _longest_stay(chains: Floats) -> int:
    """The longest run of one value, unless moves lead to that value again and again, as they do to an atom."""
    moved = np.ones(chains.shape, np.bool_)
    moved[:, 1:] = chains[:, 1:] != chains[:, :-1]
    starts = np.flatnonzero(moved)
    values, lengths = chains.ravel()[starts], np.diff(starts, append=chains.size)
    entered, entries = np.unique(values[starts % chains.shape[1] > 0], return_counts=True)
    # A scalar with few distinct values is discrete, and R-hat alone judges it.
    if len(entered) < chains.size / 20:
        return 0
    return int(lengths[~np.isin(values, entered[entries > 1])].max(initial=0))


def _stuck(values: Floats, ordered: Floats) -> Integers:
    draws = values.shape[2]
    least = min(draws, max(_STUCK_DRAWS, math.floor(_STUCK_SHARE * draws) + 1))
    stays = np.zeros(len(values), np.intp)
    # Any `least` equal values in a sorted row cover two neighbours of this thinned one.
    thinned = ordered[:, :: least // 2]
    for at in np.flatnonzero((thinned[:, 1:] == thinned[:, :-1]).any(axis=1)):
        stays[at] = _longest_stay(values[at])
    return np.where(stays >= least, stays, 0)


def _measure(values: Floats, units: Floats) -> dict[str, Floats | Integers]:
    """The statistics of finite scalars that vary, given in `units` that keep their squares in range."""
    rows, flat = len(values), values.reshape(len(values), -1)
    split = halves(values)
    size = split[0].size
    offsets = size * np.arange(rows)[:, None]
    order = split.reshape(rows, size).argsort(axis=1)
    order += offsets
    ordered = split.take(order)
    bulk, folded = np.empty_like(split), np.empty_like(split)
    bulk.ravel()[order] = normal_scores(ordered)

    # Distances from the median fall and then rise, so a stable sort only has to merge two runs.
    distances = np.abs(ordered - (ordered[:, size // 2 - 1, None] + ordered[:, size // 2, None]) / 2)
    merged = distances.argsort(axis=1, kind="stable")
    merged += offsets
    folded.ravel()[order.take(merged)] = normal_scores(distances.take(merged))
    ranks, spreads = Mixing(bulk), Mixing(folded)

    if size < flat.shape[1]:
        ordered = np.sort(flat, axis=1)
    series, last = np.empty((4, *split.shape)), ordered.shape[1] - 1
    np.less_equal(split, ordered[:, last // 20, None, None], out=series[0])
    np.less_equal(split, ordered[:, 19 * last // 20, None, None], out=series[1])
    means = flat.mean(axis=1)
    np.square(np.subtract(split, means[:, None, None], out=series[2]), out=series[3])
    lower, upper, mean, squared = Mixing(series.reshape(-1, *split.shape[1:])).effective_size().reshape(4, rows)
    deviations = flat - means[:, None]
    return {
        "stuck": _stuck(values, ordered),
        "rhat": np.fmax(ranks.rhat(), spreads.rhat()),
        "nested_rhat": np.fmax(ranks.nested_rhat(), spreads.nested_rhat()),
        "ess_bulk": ranks.effective_size(),
        "ess_tail": np.minimum(lower, upper),
        "ess_squared": squared,
        "ess_mean": mean,
        "mcse_mean": units * np.sqrt(row_products(deviations, deviations) / last / mean),
    }


def _diagnose_block(values: Floats) -> dict[str, np.ndarray]:
    statistics = ("rhat", "nested_rhat", "ess_bulk", "ess_tail", "ess_squared", "ess_mean", "mcse_mean")
    columns: dict[str, np.ndarray] = {name: np.full(len(values), np.nan) for name in statistics}
    with np.errstate(all="ignore"):
        low, high = values.min(axis=(1, 2)), values.max(axis=(1, 2))
        sizes = np.maximum(-low, high)
        finite = np.isfinite(sizes)
        structural = finite & (high - low <= ROUNDING * sizes)
        columns |= {"finite": finite, "structural": structural, "stuck": np.zeros(len(values), np.intp)}
        if (live := finite & ~structural).any():
            units, scaled = binary_units(sizes[live]), values[live]
            scaled /= units[:, None, None]
            for name, column in _measure(scaled, units).items():
                columns[name][live] = column
    return columns


def diagnose(values: Floats, executor: Executor | None = None) -> Diagnostics:
    """Diagnose draws shaped (scalars, chains, draws). Blocks of scalars go to `executor`, if there is one."""
    values = np.asarray(values, np.float64)
    if values.ndim != 3 or not values.size or values.shape[2] < 4:
        raise InputError(
            f"Diagnostics need values shaped (scalars, chains, draws), with at least 4 draws, not {values.shape}."
        )
    scalars, chains, draws = values.shape
    step = max(1, _BLOCK // (chains * draws))
    blocks = [values[start : start + step] for start in range(0, scalars, step)]
    parts = list(executor.map(_diagnose_block, blocks) if executor and blocks[1:] else map(_diagnose_block, blocks))
    return Diagnostics(chains, draws, **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
