"""Symmetric tensors of order three: building, bounding and evaluating them."""

import math

import numpy as np

from montecert.rounding import Floats, least_eigenvalue_bound, sum_error


def cubic_tensor(design: Floats, weights: Floats) -> Floats:
    """The sum of weight_i a_i a_i a_i, built from the entries that symmetry does not repeat."""
    dimension = design.shape[1]
    tensor = np.zeros((dimension,) * 3)
    columns = np.ascontiguousarray(design.T)
    for first in range(dimension if len(design) else 0):
        rest = columns[first:]
        face = (rest * (weights[:, 0] * columns[first])) @ rest.T
        tensor[first, first:, first:] = tensor[first:, first, first:] = tensor[first:, first:, first] = face
    return tensor


def majorant(tensor: Floats) -> Floats:
    """A matrix B with |S(u, u, u)| <= |u| u'Bu, proved by checking sum_k S_k B^-1 S_k <= B."""
    dimension = len(tensor)
    identity, size = np.eye(dimension), float(np.linalg.norm(tensor))
    if not 1e-12 < size < 1e100:
        return 1.001 * size * identity
    unit = tensor / size

    def image(matrix: Floats) -> Floats:
        return np.tensordot(unit @ np.linalg.inv(matrix), unit, axes=([0, 2], [0, 1]))

    matrix = identity / dimension
    for _ in range(8):
        matrix = (matrix + image(matrix)) / 2 + 1e-4 * identity
    root = np.linalg.inv(np.linalg.cholesky(matrix))
    matrix = matrix * math.sqrt(np.linalg.eigvalsh(root @ image(matrix) @ root.T)[-1]) + 1e-3 * identity
    rounding = sum_error(dimension**2) * dimension * 1e6
    # The Frobenius norm is a cruder bound that needs no check.
    return size * (matrix if least_eigenvalue_bound(matrix - image(matrix)) > rounding else 1.001 * identity)


class CubicPolynomial:
    """gradient . u + hessian(u, u) / 2 + cubic(u, u, u) / 6."""

    def __init__(self, gradient: Floats, hessian: Floats, cubic: Floats) -> None:
        self.gradient, self.half_hessian = gradient[:, None], hessian / 2
        # Each product of three coordinates is counted once, under its first index.
        self.faces = [cubic[first, first:, first:] / 2 for first in range(len(cubic))]
        for face in self.faces:
            face[0, 1:] /= 2
            face[1:, 0] /= 2
            face[0, 0] /= 3

    def __call__(self, points: Floats) -> Floats:
        """The value at each column of `points`."""
        inner = self.half_hessian @ points + self.gradient
        for first, face in enumerate(self.faces):
            inner[first] += np.einsum("ik,ik->k", face @ points[first:], points[first:])
        return np.asarray(np.einsum("ik,ik->k", inner, points))
