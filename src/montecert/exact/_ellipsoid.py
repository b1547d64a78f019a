"""The ellipsoid envelope with a squeeze, for tall data. The proof is in docs/proofs.md."""

import math

import numpy as np
from scipy.special import gammaincc, gammainccinv, logsumexp, softmax

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Envelope, Proposals, Spread
from montecert.exact._expansion import Expansion
from montecert.exact._squeezes import MOST_SCREENED_ROWS, Exact, Screen, Squeeze, cheapest_sequence
from montecert.models import RidgeSum
from montecert.rounding import Floats

# Where successive bounds end, measured from the radius at which a Gaussian's mass lies.
_BANDS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.5, 7.0, 11.0, 17.0, 26.0)
_DAMPING = 0.11
# Enough to flatten every cubic term that Taylor's theorem does not give.
_FULL_DAMPING = 1e3


def _settle(target: RidgeSum, centre: Floats, basis: Floats) -> tuple[Floats, Floats, Expansion]:
    """Move the coordinates until the bound is round and level at the radius where the mass lies."""
    dimension = target.dimension
    radius, best, least = math.sqrt(dimension) + 1, None, math.inf
    for _ in range(8):
        moved = target.moved(centre, basis)
        expansion = Expansion(moved)
        bound = expansion.radial_bound(radius, _DAMPING)
        height = float(bound.on_shells(np.array([radius]), np.array([radius]))[0])
        # The log mass of a Gaussian that has fallen as far at this radius, up to a constant.
        mass = moved.log_constant - moved.origin_energy - dimension / 2 * math.log(height) if height > 0 else math.inf
        stalled = mass > least - 0.03
        if best is None or mass < least:
            best, least = (centre, basis, expansion), mass
        shape = bound.curvature - radius * bound.majorant
        if stalled or not np.isfinite(shape).all():
            break
        values, vectors = np.linalg.eigh(shape)
        values, pull = np.maximum(values, 0.25), bound.gradient + radius**2 / 2 * bound.drift
        if radius * np.linalg.norm(pull) + np.log(values / values[0]).sum() / 2 < 0.1:
            break
        centre = centre - basis @ np.linalg.lstsq(bound.curvature, pull)[0]
        basis = basis @ (vectors / np.sqrt(values))
    assert best is not None
    return best


class EllipsoidEnvelope(Envelope):
    """In whitened coordinates the envelope is constant on thin shells, with an exponential tail."""

    method = "ellipsoid"
    facts = (
        "a cubic lower bound on the energy holds on every shell, with rounding absorbed",
        "the convex rows rise at the last radius, which bounds the whole tail",
    )

    def __init__(self, target: RidgeSum, centre: Floats, basis: Floats) -> None:
        """`centre` and `basis` should roughly whiten the target."""
        self.dimension = dimension = target.dimension
        self.constant_rounding = target.constant_rounding
        self.batch = min(2**14, 2**17 // dimension)
        smooth, kinks = target.without_kinks(centre)
        with np.errstate(all="ignore"):
            self.centre, self.basis, expansion = _settle(smooth, centre, basis)
            target.check_move(self.centre, self.basis)
            self.kinks = kinks.along(self.centre, self.basis)
            self.rounding = expansion.target.energy_rounding() + self.kinks.energy_rounding()
            masses = self._cover(expansion)
            total = float(logsumexp(masses))
            if not math.isfinite(total):
                raise NoExactRouteError("the posterior is too far from Gaussian for an ellipsoid to bound its tail")
            self.chances = softmax(masses)
            self.cumulative = np.cumsum(self.chances)
            self.squeezes = self._choose_squeezes(expansion)
        surface = math.log(2) + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)
        self.log_bound = expansion.target.log_constant - expansion.target.origin_energy + surface + total

    def _cover(self, expansion: Expansion) -> Floats:
        """Lay shells outward until the tail is light. Gives the log mass of each shell, then of the tail."""
        dimension, target = self.dimension, expansion.target
        convex = expansion if target.log_concave else Expansion(target.convex_part())
        # Heavy-tailed priors can fall by at most their energy at the origin.
        heavy = [ridge for ridge in target.ridges if not ridge.shape.convex]
        self.lift = sum(float(ridge.value(np.zeros((1, 1))).sum()) for ridge in heavy) * (1 + 1e-9)
        edges, floors, steepness, damping = np.zeros(1), np.zeros(0), 0.0, _DAMPING
        best = np.array([np.inf])
        # Where no row is curved within its reach, one wide band is as good as many narrow ones.
        for radius in math.sqrt(dimension) + np.array(_BANDS[5:] if expansion.gentle else _BANDS):
            fresh = np.linspace(edges[-1], radius, 100 if len(floors) else 1000)
            bound = expansion.radial_bound(radius, damping)
            rise = bound.on_shells(fresh[:-1], fresh[1:])
            if len(floors) and damping == _DAMPING and not rise[-1] > floors[-1] * radius / edges[-1]:
                damping = _FULL_DAMPING
                bound = expansion.radial_bound(radius, damping)
                rise = np.maximum(rise, bound.on_shells(fresh[:-1], fresh[1:]))
            # Convex rows that have risen by some radius go on rising at least as steeply.
            rise = np.maximum(rise, steepness * fresh[:-1] - self.lift) if steepness > 0 else rise
            edges, floors = np.r_[edges, fresh[1:]], np.r_[floors, rise]
            volumes = dimension * np.log(edges[1:]) + np.log1p(-((edges[:-1] / edges[1:]) ** dimension))
            shells = volumes - math.log(dimension) - floors
            outer = bound if convex is expansion else convex.radial_bound(radius, damping)
            steepness = max(steepness, float(outer.on_shells(edges[-1:], edges[-1:])[0]) / radius)
            if not steepness > 0:
                continue
            # Any smaller height is valid too; the cap keeps the tail's mass from underflowing.
            height = min(steepness * radius, dimension + 300.0)
            tail = self.lift + math.lgamma(dimension) + math.log(gammaincc(dimension, height))
            tail -= dimension * math.log(height / radius)
            masses = np.r_[shells, tail]
            if np.logaddexp.reduce(masses) < np.logaddexp.reduce(best):
                best, self.edges, self.floors, self.height = masses, edges, floors, height
            if tail < np.logaddexp.reduce(shells) - 4:
                break
        return best

    def _choose_squeezes(self, expansion: Expansion) -> list[Squeeze]:
        """The choice changes no decision, so its trial points can be the same in every run."""
        generator, exact = np.random.default_rng(0), Exact(expansion.target)
        points, radii, floors = self._points(generator, 512)
        near = max(float(np.quantile(radii, 0.95)), math.sqrt(self.dimension) + 3)
        squeezes: list[Squeeze] = [] if expansion.gentle else [expansion.floor(float(np.quantile(radii, 0.97)))]
        squeezes.append(expansion.taylor(near))
        tall = expansion.target.rows > MOST_SCREENED_ROWS
        squeezes += [] if tall else [Screen(expansion.target)]
        chosen = cheapest_sequence(squeezes, exact, points, radii, floors + generator.standard_exponential(len(radii)))
        # With many rows, even the rare far points are worth a squeeze of their own.
        return [*chosen, *([expansion.taylor(4 * near)] if tall else []), exact]

    def _points(self, generator: np.random.Generator, count: int) -> tuple[Floats, Floats, Floats]:
        """Points from the envelope, their radii, and the least rise that it assumes at each."""
        dimension = self.dimension
        shell = np.searchsorted(self.cumulative[:-1], generator.random(count), side="right")
        uniform = 1 - generator.random(count)
        tail = shell == len(self.floors)
        shell[tail] = 0
        inner, outer, floors = self.edges[shell], self.edges[shell + 1], self.floors[shell]
        hole = (inner / outer) ** dimension
        radii = outer * (hole + uniform * (1 - hole)) ** (1 / dimension)
        if tail.any():
            rise = gammainccinv(dimension, uniform[tail] * gammaincc(dimension, self.height))
            radii[tail], floors[tail] = rise * self.edges[-1] / self.height, rise - self.lift
        points = generator.standard_normal((dimension, count))
        points *= radii / np.sqrt(np.einsum("ij,ij->j", points, points))
        return points, radii, floors

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        points, radii, floors = self._points(generator, len(thresholds))
        floors -= self.kinks.energy(points)
        log_weights, work = np.empty_like(radii), len(radii) * _work.direction(self.dimension)
        undecided, rest = np.arange(len(radii)), points
        for squeeze in self.squeezes:
            with np.errstate(over="ignore", invalid="ignore"):
                least, most = squeeze.bounds(rest, radii)
            work += len(radii) * squeeze.work
            low, high = floors - most, floors - least
            accepted = thresholds < low
            log_weights[undecided] = np.where(accepted, low, high)
            left = np.flatnonzero(~(accepted | (thresholds > high)))
            if not len(left):
                break
            undecided, rest = undecided[left], rest.take(left, axis=1)
            radii, floors, thresholds = radii[left], floors[left], thresholds[left]
        return Proposals((self.basis @ points).T + self.centre, log_weights, work)

    def spread(self, direction: Floats) -> Spread:
        middle, length = float(direction @ self.centre), float(np.linalg.norm(direction @ self.basis))
        # The tail's radius is a Gamma law past a point, and is cut into shells too.
        rises, unit = self.height + np.arange(41.0), self.edges[-1] / self.height
        beyond = self.chances[-1] * gammaincc(self.dimension, rises) / gammaincc(self.dimension, self.height)
        chances = np.r_[self.chances[:-1], -np.diff(beyond), beyond[-1]]
        reach = length * np.r_[self.edges[1:], unit * rises[1:], unit * rises[-1]]
        # Being log-concave, that law's mean excess is below its mean.
        return Spread(chances, middle - reach, middle + reach, float(beyond[-1] * length * self.dimension * unit))
