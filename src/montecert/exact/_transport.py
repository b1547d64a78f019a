"""The transport envelope for sums of convex rows. The proof is in docs/proofs.md."""

import math
from dataclasses import replace

import numpy as np

from montecert.errors import EnvelopeError, NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Envelope, Proposals
from montecert.exact._row_maps import RowMaps, TiltedRows
from montecert.exact._squeezes import MOST_SCREENED_ROWS, Exact, Screen
from montecert.exact._transport_map import Solved, TransportMap
from montecert.exact._transport_shortcut import Shortcut
from montecert.exact._transport_tuning import resolvable, tune
from montecert.models import RidgeSum
from montecert.rounding import FUNCTION_ERROR, Floats, Mask, sum_error


def _split(tuned: list[TiltedRows]) -> tuple[list[TiltedRows], list[TiltedRows]]:
    """The rows that get a map, and the rows that get a tangent."""
    # A tangent costs about half the row's leverage in acceptance, and a map costs its share of the work.
    ordered = np.sort(np.concatenate([rows.leverage[:, 0] for rows in tuned]))
    cheap = (ordered * np.arange(len(ordered), 0, -1) < 0.8) & (np.cumsum(ordered) < 0.5)
    least = ordered[np.argmin(cheap)]
    masks = [resolvable(rows) & (rows.leverage[:, 0] >= least) for rows in tuned]
    return (
        [rows[mask] for rows, mask in zip(tuned, masks, strict=True) if mask.any()],
        [rows[~mask] for rows, mask in zip(tuned, masks, strict=True) if not mask.all()],
    )


def _touching(rows: TiltedRows) -> TiltedRows:
    """The rows with tilts that are slopes at their anchors. At the kink of |s|, any from -1 to 1 is one."""
    ridge = rows.ridge
    if ridge.shape.smooth:
        return replace(rows, tilt=ridge.slope(rows.anchor))
    return replace(
        rows,
        anchor=-ridge.offset,
        tilt=np.clip(rows.tilt, -ridge.weight - ridge.tilt, ridge.weight - ridge.tilt),
    )


def _tame(mapped: list[TiltedRows], dimension: int) -> list[Mask]:
    """The rows so nearly Gaussian that one quadratic serves as their map, if there are enough to pay for a tensor."""
    # A quadratic costs acceptance in proportion to these, and saves the row's share of the work.
    losses = [(rows.leverage * rows.spread**2)[:, 0] + (0 if rows.ridge.shape.smooth else np.inf) for rows in mapped]
    count = sum(map(len, losses))
    limit = min(6 / count, max(float(loss.max()) for loss in losses))
    masks = [(loss < limit) & (rows.spread[:, 0] < 0.6) for rows, loss in zip(mapped, losses, strict=True)]
    enough = sum(int(mask.sum()) for mask in masks) > max(dimension**2, count / 2, 200)
    return [mask & enough for mask in masks]


class TransportEnvelope(Envelope):
    """Propose z from the standard normal law and solve Theta(u) = z, where Theta = sum of weight_i T_i a_i."""

    method = "transport"
    # Rows times points: in a batch, which shares its reads of the tables, and in one block of it.
    batch_size, block_size = 2**21, 2**18
    most_points = 8192
    facts = (
        "the energy is a sum of convex rows, and of heavy-tailed priors that are bounded by their peaks",
        "each row's inequality holds on every cell and along both tails, with rounding absorbed",
        "every proposal's equation was solved to 1e-9",
    )

    def __init__(self, target: RidgeSum, centre: Floats, basis: Floats) -> None:
        """`centre` and `basis` should roughly whiten the target's convex part."""
        self.dimension = target.dimension
        self.constant_rounding = target.constant_rounding
        with np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore"):
            middle, tuned = tune(target.convex_part().moved(centre, basis))
            mapped = _split(tuned)[0]
            skeleton = replace(target, ridges=tuple(rows.ridge for rows in mapped))
            self.centre = centre + target.carry(basis, middle)
            self.basis = target.compose(basis, skeleton.whitening([rows.weight for rows in mapped]))
            target.check_move(self.centre, self.basis)
            self.target = target.moved(self.centre, self.basis)
            self.rounding = self.target.energy_rounding()
            final = zip(tuned, self.target.convex_part().ridges, strict=True)
            self._prove(*_split([replace(rows, ridge=ridge) for rows, ridge in final]))
        if not math.isfinite(self.log_bound):
            raise NoExactRouteError("the transport envelope has no finite bound in float64")

    def _prove(self, mapped: list[TiltedRows], tangent: list[TiltedRows]) -> None:
        dimension, count = self.dimension, self.target.rows
        # Shrink the weights so that (1 - doubt) I <= G <= I, rounding included.
        skeleton = replace(self.target, ridges=tuple(rows.ridge for rows in mapped))
        error = skeleton.distance_from_identity([rows.weight for rows in mapped])
        error += 2 * sum_error(count + dimension) * dimension
        doubt = 4 * error + 100 * FUNCTION_ERROR
        if not doubt < 1e-3:
            raise NoExactRouteError("the rows are too ill-conditioned for float64")
        mapped = [replace(rows, weight=rows.weight / (1 + error)) for rows in mapped]
        mapped = [replace(rows, leverage=rows.weight * rows.ridge.lengths**2) for rows in mapped]
        tangent = [_touching(rows) for rows in tangent]

        def imbalance() -> Floats:
            return sum((rows.ridge.pull(rows.tilt) for rows in mapped + tangent), np.zeros(dimension))

        pull = imbalance()[:, None]
        mapped = [replace(rows, tilt=rows.tilt - rows.weight * rows.ridge.moves(pull)) for rows in mapped]
        residual = float(np.linalg.norm(imbalance()))
        residual += sum_error(count) * sum(
            float((np.abs(rows.tilt) * rows.ridge.lengths).sum()) for rows in mapped + tangent
        )
        bounds = [self.target.log_constant, dimension * (math.log(2 * math.pi) / 2 - math.log1p(-doubt))]
        for rows in tangent:
            value_size, slope_size = rows.ridge.magnitudes(rows.anchor)
            residual += FUNCTION_ERROR * float((slope_size * rows.ridge.lengths).sum())
            rounding = FUNCTION_ERROR * (value_size + slope_size * np.abs(rows.anchor))
            bounds.append(math.fsum((rounding - rows.energy(rows.anchor))[:, 0]))

        masks = self._quadratic_rows(mapped)
        tame = sum(int(mask.sum()) for mask in masks)
        height = sum(map(len, masks)) - tame + (dimension**2 if tame else 0)
        self.batch = int(np.clip(self.batch_size // height, 64, self.most_points))
        blocks: list[RowMaps] = []
        for whole, mask in zip(mapped, masks, strict=True):
            for quadratic in set(mask.tolist()):
                rows = whole[mask == quadratic]
                ends = rows.span()
                cells = rows.cells_needed(ends)
                order = np.argsort(cells, kind="stable")
                size = min(self.batch, 256) if quadratic else self.batch
                for chosen in np.array_split(order, math.ceil(len(order) * size / self.block_size)):
                    piece, most = rows[chosen], int(cells[chosen].max())
                    drift = piece.weight * piece.ridge.lengths * residual / (1 - doubt)
                    blocks.append(RowMaps(piece, ends[chosen], most, drift, doubt, quadratic=quadratic))
        bounds += [block.log_bound for block in blocks]
        self.log_bound = math.fsum(bounds) + FUNCTION_ERROR * math.fsum(map(abs, bounds))
        self.doubt, self.tilted, self.imbalance = doubt, mapped + tangent, residual / (1 - doubt)
        self._equip(blocks)

    def _quadratic_rows(self, mapped: list[TiltedRows]) -> list[Mask]:
        return _tame(mapped, self.dimension)

    def _equip(self, blocks: list[RowMaps]) -> None:
        """Set up what proposals need."""
        self.exact = Exact(self.target)
        self.screen = self.exact if self.target.rows > MOST_SCREENED_ROWS else Screen(self.target)
        self.maps = [*([Shortcut(blocks)] if any(block.quadratic for block in blocks) else []), TransportMap(blocks)]

    def _base(self, targets: Floats) -> Floats:
        """The log weight, plus the rise in energy and log det J."""
        constant = self.dimension * math.log(2 * math.pi) / 2 + self.target.log_constant - self.log_bound
        return np.asarray((targets[: self.dimension] ** 2).sum(axis=0) / 2 + (constant - self.target.origin_energy))

    def _weigh(
        self, theta: TransportMap, groups: list[Solved], targets: Floats, thresholds: Floats
    ) -> tuple[Floats, float]:
        """The log weights of the groups' points in turn, or bounds that decide them, and the work."""
        points, dimension = np.hstack([group.points for group in groups]), self.dimension
        radii = np.linalg.norm(points, axis=0)
        # The log weight is `base`, less the rise in energy, less log det J. Each is known within bounds,
        # which are narrowed only for the proposals that they leave undecided.
        base = self._base(targets)
        least, most = self.screen.bounds(points, radii)
        margin = 100 * dimension * self.doubt
        large = np.concatenate([theta.most_log_determinants(group.slopes) for group in groups]) + margin
        small, work = np.full(len(radii), -np.inf), len(radii) * self.screen.work

        def undecided() -> Mask:
            return np.asarray(~((thresholds < base - most - large) | (thresholds > base - least - small)))

        wanted = undecided()
        parts = np.split(wanted, np.cumsum([len(group.places) for group in groups]))
        slopes = np.hstack([group.slopes.compress(part, axis=1) for group, part in zip(groups, parts, strict=False)])
        small[wanted] = theta.least_log_determinants(slopes) - margin
        slopes, wanted = slopes.compress(undecided()[wanted], axis=1), undecided()
        if wanted.any():
            small[wanted] = large[wanted] = theta.log_determinants(slopes)
            work += int(wanted.sum()) * theta.determinant_work
        if (wanted := undecided()).any():
            least[wanted] = most[wanted] = self.exact.bounds(points[:, wanted], radii[wanted])[0]
            work += int(wanted.sum()) * self.exact.work
        low, high = base - most - large, base - least - small
        return np.where(thresholds < low, low, high), work

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        return self.propose_at(generator.standard_normal((self.dimension, len(thresholds))), thresholds)

    def propose_at(self, targets: Floats, thresholds: Floats) -> Proposals:
        """The proposals that Theta takes to the columns of `targets`."""
        points, log_weights, work = np.empty_like(targets), np.empty(len(thresholds)), 0.0
        pending = np.arange(len(thresholds))
        for theta in self.maps:
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                groups, solving = theta.invert(targets[:, pending])
                if not (groups := [group for group in groups if len(group.places)]):
                    continue
                places = pending[np.concatenate([group.places for group in groups])]
                points[:, places] = np.hstack([group.points for group in groups])
                log_weights[places], weighing = self._weigh(theta, groups, targets[:, places], thresholds[places])
            pending, work = np.setdiff1d(pending, places, assume_unique=True), work + solving + weighing
            if not len(pending):
                moves = self.target.carry(self.basis, points[: self.dimension])
                return Proposals(moves.T + self.centre, log_weights, work + len(thresholds) * _work.PROPOSAL)
        raise EnvelopeError("Newton's method did not solve for a proposal, and skipping it would bias the draws.")
