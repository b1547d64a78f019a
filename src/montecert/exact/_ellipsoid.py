"""The ellipsoid envelope with a squeeze, for tall data. The proof is in docs/proofs.md."""

import math

import numpy as np
from scipy.special import gammaincc, gammainccinv

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Envelope, Proposals, Spread
from montecert.exact._expansion import Expansion, RadialBound
from montecert.models import RidgeSum
from montecert.rounding import Floats

_SHELLS = 1500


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
        self.batch = max(256, 2**17 // dimension**2)
        with np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore"):
            expansion, bound = self._settle(target, centre, basis)
            target.check_move(self.centre, self.basis)
            self.origin = float(self.target.energy(np.zeros((dimension, 1)))[0])
            masses = self._cover(expansion, bound)
            total = float(np.logaddexp.reduce(masses))
            if not math.isfinite(total):
                raise NoExactRouteError(
                    "the posterior is too far from Gaussian for an ellipsoid to bound its tail"
                )
            self.chances = np.exp(masses - total)
            self.cumulative = np.cumsum(self.chances)
            self.squeeze = expansion.squeeze(math.sqrt(dimension) + 3)
        surface = math.log(2) + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)
        self.log_bound = self.target.log_constant - self.origin + surface + total

    def _settle(self, target: RidgeSum, centre: Floats, basis: Floats) -> tuple[Expansion, RadialBound]:
        """Move the coordinates until the bound is round and level at the radius where the mass lies."""
        typical = math.sqrt(self.dimension)
        for _ in range(4):
            self.centre, self.basis, self.target = centre, basis, target.moved(centre, basis)
            expansion = Expansion(self.target)
            bound = expansion.radial_bound(typical + 1.5)
            shape = bound.curvature - typical * bound.majorant
            if not np.isfinite(shape).all():
                break
            values, vectors = np.linalg.eigh(shape)
            pull = bound.gradient + typical**2 / 2 * bound.drift
            if (
                values[0] < 0.05
                or typical * np.linalg.norm(pull) + np.log(values / values[0]).sum() / 2 < 0.15
            ):
                break
            centre = centre - basis @ np.linalg.solve(bound.curvature, pull)
            basis = basis @ (vectors / np.sqrt(values))
        return expansion, bound

    def _cover(self, expansion: Expansion, bound: RadialBound) -> Floats:
        """Lay shells outward until the tail is light. Gives the log mass of each shell, then of the tail."""
        dimension = self.dimension
        convex = self.target.convex_part()
        convex_expansion = expansion if self.target.log_concave else Expansion(convex)
        # Heavy-tailed priors can fall by at most their energy at the origin.
        heavy = [ridge for ridge in self.target.ridges if not ridge.shape.convex]
        self.lift = sum(float(ridge.value(np.zeros((1, 1))).sum()) for ridge in heavy) * (1 + 1e-9)
        edges, floors = np.zeros(1), np.zeros(0)
        best = np.array([np.inf])
        for radius in bound.radius + np.array([0, 1, 2.5, 5, 9, 15, 25]):
            bound = bound if radius == bound.radius else expansion.radial_bound(radius)
            fresh = np.linspace(edges[-1], radius, _SHELLS // (3 if len(floors) else 1) + 1)
            rise = bound.on_shells(fresh[:-1], fresh[1:])
            edges, floors = np.r_[edges, fresh[1:]], np.r_[floors, rise]
            volumes = dimension * np.log(edges[1:]) + np.log1p(-((edges[:-1] / edges[1:]) ** dimension))
            shells = volumes - math.log(dimension) - floors
            outer = bound if convex_expansion is expansion else convex_expansion.radial_bound(radius)
            height = float(outer.on_shells(edges[-1:], edges[-1:])[0])
            if not height > 0:
                continue
            # Any smaller height is valid too; the cap keeps the tail's mass from underflowing.
            height = min(height, dimension + 300.0)
            tail = self.lift + math.lgamma(dimension) + math.log(gammaincc(dimension, height))
            tail -= dimension * math.log(height / radius)
            masses = np.r_[shells, tail]
            if np.logaddexp.reduce(masses) < np.logaddexp.reduce(best):
                best, self.edges, self.floors, self.height = masses, edges, floors, height
            if tail < np.logaddexp.reduce(shells) - 5:
                break
        return best

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        count, dimension = len(thresholds), self.dimension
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

        with np.errstate(over="ignore", invalid="ignore"):
            least, most = self.squeeze.bounds(points, radii)
        accepted = thresholds < floors - most
        log_weights = floors - np.where(accepted, most, least)
        undecided = ~(accepted | (thresholds > log_weights))
        if undecided.any():
            log_weights[undecided] = (
                floors[undecided] + self.origin - self.target.energy(points[:, undecided])
            )
        work = _work.squeeze(count, dimension) + _work.data_pass(self.squeeze.awkward.rows, count, dimension)
        work += _work.data_pass(self.target.rows, int(undecided.sum()), dimension)
        return Proposals(self.centre + points.T @ self.basis.T, log_weights, work)

    def spread(self, direction: Floats) -> Spread:
        middle, length = float(direction @ self.centre), float(np.linalg.norm(direction @ self.basis))
        reach = length * np.r_[self.edges[1:], self.edges[-1]]
        # The tail's radius is a Gamma law past a point; being log-concave, its mean excess is below its mean.
        overshoot = self.chances[-1] * length * self.dimension * self.edges[-1] / self.height
        return Spread(self.chances, middle - reach, middle + reach, float(overshoot))
