"""The transport envelope for rows with group effects, at a cost that is linear in the number of levels."""

from typing import cast

import numpy as np
from scipy.sparse import csr_array

from montecert.exact import _work
from montecert.exact._row_maps import RowMaps, TiltedRows
from montecert.exact._transport import TransportEnvelope
from montecert.exact._transport_map import Solved, TransportMap
from montecert.models import LevelRidge, ShiftedRidge
from montecert.rounding import Floats, Mask, Reals

_PRECISIONS = (np.dtype(np.float32), np.dtype(np.float64))


class ShiftedMap(TransportMap):
    """Theta of the coefficients. A point lists them and then the effects, which only shift the rows."""

    def __init__(self, blocks: list[RowMaps]) -> None:
        super().__init__(blocks)
        self.columns, ridges = self.dimension, [cast(ShiftedRidge, block.rows.ridge) for block in blocks]
        self.levels, self.index = ridges[0].levels, np.concatenate([ridge.index for ridge in ridges])
        self.loading = np.concatenate([ridge.loading[:, 0] for ridge in ridges])
        self.widths = np.concatenate([block.width[:, 0] for block in blocks])
        self.locate = {kind: np.vstack([block.tables[kind][0] for block in blocks]) for kind in _PRECISIONS}
        self.gather = {kind: np.hstack([block.tables[kind][-1] for block in blocks]) for kind in _PRECISIONS}
        self.shift = {kind: (self.loading / self.widths).astype(kind)[:, None] for kind in _PRECISIONS}
        self.map_work = _work.level_map(self.height, self.columns)

    def _values(self, extended: Reals) -> tuple[Reals, Reals]:
        """Each row's T and slope."""
        kind, start = extended.dtype, 0
        coefficients, effects = extended[[*range(self.columns), -1]], extended[self.columns : -1]
        values, slopes = np.empty((2, self.height, extended.shape[1]), kind)
        for block in self.blocks:
            rows = slice(start, start := start + len(block.width))
            position = effects.take(self.index[rows], axis=0)
            np.multiply(position, self.shift[kind][rows], out=position)
            position += self.locate[kind][rows] @ coefficients
            values[rows] = block.transform(position, slopes[rows])
        return values, slopes

    def _apply(self, extended: Reals) -> tuple[Floats, Reals]:
        values, slopes = self._values(extended)
        return (self.gather[extended.dtype] @ values).astype(np.float64, copy=False), slopes


class LevelMap(ShiftedMap):
    """Theta of the coefficients and the effects together, whose Jacobian is an arrow."""

    def __init__(self, blocks: list[RowMaps]) -> None:
        super().__init__(blocks)
        self.dimension += self.levels
        weights = np.concatenate([block.rows.weight[:, 0] for block in blocks])
        scaled = self.loading * np.sqrt(weights / self.widths)
        totals = self._by_level((weights * self.loading)[:, None])
        self.totals = {kind: totals.astype(kind) for kind in _PRECISIONS}
        self.single_loading = scaled.astype(np.float32)[:, None]
        self.single_totals = self._by_level(scaled[:, None]).astype(np.float32)
        self.border = self._by_level(np.column_stack([self.rows, scaled]) * scaled[:, None])
        self.product_work = _work.level_product(self.height, self.columns)
        self.determinant_work = _work.level_determinant(self.height, self.columns, self.levels)

    def _by_level(self, entries: Floats) -> csr_array:
        """The matrix that sums, over each level's rows, each column of `entries` times a value for the row."""
        count = entries.shape[1]
        places = self.index[:, None] * count + np.arange(count), np.indices(entries.shape)[0]
        return csr_array((entries.ravel(), tuple(map(np.ravel, places))), (self.levels * count, self.height))

    def _apply(self, extended: Reals) -> tuple[Floats, Reals]:
        values, slopes = self._values(extended)
        images = self.gather[extended.dtype] @ values, self.totals[extended.dtype] @ values
        return np.concatenate(images, dtype=np.float64), slopes

    def _product(self, slopes: Reals, directions: Reals) -> Reals:
        moves = directions[self.columns :].take(self.index, axis=0)
        moves *= self.single_loading
        moves += self.single_rows @ directions[: self.columns]
        moves *= slopes
        return np.concatenate([self.single_rows.T @ moves, self.single_totals @ moves])

    def log_determinants(self, slopes: Reals) -> Floats:
        border = (self.border @ slopes).T.reshape(slopes.shape[1], self.levels, -1)
        diagonal = border[:, :, -1:]
        cross = border[:, :, :-1] / np.sqrt(diagonal)
        factors = np.linalg.cholesky(self._jacobians(slopes) - cross.transpose(0, 2, 1) @ cross)
        square = 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(square + np.log(diagonal).sum(axis=(1, 2)))


class LevelEnvelope(TransportEnvelope):
    """For a `LevelSum`, or for a sum of `ShiftedRidge`s whose effects follow the targets given to `propose_at`."""

    batch_size, block_size = 2**19, 2**16
    # A ladder's rungs share out each batch.
    most_points = 512

    def _quadratic_rows(self, mapped: list[TiltedRows]) -> list[Mask]:
        return [np.zeros(len(rows.ridge), bool) for rows in mapped]

    def _equip(self, blocks: list[RowMaps]) -> None:
        self.maps = [(LevelMap if isinstance(blocks[0].rows.ridge, LevelRidge) else ShiftedMap)(blocks)]
        self.point_work = _work.data_pass(self.target) + _work.level_search(self.dimension)

    def _weigh(
        self, theta: TransportMap, groups: list[Solved], targets: Floats, thresholds: Floats
    ) -> tuple[Floats, float]:
        """The exact log weights: with so many dimensions, cheap bounds on the determinant would decide few."""
        rise = self.target.energy(np.hstack([group.points for group in groups])) - self.target.origin_energy
        determinants = np.concatenate([theta.log_determinants(group.slopes) for group in groups])
        return self._base(targets) - rise - determinants, len(rise) * (self.point_work + theta.determinant_work)
