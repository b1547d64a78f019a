"""The same map Theta, with the rows whose T is a single quadratic summed once and for all into a tensor."""

from dataclasses import replace

import numpy as np

from montecert.exact import _work
from montecert.exact._row_maps import RowMaps
from montecert.exact._tensors import cubic_tensor
from montecert.exact._transport_map import Solved, TransportMap
from montecert.models import gram
from montecert.rounding import Floats, Reals


class Shortcut(TransportMap):
    """It solves only for points where every such row is within its cells, which is nearly all of them.

    Below the other rows' slopes come the entries of the quadratic rows' share of the Jacobian.
    """

    steps = 8

    def __init__(self, blocks: list[RowMaps]) -> None:
        super().__init__([block for block in blocks if not block.quadratic])
        size = self.dimension
        self.constant, jacobian, self.spans = np.zeros((size, 1)), np.zeros((size, size, size + 1)), []
        for block in (block for block in blocks if block.quadratic):
            design, weight = block.rows.ridge.design, block.rows.weight
            value, slope, bend = block.at_origin()
            self.constant += design.T @ (weight * value)
            jacobian[:, :, :-1] += cubic_tensor(design, weight * bend)
            jacobian[:, :, -1] += gram(design, weight * slope)
            # These rows give each argument's place among its cells, from -1 to 1.
            span = np.hstack([design, -block.ends.mean(axis=1, keepdims=True)]) * 2 / np.diff(block.ends)
            self.spans.append(span.astype(np.float32))
        self.linear = jacobian[:, :, -1].copy()
        self.tensors = {kind: jacobian.reshape(size**2, -1).astype(kind) for kind in (np.float32, np.float64)}
        self.height += size**2
        self.map_work += _work.transport_map(size**2, size) / 3
        self.product_work += _work.transport_product(size**2, 0) / 2

    def _shares(self, slopes: Reals) -> Reals:
        return slopes[len(self.rows) :].reshape(self.dimension, self.dimension, -1)

    def _apply(self, extended: Reals) -> tuple[Floats, Reals]:
        images, slopes = super()._apply(extended)
        np.matmul(self.tensors[extended.dtype.type], extended, out=slopes[len(self.rows) :])
        # A quadratic map changes by the mean of its Jacobians at the two ends.
        points = extended[:-1]
        images += self.constant + (self.linear @ points + np.einsum("ijb,jb->ib", self._shares(slopes), points)) / 2
        return images, slopes

    def _product(self, slopes: Reals, directions: Reals) -> Reals:
        return np.asarray(
            super()._product(slopes, directions) + np.einsum("ijb,jb->ib", self._shares(slopes), directions)
        )

    def invert(self, targets: Floats) -> tuple[list[Solved], float]:
        groups, work = super().invert(targets)
        kept = []
        for group in groups:
            extended = np.vstack([group.points, np.ones(len(group.places))]).astype(np.float32)
            reach = np.max([np.abs(span @ extended).max(axis=0) for span in self.spans], axis=0)
            # The margin is far above float32's rounding.
            inside = reach < 0.99
            if not inside.all():
                group = replace(
                    group,
                    places=group.places[inside],
                    points=group.points[:, inside],
                    slopes=group.slopes.compress(inside, axis=1),
                )
            kept.append(group)
        return kept, work + targets.shape[1] * _work.transport_product(sum(map(len, self.spans)), self.dimension) / 2

    def _traces(self, slopes: Reals) -> Floats:
        return np.asarray(super()._traces(slopes) + np.trace(self._shares(slopes)))

    def least_log_determinants(self, slopes: Reals) -> Floats:
        return np.full(slopes.shape[1], -np.inf)

    def _jacobians(self, slopes: Reals) -> Floats:
        return np.asarray(super()._jacobians(slopes) + self._shares(slopes).transpose(2, 0, 1))
