"""The transport envelope for sums of convex rows. The proof is in docs/proofs.md."""

import math
from dataclasses import replace

import numpy as np

from montecert.errors import EnvelopeError, NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Envelope, Proposals
from montecert.exact._row_maps import RowMaps, TiltedRows
from montecert.exact._transport_tuning import resolvable, tune
from montecert.models import RidgeSum, gram
from montecert.rounding import FUNCTION_ERROR, Floats, sum_error

_TOLERANCE = 1e-9
_NEWTON_STEPS = 300


def _split(tuned: list[TiltedRows]) -> tuple[list[TiltedRows], list[TiltedRows]]:
    """The rows that get a map, and the rows that get a tangent."""
    # A tangent costs about half the row's leverage in acceptance, and a map costs its share of the work.
    ordered = np.sort(np.concatenate([rows.leverage[:, 0] for rows in tuned]))
    cheap = (ordered * np.arange(len(ordered), 0, -1) < 0.7) & (np.cumsum(ordered) < 0.5)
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
    return replace(rows, anchor=-ridge.offset, tilt=np.clip(rows.tilt, -ridge.weight - ridge.tilt, ridge.weight - ridge.tilt))


def _lengths(rows: TiltedRows) -> Floats:
    return np.sqrt((rows.ridge.design**2).sum(axis=1, keepdims=True))


class TransportEnvelope(Envelope):
    """Propose z from the standard normal law and solve Theta(u) = z, where Theta = sum of weight_i T_i a_i."""

    method = "transport"
    facts = (
        "the energy is a sum of convex rows, and of heavy-tailed priors that are bounded by their peaks",
        "each row's inequality holds on every cell and along both tails, with rounding absorbed",
        "every proposal's equation was solved to 1e-9",
    )

    def __init__(self, target: RidgeSum, centre: Floats, basis: Floats) -> None:
        """`centre` and `basis` should roughly whiten the target's convex part."""
        self.dimension = dimension = target.dimension
        with np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore"):
            middle, tuned = tune(target.convex_part().moved(centre, basis))
            mapped = _split(tuned)[0]
            skeleton = RidgeSum(tuple(rows.ridge for rows in mapped), 0.0, dimension)
            self.centre = centre + basis @ middle
            self.basis = basis @ skeleton.whitening([rows.weight for rows in mapped])
            target.check_move(self.centre, self.basis)
            self.target = target.moved(self.centre, self.basis)
            final = zip(tuned, self.target.convex_part().ridges, strict=True)
            self._prove(*_split([replace(rows, ridge=ridge) for rows, ridge in final]))
        if not math.isfinite(self.log_bound):
            raise NoExactRouteError("the transport envelope has no finite bound in float64")

    def _prove(self, mapped: list[TiltedRows], tangent: list[TiltedRows]) -> None:
        dimension, count = self.dimension, self.target.rows
        # Shrink the weights so that (1 - doubt) I <= G <= I, rounding included.
        total = sum(gram(rows.ridge.design, rows.weight) for rows in mapped)
        error = (
            float(np.linalg.norm(total - np.eye(dimension))) + 2 * sum_error(count + dimension) * dimension
        )
        doubt = 4 * error + 100 * FUNCTION_ERROR
        if not doubt < 1e-3:
            raise NoExactRouteError("the rows are too ill-conditioned for float64")
        mapped = [replace(rows, weight=rows.weight / (1 + error)) for rows in mapped]
        mapped = [replace(rows, leverage=rows.weight * _lengths(rows) ** 2) for rows in mapped]
        tangent = [_touching(rows) for rows in tangent]

        def imbalance() -> Floats:
            return sum(
                (rows.tilt[:, 0] @ rows.ridge.design for rows in mapped + tangent), np.zeros(dimension)
            )

        pull = imbalance()[:, None]
        mapped = [replace(rows, tilt=rows.tilt - rows.weight * (rows.ridge.design @ pull)) for rows in mapped]
        residual = float(np.linalg.norm(imbalance()))
        residual += sum_error(count) * sum(
            float((np.abs(rows.tilt) * _lengths(rows)).sum()) for rows in mapped + tangent
        )
        bounds = [self.target.log_constant, dimension * (math.log(2 * math.pi) / 2 - math.log1p(-doubt))]
        for rows in tangent:
            value_size, slope_size = rows.ridge.magnitudes(rows.anchor)
            residual += FUNCTION_ERROR * float((slope_size * _lengths(rows)).sum())
            rounding = FUNCTION_ERROR * (value_size + slope_size * np.abs(rows.anchor))
            bounds.append(math.fsum((rounding - rows.energy(rows.anchor))[:, 0]))

        active = sum(len(rows.ridge) for rows in mapped)
        self.batch = int(np.clip(2**18 // active, 64, 2048))
        self.blocks: list[RowMaps] = []
        ordered = []
        for rows in mapped:
            ends = rows.span()
            cells = rows.cells_needed(ends)
            order = np.argsort(cells, kind="stable")
            for chosen in np.array_split(order, math.ceil(len(order) * self.batch / 2**15)):
                piece = rows[chosen]
                drift = piece.weight * _lengths(piece) * residual / (1 - doubt)
                self.blocks.append(RowMaps(piece, ends[chosen], int(cells[chosen].max()), drift, doubt))
                ordered.append(piece)
        bounds += [block.log_bound for block in self.blocks]
        self.log_bound = math.fsum(bounds) + FUNCTION_ERROR * math.fsum(map(abs, bounds))

        # With these rows, the Jacobian is the sum of slope_i a_i a_i' for the slopes that the blocks write.
        widths = np.vstack([block.width for block in self.blocks])
        weights = np.vstack([rows.weight for rows in ordered])
        self.rows = np.vstack([rows.ridge.design for rows in ordered]) * np.sqrt(weights / widths)
        self.single_rows = self.rows.astype(np.float32)
        self.leverages = np.concatenate([rows.leverage[:, 0] for rows in ordered])
        self.traces = self.leverages / widths[:, 0]
        self.log_widths = float(self.leverages @ np.log(widths[:, 0]))
        self.doubt = doubt

    def _map(self, points: Floats) -> tuple[Floats, Floats]:
        """Theta at each column of `points`, and the slopes of all rows there."""
        extended = np.vstack([points, np.ones(points.shape[1])])
        images, slopes = np.zeros_like(points), np.empty((len(self.rows), points.shape[1]))
        start = 0
        for block in self.blocks:
            stop = start + len(block.width)
            images += block.apply(extended, slopes[start:stop])
            start = stop
        return images, slopes

    def _newton_step(self, slopes: Floats, residual: Floats, size: Floats) -> tuple[Floats, int]:
        """Solve J step = residual roughly, by conjugate gradients in float32, which only steer the search."""
        single = slopes.astype(np.float32)
        remainder = (residual / size).astype(np.float32)
        # Solving more finely than Newton's own error, or than the tolerance, would be wasted.
        goal = np.maximum(np.clip(0.03 * size, 1e-5, 0.1), 0.3 * _TOLERANCE / size) ** 2
        step, direction = np.zeros_like(remainder), remainder.copy()
        square = np.ones(len(size), np.float32)
        for products in range(1, 3 * self.dimension + 3):  # noqa: B007
            moves = self.single_rows @ direction
            moves *= single
            image = self.single_rows.T @ moves
            length = square / (np.einsum("ij,ij->j", direction, image) + np.float32(1e-30))
            step += length * direction
            remainder -= length * image
            previous, square = square, np.einsum("ij,ij->j", remainder, remainder)
            if np.count_nonzero(square > goal) <= len(size) // 8:
                break
            direction *= square / (previous + np.float32(1e-30))
            direction += remainder
        return step * size, products

    def _solve(self, targets: Floats) -> tuple[Floats, Floats, float]:
        """The points that Theta takes to `targets`, the slopes there (one proposal a row), and the work."""
        count = targets.shape[1]
        solved, solved_slopes = np.empty_like(targets), np.empty((count, len(self.rows)))
        pending, points, step = np.arange(count), targets, np.zeros_like(targets)
        last_size, work = np.full(count, np.inf), 0.0
        for _ in range(_NEWTON_STEPS):
            trial = points + step
            images, slopes = self._map(trial)
            work += _work.transport_map(*slopes.shape, self.dimension)
            residual = targets - images
            size = np.sqrt(np.einsum("ij,ij->j", residual, residual))
            done = size <= _TOLERANCE
            if not np.isfinite(size).all():
                break
            if done.any():
                solved[:, pending[done]], solved_slopes[pending[done]] = trial[:, done], slopes.T[done]
                if done.all():
                    return solved, solved_slopes, work
                rest = ~done
                pending, size, last_size = pending[rest], size[rest], last_size[rest]
                targets, points, step, trial, residual, slopes = (
                    array.compress(rest, axis=1) for array in (targets, points, step, trial, residual, slopes)
                )
            # Theta is the gradient of a convex function, so a step that does not overshoot is progress too.
            better = (size < 0.9 * last_size) | (np.einsum("ij,ij->j", residual, step) >= 0)
            fresh, products = self._newton_step(slopes, residual, size)
            work += products * _work.transport_product(*slopes.shape, self.dimension)
            points, step = np.where(better, trial, points), np.where(better, fresh, step / 2)
            last_size = np.where(better, np.minimum(size, last_size), last_size)
        raise EnvelopeError(
            "Newton's method did not solve for a proposal, and skipping it would bias the draws."
        )

    def _log_determinants(self, slopes: Floats) -> Floats:
        jacobians = np.empty((len(slopes), self.dimension, self.dimension))
        columns = np.ascontiguousarray(self.rows.T)
        size = max(1, 2**16 // self.rows.size)
        for start in range(0, len(slopes), size):
            scaled = columns * slopes[start : start + size, None, :]
            jacobians[start : start + size] = (scaled.reshape(-1, len(self.rows)) @ self.rows).reshape(
                -1, self.dimension, self.dimension
            )
        return 2 * np.log(np.diagonal(np.linalg.cholesky(jacobians), axis1=1, axis2=2)).sum(axis=1)

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        count, dimension = len(thresholds), self.dimension
        normals = generator.standard_normal((dimension, count))
        points, slopes, work = self._solve(normals)
        base = (normals**2).sum(axis=0) / 2 - self.target.energy(points)
        base += self.target.log_constant + dimension * math.log(2 * math.pi) / 2 - self.log_bound
        # log det J lies between a geometric and an arithmetic mean of the slopes, which decide most proposals.
        lower = base - dimension * np.log(slopes @ self.traces / dimension)
        log_weights = base - (np.log(slopes) @ self.leverages - self.log_widths)
        margin = 100 * dimension * self.doubt
        undecided = ~((thresholds < np.minimum(lower, log_weights)) | (thresholds > log_weights + margin))
        undecided |= log_weights > 0
        log_weights[undecided] = base[undecided] - self._log_determinants(slopes[undecided])
        work += count * _work.data_pass(self.target)
        work += _work.transport_determinant(len(self.rows), int(undecided.sum()), dimension)
        return Proposals(self.centre + points.T @ self.basis.T, log_weights, work)
