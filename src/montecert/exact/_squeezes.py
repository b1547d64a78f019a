"""Cheap bounds on how far the energy rises from the origin, which settle most proposals without its exact value."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Protocol

import numpy as np

from montecert.exact import _work
from montecert.exact._tensors import CubicPolynomial
from montecert.models import RidgeSum, Softplus
from montecert.rounding import SINGLE_FUNCTION_ERROR, SINGLE_UNIT, Floats

_SINGLE_TILE = 2**18
# Beyond this, float32's worst-case error leaves most proposals undecided.
MOST_SCREENED_ROWS = 50_000


class Squeeze(Protocol):
    """Bounds on the rise in energy."""

    @property
    def work(self) -> float:
        """Nominal seconds for each point."""

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        """The least and the most at each column of `points`. Where it cannot tell, they are infinite or NaN."""


class Exact:
    """The rise itself."""

    def __init__(self, target: RidgeSum) -> None:
        self.target, self.work = target, _work.data_pass(target)

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        rise = self.target.energy(points) - self.target.origin_energy
        return rise, rise


class Screen:
    """Logit rows in float32, where NumPy's exp and log are several times faster, with their worst-case error."""

    def __init__(self, target: RidgeSum) -> None:
        dimension, self.exact = target.dimension, Exact(target)
        logit = [ridge for ridge in target.ridges if isinstance(ridge.shape, Softplus)]
        self.rest = Exact(
            replace(
                target,
                ridges=tuple(ridge for ridge in target.ridges if not isinstance(ridge.shape, Softplus)),
            )
        )
        rows = np.vstack([np.zeros((0, dimension + 1)), *(np.hstack([ridge.design, ridge.offset]) for ridge in logit)])
        weights = np.concatenate([np.zeros(0), *(ridge.weight[:, 0] for ridge in logit)])
        self.rows, self.weights = rows.astype(np.float32), weights.astype(np.float32)
        self.pull = sum((ridge.tilt[:, 0] @ ridge.design for ridge in logit), np.zeros(dimension))
        self.origin = float(weights @ Softplus().value(rows[:, -1]))
        # Softplus passes an error in its argument on unenlarged.
        product = 1.01 * (dimension + 4) * SINGLE_UNIT
        self.error = product * float(weights @ np.abs(rows[:, -1])) + 2 * SINGLE_FUNCTION_ERROR * float(weights.sum())
        self.error_slope = product * float(weights @ np.linalg.norm(rows[:, :-1], axis=1))
        self.work = self.rest.work + _work.screen(len(rows), dimension)

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        rise = self.rest.bounds(points, radii)[0]
        if not len(self.rows):
            return rise, rise
        single = np.ones((len(points) + 1, len(radii)), np.float32)
        single[:-1] = points
        size, total = min(max(_SINGLE_TILE // len(radii), 16), 256), np.zeros(len(radii))
        for start in range(0, len(self.rows), size):
            values = self.rows[start : start + size] @ single
            np.exp(values, out=values)
            values += 1
            total += self.weights[start : start + size] @ np.log(values, out=values)
        error = (
            self.error + self.error_slope * radii + (1.01 * (size + 2) * SINGLE_UNIT + SINGLE_FUNCTION_ERROR) * total
        )
        rise += total - self.origin - self.pull @ points
        if (overflowed := ~np.isfinite(total)).any():
            rise[overflowed], error[overflowed] = self.exact.bounds(points[:, overflowed], radii[overflowed])[0], 0.0
        return rise - error, rise + error


@dataclass(frozen=True)
class _Cubic:
    radius: float
    polynomial: CubicPolynomial
    errors: Floats

    def slack(self, radii: Floats) -> Floats:
        errors = radii * (self.errors[0] + radii * (self.errors[1] + radii * self.errors[2]))
        return np.where(radii <= self.radius, errors, np.inf)


class Floor(_Cubic):
    """A cubic that lies below the rise. It can only reject."""

    @property
    def work(self) -> float:
        return _work.polynomial(len(self.polynomial.faces))

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        return self.polynomial(points) - self.slack(radii), np.full(len(radii), np.inf)


@dataclass(frozen=True)
class Taylor(_Cubic):
    """The Taylor cubic with its quartic remainder, for all but the `awkward` rows."""

    least_quartic: Floats
    most_quartic: Floats
    awkward: Screen

    @property
    def work(self) -> float:
        return 1.3 * _work.polynomial(len(self.polynomial.faces)) + self.awkward.work

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        rise, slack = self.polynomial(points), self.slack(radii)
        low, high = self.awkward.bounds(points, radii)
        least, most = (
            np.einsum("ik,ik->k", quartic @ points, points) * radii**2 / 24
            for quartic in (self.least_quartic, self.most_quartic)
        )
        return low + rise + least - slack, high + rise + most + slack


def cheapest_sequence(
    squeezes: list[Squeeze], exact: Exact, points: Floats, radii: Floats, limits: Floats
) -> list[Squeeze]:
    """The squeezes, in the given order, that tell with least work whether trial points rise past their limits."""
    open_after = [
        ~((most < limits) | (least > limits)) for least, most in (one.bounds(points, radii) for one in squeezes)
    ]

    def work(chosen: tuple[int, ...]) -> float:
        total, undecided = 0.0, np.ones(len(radii), bool)
        for at in chosen:
            total += undecided.mean() * squeezes[at].work
            undecided &= open_after[at]
        return total + float(undecided.mean()) * exact.work

    choices = (chosen for count in range(len(squeezes) + 1) for chosen in combinations(range(len(squeezes)), count))
    return [squeezes[at] for at in min(choices, key=work)]
