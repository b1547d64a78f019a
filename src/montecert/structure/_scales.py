"""The priors of unknown scales, read from the terms that hold nothing else."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from montecert.errors import NoExactRouteError
from montecert.models import ScaleLaw, ScalePrior
from montecert.models._scale_laws import HalfStudent, LogNormal, PowerGamma
from montecert.rounding import Floats
from montecert.structure._atoms import Kind
from montecert.structure._terms import Rows


@dataclass(frozen=True)
class PowerUniform:
    """The law of X where (X / top)^power is uniform on (0, 1)."""

    power: float
    top: float

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        with np.errstate(divide="ignore"):
            logs = self.power * np.log(np.minimum(scales / self.top, 1.0))
        return np.asarray(-np.expm1(logs) if above else np.exp(logs))

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        return np.asarray(self.top * (1 - chances if above else chances) ** (1 / self.power))

    def mean_excess(self, scale: float) -> float:
        return max(self.top - scale, 0.0)

    def log_density(self, logs: Floats) -> Floats:
        gaps = logs - math.log(self.top)
        return np.where(gaps <= 0, self.power * gaps + math.log(self.power), -np.inf)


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
    shift: float
    prior: ScalePrior


def _law(rows: Rows, slopes: Floats, offsets: Floats, lean: float, cap: float) -> ScaleLaw | None:
    """The law of exp(l), if its log density is lean l, less energies whose arguments are slopes l + offsets."""
    if math.isfinite(cap):
        return PowerUniform(lean, math.exp(cap)) if lean > 0 and not len(rows) else None
    if not len(rows) or len(set(rows.kind)) > 1:
        return None
    kind, slope, offset, weight = rows.kind[0], float(slopes[0]), float(offsets[0]), float(rows.weight[0])
    if kind == Kind.SQUARE:
        precision = 2 * float(rows.weight @ slopes**2)
        return LogNormal((lean - 2 * float(rows.weight @ (slopes * offsets))) / precision, precision**-0.5)
    if kind == Kind.EXP and (slopes == slope).all() and lean / slope > 0:
        return PowerGamma(lean / slope, slope, float(rows.weight @ np.exp(offsets)) ** (-1 / slope))
    if kind == Kind.SOFTPLUS and len(rows) == 1:
        lean, offset = (lean - weight * slope, -offset) if slope < 0 else (lean, offset)
        if abs(slope) == 2 and lean == 1 and (freedom := 2 * weight - 1) > 0:
            return HalfStudent(freedom, math.exp(-offset / 2) / math.sqrt(freedom))
    return None


def read_scale(coordinate: int, power: float, shift: float, rows: Rows, lean: float, cap: float, name: str) -> Scale:
    """`rows` read this coordinate alone, and `cap` is its top. `lean` is its linear term, less normal laws' share."""
    slopes = rows.matrix.data / power
    lean = (lean + float(rows.tilt @ rows.matrix.data)) / power
    law = _law(rows, slopes, rows.offset - slopes * shift, lean, cap * power + shift if cap < math.inf else cap)
    if law is None or (cap < math.inf and power < 0) or not all(map(math.isfinite, vars(law).values())):
        raise NoExactRouteError(
            f"the prior of the scale {name} is not a proper half-normal, half-Student-t, exponential, gamma, "
            "inverse gamma, log-normal or uniform law"
        )
    return Scale(coordinate, power, shift, ReadPrior("read", (), law))


def log_normaliser(law: ScaleLaw) -> float:
    """The log of the integral of exp(law.log_density)."""
    if isinstance(law, PowerGamma):
        return math.lgamma(law.shape) - math.log(abs(law.power))
    if isinstance(law, HalfStudent):
        return math.log(law.scale * math.sqrt(law.freedom) / 2) + float(betaln(0.5, law.freedom / 2))
    if isinstance(law, LogNormal):
        return math.log(law.deviation * math.sqrt(2 * math.pi))
    return 0.0
