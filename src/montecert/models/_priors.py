"""Priors, and their text form such as "student-t(3, 0, 2.5)"."""

import math
import re
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from montecert.errors import InputError, suggestion
from montecert.models._ridges import Ridge
from montecert.models._shapes import Absolute, Shape, Square, StudentLog
from montecert.rounding import Floats

_COEFFICIENT_LAWS = {
    "normal": ("mean", "sd"),
    "student-t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "laplace": ("location", "scale"),
    "flat": (),
}
_SCALE_LAWS = {
    "half-normal": ("scale",),
    "half-student-t": ("df", "scale"),
    "half-cauchy": ("scale",),
    "exponential": ("rate",),
}


class ScaleLaw(Protocol):
    """A proper law on the positive numbers, accurate in both tails."""

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        """The probability of falling below, or above, each scale."""

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        """The inverse of `chance`."""

    def mean_excess(self, scale: float) -> float:
        """An upper bound on E(X - scale | X > scale)."""


@dataclass(frozen=True)
class _PowerGamma:
    """The law of X where (X / scale)^power is Gamma(shape)."""

    shape: float
    power: float
    scale: float

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        function = special.gammaincc if above == (self.power > 0) else special.gammainc
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(function(self.shape, (scales / self.scale) ** self.power))

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        upper = above == (self.power > 0)
        with np.errstate(divide="ignore"):
            if self.shape == 0.5:
                # The half-normal law is every scale's default, and this is ten times faster.
                return self.scale * (special.erfcinv if upper else special.erfinv)(chances) ** (2 / self.power)
            gamma = (special.gammainccinv if upper else special.gammaincinv)(self.shape, chances)
            return self.scale * gamma ** (1 / self.power)

    def mean_excess(self, scale: float) -> float:
        # A log-concave law's mean excess never grows, so the mean bounds it.
        if self.power < 1 or self.shape * self.power < 1:
            return math.inf
        return self.scale * math.gamma(self.shape + 1 / self.power) / math.gamma(self.shape)


@dataclass(frozen=True)
class _HalfStudent:
    """The law of scale |T|, for which T^2 / (freedom + T^2) is Beta(1/2, freedom/2)."""

    freedom: float
    scale: float

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            ratio = (scales / self.scale) ** 2 / self.freedom
            share, rest = 1 / (1 + 1 / ratio), 1 / (1 + ratio)
        # Whichever of the two is the smaller has kept its digits.
        near, far = (special.betaincc, special.betainc) if above else (special.betainc, special.betaincc)
        return np.where(ratio < 1, near(0.5, self.freedom / 2, share), far(self.freedom / 2, 0.5, rest))

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        shapes = (self.freedom / 2, 0.5) if above else (0.5, self.freedom / 2)
        with np.errstate(divide="ignore", over="ignore"):
            if self.freedom == 1:
                return np.asarray(self.scale * np.tan(np.pi / 2 * chances) ** (-1 if above else 1))
            share = special.betaincinv(*shapes, chances)
            rest, cancelled = 1 - share, share > 0.99
            rest[cancelled] = special.betainccinv(*shapes[::-1], chances[cancelled])
            return self.scale * np.sqrt(self.freedom * (rest / share if above else share / rest))

    def mean_excess(self, scale: float) -> float:
        # E(T | T > t) = (nu + t^2)/(nu - 1) times the hazard, and the hazard is at most (nu + 1)/t.
        if self.freedom <= 1 or scale <= 0:
            return math.inf
        point = scale / self.scale
        return self.scale * (self.freedom + point**2) * (self.freedom + 1) / ((self.freedom - 1) * point) - scale


@dataclass(frozen=True)
class _Prior:
    law: str
    arguments: tuple[float, ...]

    def __str__(self) -> str:
        if not self.arguments:
            return self.law
        return f"{self.law}({', '.join(f'{argument:.15g}' for argument in self.arguments)})"

    @property
    def freedom(self) -> float:
        """The degrees of freedom, for Student-t and Cauchy laws."""
        return self.arguments[0] if "student" in self.law else 1.0


class ScalePrior(_Prior):
    """The prior of a standard deviation."""

    @property
    def distribution(self) -> ScaleLaw:
        """Its distribution functions."""
        if self.law == "half-normal":
            return _PowerGamma(0.5, 2.0, math.sqrt(2) * self.arguments[0])
        if self.law == "exponential":
            return _PowerGamma(1.0, 1.0, 1 / self.arguments[0])
        return _HalfStudent(self.freedom, self.arguments[-1])


class CoefficientPrior(_Prior):
    """The prior of a regression coefficient."""

    @property
    def location(self) -> float:
        """The centre; 0 for a flat prior."""
        return self.arguments[-2] if self.arguments else 0.0

    @property
    def scale(self) -> float:
        """The width; infinite for a flat prior."""
        return self.arguments[-1] if self.arguments else math.inf

    @property
    def shape(self) -> Shape:
        """The energy of the standardised coefficient, which is 0 at the peak."""
        return {"normal": Square(), "laplace": Absolute()}.get(self.law, StudentLog(self.freedom))

    @property
    def log_peak(self) -> float:
        """The log density at the centre. A flat prior has density 1."""
        if self.law == "flat":
            return 0.0
        student = math.log(self.freedom) / 2 + float(special.betaln(0.5, self.freedom / 2))
        width = {"normal": math.log(2 * math.pi) / 2, "laplace": math.log(2)}.get(self.law, student)
        return -width - math.log(self.scale)

    @property
    def mixing(self) -> ScaleLaw | None:
        """The law of the standard deviation that makes this prior a mixture of normals, if it needs one."""
        if self.law in ("normal", "flat"):
            return None
        if self.law == "laplace":
            return _PowerGamma(1.0, 2.0, math.sqrt(2) * self.scale)
        return _PowerGamma(self.freedom / 2, -2.0, math.sqrt(self.freedom / 2) * self.scale)


def prior_ridges(priors: dict[int, CoefficientPrior], dimension: int) -> tuple[Ridge, ...]:
    """The rows for priors on the given coordinates, one block for each law."""
    blocks: dict[tuple[str, float], list[int]] = {}
    for index, prior in priors.items():
        if prior.law != "flat":
            blocks.setdefault((prior.law, prior.freedom), []).append(index)
    ridges = []
    for indices in blocks.values():
        scales = np.array([[priors[index].scale] for index in indices])
        locations = np.array([[priors[index].location] for index in indices])
        design = np.eye(dimension)[indices] / scales
        shape = priors[indices[0]].shape
        ridges.append(Ridge(shape, design, -locations / scales, np.ones_like(scales), np.zeros_like(scales)))
    return tuple(ridges)


def _parse(text: object, name: str, laws: dict[str, tuple[str, ...]]) -> tuple[str, tuple[float, ...]]:
    where = f"The prior {text!r} for {name!r}"
    match = re.fullmatch(r"\s*([A-Za-z_-]+)\s*(?:\((.*)\))?\s*", text) if isinstance(text, str) else None
    if match is None:
        law = next(iter(laws))
        raise InputError(f"{where} cannot be read. Write it as text, like '{law}({', '.join(laws[law])})'.")
    spelling = re.sub("[_-]", "", match[1].lower())
    known = [law for law in laws if law.replace("-", "") == spelling]
    if not known:
        kind = "a scale" if laws is _SCALE_LAWS else "a coefficient"
        raise InputError(f"{where} is not one for {kind}. {suggestion(match[1], laws)}")
    law, parts = known[0], match[2].split(",") if match[2] and match[2].strip() else []
    try:
        arguments = dict(zip(laws[law], map(float, parts), strict=True))
    except ValueError:
        raise InputError(f"{where} must be written {law}({', '.join(laws[law])}), with plain numbers.") from None
    for role, value in arguments.items():
        low, high = {"mean": (-1e100, 1e100), "location": (-1e100, 1e100), "df": (0.1, 1e6)}.get(role, (1e-100, 1e100))
        if not low <= value <= high:
            raise InputError(f"{where} has {role} {value:g}; it must lie between {low:g} and {high:g}.")
    return law, tuple(arguments.values())


def parse_coefficient_prior(text: object, name: str) -> CoefficientPrior:
    """Read the prior that the user gave for the coefficient `name`."""
    return CoefficientPrior(*_parse(text, name, _COEFFICIENT_LAWS))


def parse_scale_prior(text: object, name: str) -> ScalePrior:
    """Read the prior that the user gave for the scale `name`."""
    return ScalePrior(*_parse(text, name, _SCALE_LAWS))
