"""Laws on the positive numbers."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from montecert.models._arrays import Values, library
from montecert.models._shapes import Square, StudentLog
from montecert.rounding import Floats


class ScaleLaw(Protocol):
    """A proper law on the positive numbers, accurate in both tails."""

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        """The probability of falling below, or above, each scale."""

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        """The inverse of `chance`."""

    def mean_excess(self, scale: float) -> float:
        """An upper bound on E(X - scale | X > scale)."""

    def log_density(self, logs: Values) -> Values:
        """The log density of log X, up to a constant."""


@dataclass(frozen=True)
class PowerGamma:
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
        return self.scale * float(special.poch(self.shape, 1 / self.power))

    def log_density(self, logs: Values) -> Values:
        log_gamma = self.power * (logs - math.log(self.scale))
        return self.shape * log_gamma - library(logs).exp(log_gamma)


@dataclass(frozen=True)
class HalfStudent:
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

    def log_density(self, logs: Values) -> Values:
        return logs - StudentLog(self.freedom).value(library(logs).exp(logs) / self.scale)


@dataclass(frozen=True)
class LogNormal:
    """The law of exp(log_median + deviation Z)."""

    log_median: float
    deviation: float

    def chance(self, scales: Floats, *, above: bool) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(special.ndtr((np.log(scales) - self.log_median) / self.deviation * (-1 if above else 1)))

    def inverse(self, chances: Floats, *, above: bool) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self.log_median + self.deviation * special.ndtri(chances) * (-1 if above else 1)))

    def mean_excess(self, scale: float) -> float:
        # E(X | X > s) = exp(m + d^2/2) Phi(d - z) / Phi(-z), and dropping the - s leaves room for rounding.
        point = (math.log(scale) - self.log_median) / self.deviation if scale > 0 else -math.inf
        tails = float(special.log_ndtr(self.deviation - point) - special.log_ndtr(-point))
        log_mean = self.log_median + self.deviation**2 / 2 + tails
        return math.exp(log_mean) if log_mean < 700 else math.inf

    def log_density(self, logs: Values) -> Values:
        return -Square().value((logs - self.log_median) / self.deviation)
