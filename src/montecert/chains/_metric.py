"""Linear maps under which the posterior is close to a standard normal.

Each minimises the Fisher divergence from that normal, whose solution is the matrix geometric mean of Cov(x) and
the inverse of Cov(gradient). For a normal posterior it is exact from
d + 1 points, wherever they lie. Points are columns, and `position` serves NumPy and JAX alike.
"""

from typing import Any, NamedTuple

import numpy as np

from montecert.rounding import Floats

RANK = 8
# No fit changes a scale by more than this, so that a flat direction or a wild gradient does bounded harm.
_MOST_CHANGE = 100.0


class Dense(NamedTuple):
    """position = centre + matrix z."""

    centre: Floats
    matrix: Floats
    inverse: Floats

    def position(self, whitened: Any) -> Any:
        """From whitened coordinates to the model's."""
        return self.centre + self.matrix @ whitened

    def whiten(self, positions: Floats) -> Floats:
        """The inverse of `position`."""
        return self.inverse @ (positions - self.centre)

    def gradient(self, whitened: Floats) -> Floats:
        """From gradients in whitened coordinates to gradients in the model's."""
        return self.inverse.T @ whitened

    def pull(self, gradients: Floats) -> Floats:
        """The inverse of `gradient`."""
        return self.matrix.T @ gradients

    @property
    def widths(self) -> Floats:
        """Each coordinate's standard deviation, as a column."""
        return np.asarray(np.linalg.norm(self.matrix, axis=1, keepdims=True))

    @property
    def log_volume(self) -> float:
        """The log of the determinant."""
        return float(np.linalg.slogdet(self.matrix)[1])

    def stretched(self, factors: Floats) -> Dense:
        """The same with each of the model's coordinates stretched about the centre."""
        return Dense(self.centre, factors * self.matrix, self.inverse / factors.T)

    def fitted(self, points: Floats, gradients: Floats) -> Dense:
        """A better map, from whitened points and gradients whose means are 0."""
        scale = _diagonal(points, gradients)
        factor, inverse = _geometric_mean(points / scale, gradients * scale)
        return Dense(self.centre, self.matrix @ (scale * factor), (inverse / scale.T) @ self.inverse)


class LowRank(NamedTuple):
    """position = centre + scale (z, with the orthonormal directions in `basis` multiplied by `stretch`)."""

    centre: Floats
    scale: Floats
    basis: Floats
    stretch: Floats

    def _along(self, points: Any, factors: Any) -> Any:
        return points + self.basis @ ((factors - 1) * (self.basis.T @ points))

    def position(self, whitened: Any) -> Any:
        """From whitened coordinates to the model's."""
        return self.centre + self.scale * self._along(whitened, self.stretch)

    def whiten(self, positions: Floats) -> Floats:
        """The inverse of `position`."""
        return np.asarray(self._along((positions - self.centre) / self.scale, 1 / self.stretch))

    def gradient(self, whitened: Floats) -> Floats:
        """From gradients in whitened coordinates to gradients in the model's."""
        return np.asarray(self._along(whitened, 1 / self.stretch) / self.scale)

    def pull(self, gradients: Floats) -> Floats:
        """The inverse of `gradient`."""
        return np.asarray(self._along(self.scale * gradients, self.stretch))

    @property
    def widths(self) -> Floats:
        """Each coordinate's standard deviation, as a column."""
        return np.asarray(self.scale * np.sqrt(np.abs(1 + self.basis**2 @ (self.stretch**2 - 1))))

    @property
    def log_volume(self) -> float:
        """The log of the determinant."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def stretched(self, factors: Floats) -> LowRank:
        """The same with each of the model's coordinates stretched about the centre."""
        return self._replace(scale=factors * self.scale)

    def dense(self) -> Dense:
        """The same map as a matrix."""
        identity = np.eye(len(self.scale))
        matrix, inverse = self._along(identity, self.stretch), self._along(identity, 1 / self.stretch)
        return Dense(self.centre, self.scale * matrix, inverse / self.scale.T)

    def fitted(self, points: Floats, gradients: Floats) -> LowRank:
        """A better map, from whitened points and gradients whose means are 0."""
        # Scales are judged with the known directions whitened, so that one long direction does not distort them.
        change = _diagonal(points, gradients)
        # This sum vanishes along every direction that is already right, so the wrong ones stand out from the noise.
        # One half of the chains proposes them and the other measures them, which discounts chance extremes.
        guesses = leading((points / change + gradients * change)[:, ::2], 2 * RANK)
        points, gradients = (
            self._along(points, self.stretch) / change,
            self._along(gradients, 1 / self.stretch) * change,
        )
        space = np.linalg.qr(np.hstack([self.basis / change, guesses]))[0]
        points, gradients = space.T @ points[:, 1::2], space.T @ gradients[:, 1::2]
        # A second pass removes what the first one's ridge cost a very long direction.
        factor, inverse = _geometric_mean(points, gradients)
        factor = factor @ _geometric_mean(inverse @ points, factor.T @ gradients)[0]
        directions, stretch, _ = np.linalg.svd(factor)
        chosen = np.argsort(-np.abs(np.log(stretch)))[:RANK]
        return LowRank(self.centre, self.scale * change, space @ directions[:, chosen], stretch[chosen, None])


Metric = Dense | LowRank


def isotropic(centre: Floats, scale: float, *, dense: bool) -> Metric:
    """The map that only shifts and scales."""
    size = len(centre)
    if dense:
        return Dense(centre, scale * np.eye(size), np.eye(size) / scale)
    basis = np.linalg.qr(np.cos(np.outer(np.arange(size) + 0.5, np.arange(RANK)) * np.pi / size))[0]
    return LowRank(centre, np.full((size, 1), scale), basis, np.ones((RANK, 1)))


def growth(earlier: Metric, later: Metric) -> float:
    """How many times wider the later map is than the earlier, along the one of its axes that has grown most."""
    axes = later.basis if isinstance(later, LowRank) else np.eye(len(later.centre))
    return float(np.linalg.norm(earlier.whiten(later.position(axes) - later.centre + earlier.centre), axis=0).max())


def _diagonal(points: Floats, gradients: Floats) -> Floats:
    spread, pull = (np.einsum("ij,ij->i", values, values)[:, None] + 1e-200 for values in (points, gradients))
    return np.asarray(np.clip(spread**0.25 / pull**0.25, 1 / _MOST_CHANGE, _MOST_CHANGE))


def leading(values: Floats, count: int) -> Floats:
    """Roughly the directions in which the columns vary most."""
    space = values[:, -count - 4 :]
    for _ in range(3):
        space = np.linalg.qr(values @ (values.T @ space))[0]
    projected = space.T @ values
    return np.asarray(space @ np.linalg.eigh(projected @ projected.T)[1][:, -count:])


def _geometric_mean(points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """A factor of the geometric mean, and its inverse."""
    size, count = points.shape
    spread, pull = points @ points.T, gradients @ gradients.T
    # Directions that the points do not span keep their scale.
    ridge = 1e-5 if count >= 4 * size else 1e-2
    level = np.sqrt(np.trace(spread)) * np.sqrt(np.trace(pull)) / size
    for matrix in (spread, pull):
        matrix += (ridge * level + 1e-12 * np.trace(matrix) + 1e-100) * np.eye(size)
    root = np.linalg.cholesky(pull)
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    widths = np.maximum(values, 1e-15 * values[-1]) ** 0.25
    return np.linalg.solve(root.T, vectors * widths), (root @ vectors / widths).T


def refit(metric: Metric, points: Floats, gradients: Floats) -> Metric:
    """The map fitted to points and gradients in the whitened coordinates of `metric`."""
    lengths = np.linalg.norm(gradients, axis=0)
    gradients = gradients * np.minimum(1, 3 * np.median(lengths) / (lengths + 1e-300))
    mean, pull = points.mean(axis=1, keepdims=True), gradients.mean(axis=1, keepdims=True)
    fitted = metric.fitted(points - mean, gradients - pull)._replace(centre=np.zeros_like(mean))
    # The centre takes a Newton step, of bounded length.
    step = fitted.pull(metric.gradient(pull))
    step *= min(1.0, np.sqrt(len(step)) / (float(np.linalg.norm(step)) + 1e-300))
    return fitted._replace(centre=metric.position(mean) + fitted.position(step))
