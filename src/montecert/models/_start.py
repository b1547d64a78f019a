"""Where a formula model's posterior roughly lies and how it is shaped, which sets the position's origin and units."""

import math
from dataclasses import dataclass, replace

import numpy as np

from montecert.errors import InputError, NoExactRouteError
from montecert.models._exact_fit import RESIDUAL_ROUNDING
from montecert.models._parts import Parts
from montecert.models._prior_choice import root_mean_square
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge
from montecert.models._shapes import Square
from montecert.rounding import UNIT, Floats, triangular_factor

_FIRST_FREEDOM = 4.0
# The most that rounding may move a coefficient, in posterior standard deviations, and a bound on the log density's.
_MOST_BLUR, _MOST_ENERGY_ROUNDING = 0.01, 0.1


@dataclass(frozen=True)
class Start:
    """The sampled coefficients are centre + basis u, and each scale is its guess times exp(u).

    In the ordinal family, the first entries of u are the gaps between thresholds, and `gaps` guesses them.
    """

    centre: Floats
    basis: Floats
    gaps: Floats
    scales: dict[str, float]


def _laplace(parts: Parts, likelihood: RidgeSum, dispersion: float) -> tuple[Floats, Floats, RidgeSum]:
    """The mode and a whitening basis when the likelihood's energy is divided by `dispersion`, and that likelihood."""
    dispersion /= parts.likeness.mean_weight
    ridges = tuple(
        replace(one, weight=one.weight / dispersion, tilt=one.tilt / dispersion) for one in likelihood.ridges
    )
    likelihood = replace(likelihood, ridges=ridges)
    if not likelihood.dimension:
        return np.zeros(0), np.zeros((0, 0)), likelihood
    return *replace(likelihood, ridges=ridges + parts.coefficient_prior.ridges).laplace(), likelihood


def _squares(triangle: Floats) -> RidgeSum:
    ones = np.ones((len(triangle), 1))
    return RidgeSum((Ridge(Square(), triangle[:, :-1], -triangle[:, -1:], ones, 0 * ones),), 0.0, len(triangle) - 1)


def _least_squares(parts: Parts, columns: Floats) -> tuple[Floats, Floats, RidgeSum, float]:
    """`_laplace` and the variance of the noise. Student-t rows are reweighted, so that outliers move neither."""
    triangle, (count, width) = parts.identification.triangle, columns.shape
    noise = math.sqrt(parts.identification.dispersion) or parts.priors.unit
    if parts.outcome.errors is not None and not parts.effects:
        return *_laplace(parts, _squares(triangle), 1.0), 1.0
    # Rows that are censored at one limit would pass for an exact fit.
    robust = parts.family.name == "student-t" and count > 2 * width and parts.outcome.censoring is None
    for turn in range(60):
        fit = _laplace(parts, _squares(triangle), noise**2)
        residuals, before = columns @ np.r_[fit[0], -1.0], noise
        if robust:
            noise = 1.5 * float(np.median(np.abs(residuals))) or noise
            if noise < RESIDUAL_ROUNDING * float(np.median(np.abs(columns[:, -1]))):
                raise InputError(
                    f"The model fits most of {parts.outcome.name!r} exactly. The student-t family calls the other rows "
                    "outliers, so its posterior is improper."
                )
            weights = np.sqrt((_FIRST_FREEDOM + 1) / (_FIRST_FREEDOM + (residuals / noise) ** 2))
            triangle = triangular_factor([columns * weights[:, None]], width)
        else:
            # A prior can hold the fit away from the data.
            noise = max(noise, root_mean_square(residuals))
        if 0.8 < noise / before < 1.25 and (turn or not robust):
            break
    return *fit, noise**2


def _fit(parts: Parts) -> tuple[Floats, Floats, RidgeSum, float]:
    data = parts.likeness.data
    if not isinstance(data, RidgeSum):
        return _least_squares(parts, data)
    fit = _laplace(parts, data, 1.0)
    if not parts.likeness.dispersed:
        return *fit, 1.0
    # Too few rows, or counts that are all alike, can show no scatter at all.
    dispersion = data.dispersion(fit[0]) if len(parts.positions) > 2 * data.dimension else 1.0
    if parts.family.name == "negative-binomial":
        dispersion = max(dispersion, 1 / (1 + float(parts.outcome.values.max())))
    return *_laplace(parts, data, dispersion), dispersion


def _check_digits(likelihood: RidgeSum, centre: Floats, basis: Floats, link: str) -> None:
    """Refuse a model whose draws or log density would be visibly rounded."""
    squares = 0.0
    for ridge in likelihood.ridges:
        curvatures = ridge.stand_in(ridge.design @ centre[:, None])[2][:, 0]
        squares += float(curvatures @ (np.abs(ridge.design) @ (UNIT * np.abs(centre))) ** 2)
    if not squares < _MOST_BLUR**2:
        raise NoExactRouteError(
            "the outcome or a predictor is too far from zero for float64, and needs a constant subtracted"
        )
    if (UNIT * np.abs(centre) > _MOST_BLUR * np.abs(basis).sum(axis=1)).any():
        raise NoExactRouteError("a prior is too narrow for float64; write a known coefficient's term as an offset()")
    if link != "identity":
        likelihood.along(centre, basis).energy_rounding(_MOST_ENERGY_ROUNDING)


def _anchor_thresholds(parts: Parts, centre: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
    """Describe the thresholds by their gaps and by the one nearest the median. Give the centre, basis and gaps."""
    count = parts.outcome.thresholds
    shares = np.bincount(parts.outcome.values.astype(np.intp), parts.outcome.copies / parts.outcome.copies.sum())
    anchor = int(np.argmin(np.abs(np.cumsum(shares)[:-1] - 0.5)))
    gaps = np.maximum(np.diff(centre[:count]), shares[1:-1])
    slopes = np.arange(count, len(centre))
    linear = triangular_factor([basis[np.r_[anchor, slopes]].T], len(slopes) + 1).T
    below = np.tri(count, count - 1, -1)
    steps = np.vstack([below - below[anchor], np.zeros((len(slopes), count - 1))])
    repeated = np.r_[np.zeros(count, np.intp), 1 + np.arange(len(slopes))]
    return centre[np.r_[anchor, slopes]][repeated], np.hstack([steps, linear[repeated]]), gaps


def _widening(parts: Parts, basis: Floats) -> float:
    """How many posterior standard deviations of the coefficients make one unit of the position."""
    design = parts.rows.design
    if not (basis.size and (parts.priors.scales or parts.outcome.thresholds > 1)):
        return 1.0
    # The fit is only a guess now, so a unit is on the scale of one row, as it is for the other coordinates.
    if parts.link == "identity" or not parts.effects:
        return math.sqrt(max(1.0, float(parts.outcome.copies.sum()) / len(basis)))
    slopes = basis[max(0, parts.outcome.thresholds - 1) :].reshape(design.shape[1], -1)
    moves = design[:: 1 + len(design) // 1000] @ slopes
    return max(1.0, math.sqrt(len(moves)) / (float(np.linalg.norm(moves)) or math.inf))


def find_start(parts: Parts) -> Start:
    """Fit the family's likeness, without group terms, and guess the scales from what it leaves."""
    try:
        centre, basis, likelihood, dispersion = _fit(parts)
        _check_digits(likelihood, centre, basis, parts.link)
    except NoExactRouteError as error:
        raise InputError(f"The model cannot be sampled, because {error}.") from None
    basis, gaps = basis * _widening(parts, basis), np.zeros(0)
    if parts.outcome.ordered:
        centre, basis, gaps = _anchor_thresholds(parts, centre, basis)
    spread = math.sqrt(dispersion) * float(np.median(parts.outcome.noise)) if parts.link == "identity" else 1.0
    scales = {"sigma": spread, "nu": 2 * _FIRST_FREEDOM, "alpha": 1 / dispersion, "kappa": 1 / dispersion}
    for name, values in zip(parts.effects, parts.rows.values, strict=True):
        most = parts.priors.scales[f"{name}_sigma"].distribution.inverse(np.array([0.1]), above=True)[0]
        scales[f"{name}_sigma"] = min(spread / 2 / (root_mean_square(values) or 1.0), float(most))
    return Start(centre, basis, gaps, {name: scales[name] for name in parts.priors.scales})
