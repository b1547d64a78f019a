"""The invariant measure of the random walk on a strongly connected graph."""

import math
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, bicgstab, splu, spsolve

from montecert.errors import EnvelopeError
from montecert.rounding import Floats, Integers
from montecert.stein._graph_input import Adjacency

# Operations of a banded factorisation that are cheaper than any iteration.
_DIRECT_WORK = 3e8
# A band of up to this many times a node's neighbours makes a line or a loop, on which iteration stalls.
_THIN = 3
# A cell holds at least this many times a node's neighbours.
_CELL = 5
_TOLERANCE = 1e-8
# How nearly each node's inflow must match its mass, however small that is.
_BALANCE = 1e-6
_MOST_SOLVES = 30


def _cells(steps: Adjacency, size: int) -> Integers:
    """Each node's cell: one node in `size` is a centre, and every node joins the nearest."""
    count = steps.shape[0]
    centres = np.arange(0, count, size, dtype=np.int32)
    # One search from an added node, which leads to all the centres, serves for all.
    targets, starts = np.r_[steps.indices, centres], np.r_[steps.indptr, steps.indptr[-1:] + len(centres)]
    rooted = sparse.csr_array((np.ones(len(targets)), targets, starts), shape=(count + 1, count + 1))
    parents = csgraph.breadth_first_order(rooted, count)[1][:count]
    parents[centres] = centres
    while (parents % size).any():
        parents = parents[parents]
    return np.asarray(parents // size, np.intp)


def _by_two_levels(steps: Adjacency, cells: Integers, anchor: Floats, guess: Floats) -> Floats:
    """BiCGSTAB settles each neighbourhood, and an exact solve for the cells' masses carries mass between them."""
    count, inflow, diagonal = len(guess), steps.T, 1 + anchor
    members = sparse.csr_array((np.ones(count), cells.astype(np.int32), np.arange(count + 1, dtype=np.int32)))
    shapes = sparse.csr_array(members.T * guess)
    imbalances = shapes * diagonal - shapes @ steps
    coarse = splu(sparse.csc_array((imbalances @ members).T), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
    corrections = (shapes - imbalances).T

    # Unknowns and residuals are multiples of the guess, so that light nodes count as much as heavy ones.
    def imbalance(ratios: Floats) -> Floats:
        return np.asarray(diagonal * ratios - inflow @ (guess * ratios) / guess)

    def corrected(residual: Floats) -> Floats:
        return np.asarray(residual + corrections @ coarse.solve(np.bincount(cells, guess * residual)) / guess)

    system, inverse = (LinearOperator(steps.shape, one, dtype=np.float64) for one in (imbalance, corrected))
    tolerance = _TOLERANCE * math.sqrt(count)
    return np.asarray(
        guess * bicgstab(system, anchor, np.ones(count), rtol=0, atol=tolerance, maxiter=150, M=inverse)[0]
    )


def _by_factorising(steps: Adjacency, anchor: Floats, guess: Floats) -> Floats:
    system = sparse.csc_array(sparse.diags_array(1 + anchor) - steps.T)
    return np.asarray(spsolve(system, anchor * guess, permc_spec="NATURAL"))


def invariant_measure(graph: Adjacency) -> Floats:
    """The walk's stationary probabilities. The nodes should be in an order that keeps neighbours close."""
    count, degrees = graph.shape[0], np.diff(graph.indptr)
    steps = sparse.csr_array((np.repeat(1 / degrees, degrees), graph.indices, graph.indptr), shape=graph.shape)
    band = float((np.maximum.reduceat(graph.indices, graph.indptr[:-1]) - np.arange(count)).mean())
    solve = partial(_by_factorising, steps)
    if count * band**2 > _DIRECT_WORK and band > _THIN * degrees.mean():
        # In many dimensions every cell touches every other, so they must be few to be solved for.
        size = math.ceil(max(_CELL * degrees.mean(), (band**2 / degrees.mean()) ** (1 / 3)))
        solve = partial(_by_two_levels, steps, _cells(steps, size))
    inflow = steps.T
    mass: Floats = np.ones(count)
    # A solve finds the masses down to a small share of their guesses. Where they are less still, it is repeated.
    for solves in range(_MOST_SOLVES):
        for _ in range(10 if solves else 5):
            previous, mass = mass, inflow @ mass
            if solves and (np.abs(mass - previous) < _BALANCE * mass).all():
                return mass / mass.sum()
        guess = mass / mass.max()
        # Fixing the mass of the heaviest node makes the balance equations regular.
        anchor = np.asarray(np.arange(count) == guess.argmax(), np.float64)
        solved = solve(anchor, guess)
        mass = np.where(solved > 0, solved, _TOLERANCE * guess)
    raise EnvelopeError("The walk's invariant measure did not converge. Give each node more neighbours.")
