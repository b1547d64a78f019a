"""Each family's whole log likelihood in JAX, up to a constant, from as few rows as it allows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from montecert.formulas import NONE, Outcome
from montecert.models._arrays import Values
from montecert.models._censoring import row_likelihoods
from montecert.models._likelihoods import Piece, binomial_rows, poisson_rows
from montecert.models._row_densities import Own, negative_binomial_constants, negative_binomial_energy
from montecert.models._rows import Rows
from montecert.models._shapes import Square
from montecert.models._summary import summarise
from montecert.rounding import Floats, Integers, Mask

# A function of the coefficients, each group term's effects and the family's own parameters.
Total = Callable[[Values, Sequence[Values], Own], Values]
# Up to this total weight, an error of one part in 1e16 of each row's weight cannot be seen.
_MOST_COARSE_WEIGHT = 1e10


def _gaussian(rows: Rows, outcome: Outcome) -> Total:
    residuals = replace(rows, offset=rows.offset - outcome.values).times(np.sqrt(outcome.copies) / outcome.noise)
    count = float(outcome.copies.sum())
    between, triangle = summarise(residuals)
    within = Rows(triangle[:, :-1], triangle[:, -1])
    summarised = between.offset.size < len(outcome.values)

    def total(coefficients: Values, effects: Sequence[Values], own: Own) -> Values:
        energy = Square().value(within.predict(coefficients, ())).sum() if summarised else 0.0
        if effects:
            energy += Square().value((between if summarised else residuals).predict(coefficients, effects)).sum()
        return -energy / own["sigma"] ** 2 - count * jnp.log(own["sigma"]) if own else -energy

    return total


def _padded(rows: Rows) -> tuple[Integers, Mask]:
    """The rows, then the last again up to a round number, so that similar tables share one compilation.

    Also says which are the real ones.
    """
    count = len(rows.offset)
    # With an effect for each row, no other number of rows could share it.
    alone = any(np.array_equal(codes, np.arange(count)) for codes in rows.codes)
    places = np.arange(count if alone else count + -count % (1 << max(count.bit_length() - 4, 3)))
    return np.minimum(places, count - 1), places < count


def _merged(rows: Rows, *counts: Floats, apart: Sequence[Floats] = ()) -> tuple[Rows, Integers, list[Floats]]:
    """`Rows.merged`, padded with rows that count for nothing."""
    merged, originals, totals = rows.merged(*counts, apart=apart)
    places, real = _padded(merged)
    return merged[places], originals[places], [total[places] * real for total in totals]


def _from_pieces(rows: Rows, pieces: list[Piece]) -> Total:
    """The pieces' shapes differ by a constant at most, so they are evaluated as one."""
    index = np.concatenate([np.flatnonzero(mask) for mask, _ in pieces])
    order = np.argsort(index, kind="stable")
    columns = np.vstack([np.hstack([one.design, one.offset, one.weight, one.tilt]) for _, one in pieces])
    places, real = _padded(rows := rows[index[order]])
    rows, columns = rows[places], columns[order[places]]
    columns[~real, 2:] = 0
    signs, offsets, weights, tilts = columns.T.copy()
    rows = replace(rows, offset=rows.offset + signs * offsets).times(signs)
    shape = pieces[0][1].shape.coarse if weights.sum() < _MOST_COARSE_WEIGHT else pieces[0][1].shape
    tilted = tilts.any()

    def total(coefficients: Values, effects: Sequence[Values], own: Own) -> Values:
        points = rows.predict(coefficients, effects)
        energies = weights * shape.value(points)
        return -(energies - tilts * points if tilted else energies).sum()

    return total


def _negative_binomial(rows: Rows, outcome: Outcome) -> Total:
    rows, _, (counts, copies) = _merged(rows, outcome.copies * outcome.values, outcome.copies)
    distinct, places = np.unique(outcome.values[outcome.values > 0], return_inverse=True)
    repeats = np.bincount(places, outcome.copies[outcome.values > 0])
    # Padding lets similar tables share one compilation.
    padding = (0, 2 ** len(distinct).bit_length() - len(distinct) if len(distinct) < 64 else -len(distinct) % 64)
    distinct, repeats = np.pad(distinct, padding, constant_values=1), np.pad(repeats.astype(np.float64), padding)

    def total(coefficients: Values, effects: Sequence[Values], own: Own) -> Values:
        alpha = own["alpha"]
        energies = negative_binomial_energy(
            counts, copies * alpha, rows.predict(coefficients, effects) - jnp.log(alpha)
        )
        return (repeats * negative_binomial_constants(distinct, alpha)).sum() - energies.sum()

    return total


def _row_by_row(family: str, link: str, rows: Rows, outcome: Outcome) -> Total:
    if link == "identity":
        # An outcome far from zero would otherwise round the predictor at every step.
        rows, upper = replace(rows, offset=rows.offset - outcome.values), outcome.upper
        outcome = replace(outcome, values=0 * outcome.values, upper=None if upper is None else upper - outcome.values)
    apart = [one for one in (outcome.values, outcome.errors, outcome.censoring, outcome.upper) if one is not None]
    rows, originals, (copies,) = _merged(rows, outcome.copies, apart=apart)
    outcome = outcome[originals]

    def total(coefficients: Values, effects: Sequence[Values], own: Own) -> Values:
        return (copies * row_likelihoods(family, outcome, link, rows.predict(coefficients, effects), own)).sum()

    return total


def _censored(family: str, link: str, rows: Rows, outcome: Outcome) -> Total:
    """The observed rows keep their family's shortcuts."""
    seen, hidden = np.flatnonzero(outcome.censoring == NONE), np.flatnonzero(outcome.censoring != NONE)
    totals = [_row_by_row(family, link, rows[hidden], outcome[hidden])]
    if len(seen):
        totals.append(total_likelihood(family, link, rows[seen], replace(outcome[seen], censoring=None, upper=None)))
    return lambda coefficients, effects, own: sum(total(coefficients, effects, own) for total in totals)


def total_likelihood(family: str, link: str, rows: Rows, outcome: Outcome) -> Total:
    """The log likelihood."""
    values, weights = outcome.values, outcome.copies
    if outcome.censoring is not None:
        return _censored(family, link, rows, outcome)
    if family == "gaussian":
        return _gaussian(rows, outcome)
    if family == "negative-binomial":
        return _negative_binomial(rows, outcome)
    if family == "poisson":
        rows, _, (counts, copies) = rows.merged(weights * values, weights)
        return _from_pieces(rows, poisson_rows(counts, copies))
    if outcome.trials is not None:
        rows, _, (successes, failures) = rows.merged(weights * values, weights * (outcome.trials - values))
        return _from_pieces(rows, binomial_rows(successes, failures, link))
    return _row_by_row(family, link, rows, outcome)
