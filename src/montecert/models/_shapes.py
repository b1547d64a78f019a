"""The scalar energies that likelihoods and priors are made of, each written once."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import erfcx, expit, log_ndtr

from montecert.models._arrays import Values, library
from montecert.rounding import Floats

# How far a stand-in rounds off a kink.
SOFTNESS = 0.03


class Shape(ABC):
    """A function F of one variable, with the facts about it that the proofs use."""

    convex = True
    smooth = True
    # Nominal nanoseconds for one value.
    cost = 2.0

    @abstractmethod
    def value(self, points: Values) -> Values:
        """F, of a NumPy or a JAX array."""

    @property
    def coarse(self) -> Shape:
        """F plus a constant, quicker in JAX. Its errors are small beside 1, not beside F, so no proof may use it."""
        return self

    @abstractmethod
    def slope(self, points: Floats) -> Floats:
        """F', or a subgradient at a kink."""

    @abstractmethod
    def curvature(self, points: Floats) -> Floats:
        """F''."""

    @abstractmethod
    def third(self, points: Floats) -> Floats:
        """F'''."""

    @abstractmethod
    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds on F'''' over [low, high]; infinite where a Taylor expansion must not be used."""

    def least_curvature(self, low: Floats, high: Floats) -> Floats:
        """A lower bound on F'' over [low, high]. This default needs F'' monotone or single-peaked."""
        return np.minimum(self.curvature(low), self.curvature(high))

    def stand_in(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Value, slope and curvature of a smooth convex likeness. It steers searches, never proofs."""
        return self.value(points), self.slope(points), self.curvature(points)


@dataclass(frozen=True)
class Softplus(Shape):
    """log(1 + exp t), for the logit link."""

    precise: bool = True
    cost = 14.0

    def value(self, points: Values) -> Values:
        if library(points) is not np:
            return self._traced(points)
        # Several times faster than logaddexp, which NumPy does not vectorise.
        result = np.abs(points)
        np.log1p(np.exp(np.negative(result, out=result), out=result), out=result)
        result += np.maximum(points, 0.0)
        return result

    def _traced(self, points: Values) -> Values:
        # With abs and maximum, the two kinks' gradients would not add up to 1/2 at 0.
        arrays, positive = library(points), points > 0
        odds = arrays.exp(arrays.where(positive, -points, points))
        return arrays.where(positive, points, 0.0) + (arrays.log1p(odds) if self.precise else arrays.log(1 + odds))

    @property
    def coarse(self) -> Shape:
        return Softplus(precise=False)

    def slope(self, points: Floats) -> Floats:
        return expit(points)

    def curvature(self, points: Floats) -> Floats:
        odds = np.exp(-np.abs(points))
        return np.asarray(odds / (1 + odds) ** 2)

    def third(self, points: Floats) -> Floats:
        return -self.curvature(points) * np.tanh(points / 2)

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        # F'''' = w (1 - 6 w) is concave in w = F'', with its top at 1/12.
        least, most = self.least_curvature(low, high), self.curvature(np.clip(0.0, low, high))
        top = np.clip(1 / 12, least, most)
        return np.minimum(least * (1 - 6 * least), most * (1 - 6 * most)), top * (1 - 6 * top)


class Exponential(Shape):
    """exp t, for Poisson counts of zero."""

    cost = 7.0

    def value(self, points: Values) -> Values:
        return library(points).exp(points)

    def slope(self, points: Floats) -> Floats:
        return np.exp(points)

    curvature = third = slope

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return np.exp(low), np.exp(high)


class CentredExponential(Exponential):
    """exp t - 1, for positive counts: large ones then lose no digits near their own logarithm."""

    def value(self, points: Values) -> Values:
        return library(points).expm1(points)

    @property
    def coarse(self) -> Shape:
        return Exponential()


class Probit(Shape):
    """-log Phi(t). Its curvature falls from 1 to 0 (Sampford, 1953)."""

    cost = 25.0
    LEFT, RIGHT = -12.0, 8.0

    def value(self, points: Values) -> Values:
        if library(points) is np:
            return -log_ndtr(points)
        from montecert.models._special import log_normal_cdf

        return -log_normal_cdf(points)

    def slope(self, points: Floats) -> Floats:
        return -math.sqrt(2 / math.pi) / erfcx(-points / math.sqrt(2))

    def curvature(self, points: Floats) -> Floats:
        # The formula cancels far to the left, where the value at -100 is a close lower bound.
        points = np.maximum(points, -100.0)
        hazard = -self.slope(points)
        return hazard * (hazard + points)

    def third(self, points: Floats) -> Floats:
        hazard = -self.slope(points)
        return hazard - self.curvature(points) * (2 * hazard + points)

    def fourth(self, points: Floats) -> Floats:
        """F''''."""
        hazard = -self.slope(points)
        return hazard * (points**3 - 3 * points + hazard * (7 * points**2 - 4 + hazard * (12 * points + 6 * hazard)))

    def _decay(self, points: Floats) -> Floats:
        """A bound on |F''''| that holds, and falls, from 2 onwards."""
        hazard = -self.slope(points)
        return hazard * (points**3 + hazard * (7 * points**2 + hazard * (12 * points + 6 * hazard)))

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        least, most = _probit_fourth_limits()
        decay = np.where(low >= 2, self._decay(np.clip(low, 2.0, 30.0)), np.inf)
        usable = low >= self.LEFT
        return (
            np.where(usable, np.maximum(least, -decay), -np.inf),
            np.where(usable, np.minimum(most, decay), np.inf),
        )


@cache
def _probit_fourth_limits() -> tuple[float, float]:
    """Proved limits of the probit F'''' on [LEFT, infinity).

    The fifth derivative is a fifth cumulant of a truncated unit normal, whose absolute central moments
    are at most the normal's (Brascamp and Lieb, 1976). So it is below 28 sqrt(2/pi), which bounds the
    change between the points of a grid. Past RIGHT, `_decay` is far below that allowance.
    """
    step = 2.0**-11
    values = Probit().fourth(np.arange(Probit.LEFT, Probit.RIGHT + step, step, dtype=np.float64))
    allowance = 28 * math.sqrt(2 / math.pi) * step / 2 + 1e-6
    return float(values.min()) - allowance, float(values.max()) + allowance


class Square(Shape):
    """t^2 / 2, for normal priors."""

    def value(self, points: Values) -> Values:
        return points * points / 2

    def slope(self, points: Floats) -> Floats:
        return points

    def curvature(self, points: Floats) -> Floats:
        return np.ones_like(points)

    def third(self, points: Floats) -> Floats:
        return np.zeros_like(points)

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return np.zeros_like(low), np.zeros_like(low)


class Absolute(Shape):
    """|t|, for Laplace priors."""

    smooth = False

    def value(self, points: Values) -> Values:
        return abs(points)

    def slope(self, points: Floats) -> Floats:
        return np.sign(points)

    def curvature(self, points: Floats) -> Floats:
        return np.zeros_like(points)

    third = curvature

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        limit = np.where((low > 0) | (high < 0), 0.0, np.inf)
        return -limit, limit

    def stand_in(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        # With this slope as the tilt, exp((tilt s - |s|) / SOFTNESS) has its mean at the point.
        root = np.hypot(points, SOFTNESS)
        total = SOFTNESS + root
        return root - SOFTNESS * np.log(total), points / total, SOFTNESS / (root * total)


@dataclass(frozen=True)
class StudentLog(Shape):
    """(nu + 1)/2 log(1 + t^2/nu), for Student-t and Cauchy priors. Its least value is 0."""

    freedom: float
    convex = False
    cost = 10.0

    def value(self, points: Values) -> Values:
        return (self.freedom + 1) / 2 * library(points).log1p(points * points / self.freedom)

    def slope(self, points: Floats) -> Floats:
        return (self.freedom + 1) * points / (self.freedom + points**2)

    def curvature(self, points: Floats) -> Floats:
        return (self.freedom + 1) * (self.freedom - points**2) / (self.freedom + points**2) ** 2

    def third(self, points: Floats) -> Floats:
        return 2 * (self.freedom + 1) * points * (points**2 - 3 * self.freedom) / (self.freedom + points**2) ** 3

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        # F is (nu + 1) Re log(sqrt(nu) + i t) plus a constant.
        limit = 6 * (self.freedom + 1) / (self.freedom + np.clip(0.0, low, high) ** 2) ** 2
        return -limit, limit

    def least_curvature(self, low: Floats, high: Floats) -> Floats:
        # F'' falls with |t| until sqrt(3 nu), then rises.
        nearest, farthest = np.abs(np.clip(0.0, low, high)), np.maximum(np.abs(low), np.abs(high))
        return self.curvature(np.clip(math.sqrt(3 * self.freedom), nearest, farthest))

    def stand_in(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        return self.value(points), self.slope(points), (self.freedom + 1) / (self.freedom + points**2)
