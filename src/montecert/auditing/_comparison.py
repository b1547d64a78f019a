"""Compare draws with our own: each marginal, how the parameters vary together, and the share of each mode."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, rel_entr

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.chains import diagnose, indicator_sizes
from montecert.results import Posterior
from montecert.rounding import Floats, Integers

# The events compared are the tails beyond these quantiles, on each side and on both together.
_TAILS = np.array([0.005, 0.02, 0.06, 0.16, 0.33])
_LEVELS = np.r_[_TAILS, 0.5, 1 - _TAILS]
_ONE_SIGMA = 3
# A mode that is never visited counts as missed if this many effective draws were due there.
_DUE = 10
_MIXTURES = 15


@dataclass(frozen=True)
class Sample:
    """Draws shaped (scalars, chains, draws), and how many independent ones each scalar's are worth."""

    values: Floats
    sizes: Floats

    @classmethod
    def of(cls, values: Floats, sizes: Floats | float) -> Sample:
        """No scalar's draws are worth more than their number."""
        return cls(values, np.fmin(sizes, np.full(len(values), values[0].size)))


@dataclass(frozen=True)
class Marginal:
    """One scalar against ours: the gap of medians in standard deviations, the ratio of spreads, and a test."""

    shift: float
    spread: float
    # The largest gap between the two distribution functions.
    distance: float
    p_value: float


@dataclass(frozen=True)
class Visit:
    """A mode of the posterior: its means, its share of our own draws, and its share of the audited ones."""

    means: dict[str, float]
    weight: float
    share: float
    p_value: float


def _p_values(shares: Floats, size: float, others: Floats, other_size: float) -> Floats:
    """The likelihood-ratio test that each event is equally likely in two samples."""
    pooled = np.clip((size * shares + other_size * others) / (size + other_size), 1e-300, 1 - 1e-16)
    first, second = (rel_entr(one, pooled) + rel_entr(1 - one, 1 - pooled) for one in (shares, others))
    return np.asarray(chdtrc(1, 2 * np.maximum(size * first + other_size * second, 0)))


def _below(ordered: Floats, points: Floats) -> Floats:
    return np.asarray(np.searchsorted(ordered, points, side="right") / len(ordered))


def _marginal(theirs: Floats, size: float, ours: Floats, our_size: float) -> Marginal:
    """Both samples are sorted."""
    both, places = np.r_[theirs, ours], []
    for ordered in (theirs, ours):
        places.append(ordered[(_LEVELS * len(ordered)).astype(np.intp)])
    shares = []
    for ordered in (theirs, ours):
        below = _below(ordered, places[1])
        shares.append(np.r_[below, np.maximum(below[-len(_TAILS) :] - below[: len(_TAILS)], 0)])
    widths = [(one[len(_TAILS) + 1 + _ONE_SIGMA] - one[_ONE_SIGMA]) / 2 for one in places]
    return Marginal(
        float((places[0] - places[1])[len(_TAILS)] / widths[1]),
        float(widths[0] / widths[1]),
        float(np.abs(_below(theirs, both) - _below(ours, both)).max()),
        min(1.0, len(shares[0]) * float(_p_values(shares[0], size, shares[1], our_size).min())),
    )


def _spreads(values: Floats) -> Floats:
    """Each scalar's standard deviation, or infinity if only rounding moves it."""
    spreads = values.std(axis=(1, 2))
    return np.where(spreads > 1e-13 * np.abs(values.mean(axis=(1, 2))), spreads, np.inf)


def marginals(theirs: Sample, ours: Sample, names: Sequence[str]) -> dict[str, Marginal]:
    """Each scalar that the model leaves free, unlike the zeros of a Cholesky factor."""
    return {
        name: _marginal(
            np.sort(theirs.values[at], axis=None), theirs.sizes[at], np.sort(own, axis=None), ours.sizes[at]
        )
        for at, (name, own) in enumerate(zip(names, ours.values, strict=True))
        if np.ptp(own) > 1e-13 * np.abs(own).max()
    }


def joint_p_value(theirs: Floats, their_heights: Floats, ours: Floats, our_heights: Floats) -> float:
    """A test of how the parameters vary together, by the marginals of their log density and of fixed mixtures."""
    weights = np.random.default_rng(0).normal(size=(_MIXTURES, len(ours))) / _spreads(ours)
    samples = []
    for values, heights in ((theirs, their_heights), (ours, our_heights)):
        # A draw that was rounded onto a constraint has no log density.
        heights = np.where(np.isfinite(heights), heights, heights[np.isfinite(heights)].min())
        views = np.r_[heights.reshape(1, *values.shape[1:]), np.tensordot(weights, values, 1)]
        samples.append(Sample.of(views, diagnose(views).ess))
    found = marginals(samples[0], samples[1], [str(at) for at in range(1 + _MIXTURES)])
    return min([1.0, *(len(found) * one.p_value for one in found.values())])


def distance_certificates(
    found: dict[str, Marginal], sizes: dict[str, float], reference: Posterior, miss: float
) -> Iterator[Certificate]:
    """Only our own draws are random here, so the audited ones may depend on one another in any way."""
    hypotheses = (
        *reference.quantile(next(iter(found)), 0.5).hypotheses,
        Hypothesis("our draws were made from a seed of their own, after the audited ones", Status.CHECKED),
    )
    for name, marginal in found.items():
        radius = math.sqrt(math.log(2 * len(found) / miss) / (2 * sizes[name])) + 1e-12
        yield Certificate(
            f"kolmogorov_distance[{name}]",
            max(marginal.distance - radius, 0.0),
            min(marginal.distance + radius, 1.0),
            reference.confidence,
            "the Dvoretzky-Kiefer-Wolfowitz band around our own draws, against the audited draws as they stand",
            hypotheses,
        )


def visits(theirs: Sample, ours: Sample, names: Sequence[str], reference: Posterior) -> tuple[Visit, ...]:
    """Each mode that our search found, if there are several. A draw belongs to the one whose mean is nearest."""
    if not reference.modes:
        return ()
    spreads, middle = _spreads(ours.values), ours.values.mean(axis=(1, 2))
    centres = (np.array([[mode.means[name] for name in names] for mode in reference.modes]) - middle) / spreads

    def labels(values: Floats) -> Integers:
        scaled = (np.moveaxis(values, 0, -1) - middle) / spreads
        return np.asarray(np.argmax(scaled @ centres.T - np.vecdot(centres, centres) / 2, axis=-1))

    size, found = float(theirs.sizes.min()), []
    their_labels, our_labels = labels(theirs.values), labels(ours.values)
    for label, mode in enumerate(reference.modes):
        share, weight = np.mean(their_labels == label), np.mean(our_labels == label)
        our_size = min(float(indicator_sizes(our_labels[None] == label)[0]), our_labels.size)
        p_value = float(_p_values(share, size, weight, our_size)) if reference.reliable else 1.0
        if not share and weight * size > _DUE:
            p_value = min(p_value, math.exp(-weight * size))
        found.append(Visit({name: mode.means[name] for name in names}, float(weight), float(share), p_value))
    return tuple(found)
