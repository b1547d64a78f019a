"""The priors of unknown scales, read from the terms that hold nothing else."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln

from montecert.errors import NoExactRouteError
from montecert.models import HalfStudent, LogNormal, PowerGamma, ScaleLaw, ScalePrior
from montecert.rounding import Floats, Integers, Mask
from montecert.structure._atoms import Kind
from montecert.structure._terms import Rows

# A shape near 0 may be what rounding has left of an improper law.
_LEAST_SHAPE = 5e-5
_ENDLESS = -math.inf, math.inf


@dataclass(frozen=True)
class PowerUniform:
    """The law of X where (X / top)^power is uniform on (floor, 1)."""

    power: float
    top: float
    floor: float

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        with np.errstate(divide="ignore"):
            logs = self.power * np.log(np.minimum(scales / self.top, 1.0))
        return np.clip((-np.expm1(logs) if above else np.exp(logs) - self.floor) / (1 - self.floor), 0.0, 1.0)

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        levels = 1 - (1 - self.floor) * chances if above else self.floor + (1 - self.floor) * chances
        return np.asarray(self.top * levels ** (1 / self.power))

    def mean_excess(self, scale: float) -> float:
        return max(self.top - scale, 0.0)

    def log_density(self, logs: Floats) -> Floats:
        levels = self.power * (logs - math.log(self.top))
        inside = (levels <= 0) & (np.exp(levels) >= self.floor)
        return np.where(inside, levels + math.log(self.power / (1 - self.floor)), -np.inf)


@dataclass(frozen=True)
class ReadPrior(ScalePrior):
    """A prior that is known by its distribution alone."""

    found: ScaleLaw

    @property
    def distribution(self) -> ScaleLaw:
        """Its distribution functions."""
        return self.found


@dataclass(frozen=True)
class Scale:
    """A positive parameter, exp(power x[coordinate] + shift)."""

    coordinate: int
    power: float
    shift: float = 0.0


@dataclass(frozen=True)
class LogPrior:
    """The log density of the log l of a scale, between `ends`: lean l, less energies weight F(slope l + offset)."""

    kinds: Integers
    weights: Floats
    slopes: Floats
    offsets: Floats
    lean: float
    ends: tuple[float, float]
    name: str

    def only(self, rows: Mask) -> LogPrior:
        """With only these energies."""
        return replace(self, **{name: getattr(self, name)[rows] for name in ("kinds", "weights", "slopes", "offsets")})

    @property
    def is_power(self) -> bool:
        """Whether it is a power of the scale, from 0 to infinity."""
        return not len(self.weights) and self.ends == _ENDLESS

    def _law(self) -> ScaleLaw | None:
        lean, weights, slopes, offsets = self.lean, self.weights, self.slopes, self.offsets
        if self.ends != _ENDLESS:
            low, high = self.ends
            usable = lean > _LEAST_SHAPE and lean * (high - low) > 1e-6 and not len(weights)
            return PowerUniform(lean, float(np.exp(high)), math.exp(lean * (low - high))) if usable else None
        if len(set(self.kinds)) != 1:
            return None
        kind, slope, offset = self.kinds[0], slopes[0], offsets[0]
        if kind == Kind.SQUARE:
            precision = 2 * weights @ slopes**2
            return LogNormal(float((lean - 2 * weights @ (slopes * offsets)) / precision), float(precision**-0.5))
        if kind == Kind.EXP and (slopes == slope).all() and _LEAST_SHAPE < lean / slope <= 1e6:
            return PowerGamma(float(lean / slope), float(slope), float((weights @ np.exp(offsets)) ** (-1 / slope)))
        if kind == Kind.SOFTPLUS and len(weights) == 1:
            lean, offset = (lean - weights[0] * slope, -offset) if slope < 0 else (lean, offset)
            if abs(slope) == 2 and lean == 1 and 0.1 <= (freedom := float(2 * weights[0] - 1)) <= 1e6:
                return HalfStudent(freedom, float(np.exp(-offset / 2)) / math.sqrt(freedom))
        return None

    def prior(self) -> ScalePrior | None:
        """The proper law that this is, if it is a known one whose numbers the distribution functions can take."""
        if (law := self._law()) is None:
            return None
        numbers = {name: abs(number) for name, number in vars(law).items()}
        sizes = [number for name, number in numbers.items() if name not in ("floor", "log_median")]
        usable = all(1e-100 < size < 1e100 for size in sizes) and numbers.get("log_median", 0) < 230
        return ReadPrior("read", (), law) if usable else None

    def refusal(self) -> NoExactRouteError:
        """The error for when it is no such law."""
        if self.is_power:
            return NoExactRouteError(f"the prior of the scale {self.name} is improper")
        return NoExactRouteError(
            f"the prior of the scale {self.name}, with any power of it that weights or extra terms leave over, is not "
            "a proper half-normal, half-Student-t, exponential, gamma, inverse gamma, log-normal or uniform law"
        )


def log_prior(scale: Scale, rows: Rows, lean: float, ends: Floats, name: str) -> LogPrior:
    """`rows` read the scale's coordinate alone, which lies between `ends`. `lean` is its linear term."""
    slopes = rows.matrix.data / scale.power
    lean = (lean + float(rows.tilt @ rows.matrix.data)) / scale.power
    low, high = sorted((ends * scale.power + scale.shift).tolist())
    return LogPrior(rows.kind, rows.weight, slopes, rows.offset - slopes * scale.shift, lean, (low, high), name)


def log_normaliser(law: ScaleLaw) -> float:
    """The log of the integral of exp(law.log_density)."""
    if isinstance(law, PowerGamma):
        return math.lgamma(law.shape) - math.log(abs(law.power))
    if isinstance(law, HalfStudent):
        return math.log(law.scale * math.sqrt(law.freedom) / 2) + float(betaln(0.5, law.freedom / 2))
    if isinstance(law, LogNormal):
        return math.log(law.deviation * math.sqrt(2 * math.pi))
    return 0.0
