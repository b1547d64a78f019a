"""Priors, and their text form such as "student-t(3, 0, 2.5)"."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from montecert.errors import InputError
from montecert.models._families import bare
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge
from montecert.models._scale_laws import HalfStudent, LogNormal, PowerGamma, ScaleLaw
from montecert.models._shapes import Absolute, Shape, Square, StudentLog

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
    "gamma": ("shape", "rate"),
    "inverse-gamma": ("shape", "scale"),
    "log-normal": ("log-median", "sd"),
}
_CORRELATION_LAWS: dict[str, tuple[str, ...]] = {"lkj": ("concentration",)}
_LIMITS = {
    "mean": (-1e100, 1e100),
    "location": (-1e100, 1e100),
    "log-median": (-230, 230),
    "df": (0.1, 1e6),
    "shape": (1e-3, 1e6),
    "concentration": (0.1, 1e6),
}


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
    """The prior of a standard deviation, or of another positive parameter."""

    @property
    def distribution(self) -> ScaleLaw:
        """Its distribution functions."""
        if self.law == "half-normal":
            return PowerGamma(0.5, 2.0, math.sqrt(2) * self.arguments[0])
        if self.law == "exponential":
            return PowerGamma(1.0, 1.0, 1 / self.arguments[0])
        if self.law == "gamma":
            return PowerGamma(self.arguments[0], 1.0, 1 / self.arguments[1])
        if self.law == "inverse-gamma":
            return PowerGamma(self.arguments[0], -1.0, self.arguments[1])
        if self.law == "log-normal":
            return LogNormal(*self.arguments)
        return HalfStudent(self.freedom, self.arguments[-1])


class CorrelationPrior(_Prior):
    """The prior of a correlation matrix."""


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
            return PowerGamma(1.0, 2.0, math.sqrt(2) * self.scale)
        return PowerGamma(self.freedom / 2, -2.0, math.sqrt(self.freedom / 2) * self.scale)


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


def joint_prior(priors: Sequence[CoefficientPrior]) -> RidgeSum:
    """The density of independent coefficients with these priors."""
    ridges = prior_ridges(dict(enumerate(priors)), len(priors))
    return RidgeSum(ridges, sum(prior.log_peak for prior in priors), len(priors))


def _parse(text: object, name: str, kind: str, laws: dict[str, tuple[str, ...]]) -> tuple[str, tuple[float, ...]]:
    where = f"The prior {text!r:.80} for {name!r}"
    match = re.fullmatch(r"([A-Za-z_-]+)\s*(?:\((.*)\))?", text.strip()) if isinstance(text, str) else None
    if match is None:
        law = next(iter(laws))
        raise InputError(f"{where} cannot be read. Write it as text, like '{law}({', '.join(laws[law])})'.")
    known = [law for law in laws if bare(law) == bare(match[1])]
    if not known:
        raise InputError(f"{where} is not one for {kind}. Choose from {', '.join(laws)}.")
    law, parts = known[0], match[2].split(",") if match[2] and match[2].strip() else []
    try:
        arguments = dict(zip(laws[law], map(float, parts), strict=True))
    except ValueError:
        raise InputError(f"{where} must be written {law}({', '.join(laws[law])}), with plain numbers.") from None
    for role, value in arguments.items():
        low, high = _LIMITS.get(role, (1e-100, 1e100))
        if not low <= value <= high:
            raise InputError(f"{where} has {role} {value:g}; it must lie between {low:g} and {high:g}.")
    return law, tuple(arguments.values())


def parse_coefficient_prior(text: object, name: str) -> CoefficientPrior:
    """Read the prior that the user gave for the coefficient `name`."""
    return CoefficientPrior(*_parse(text, name, "a coefficient", _COEFFICIENT_LAWS))


def parse_scale_prior(text: object, name: str) -> ScalePrior:
    """Read the prior that the user gave for the scale `name`."""
    return ScalePrior(*_parse(text, name, "a scale", _SCALE_LAWS))


def parse_correlation_prior(text: object, name: str) -> CorrelationPrior:
    """Read the prior that the user gave for the correlations `name`."""
    return CorrelationPrior(*_parse(text, name, "correlations", _CORRELATION_LAWS))
