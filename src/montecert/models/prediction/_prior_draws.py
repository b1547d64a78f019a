"""Independent draws from a formula's priors, as they were applied."""

from collections.abc import Sequence

import numpy as np

from montecert.errors import InputError
from montecert.formulas import Block
from montecert.models._description import Description
from montecert.models._priors import CoefficientPrior, ScalePrior
from montecert.rounding import Floats

# The search for thresholds in order draws this many numbers at once, and gives up after this many rounds.
_BATCH, _ROUNDS = 2**20, 30


def _coefficients(priors: Sequence[CoefficientPrior], count: int, random: np.random.Generator) -> Floats:
    values = random.standard_normal((len(priors), count))
    for row, prior in zip(values, priors, strict=True):
        row *= prior.mixing.inverse(random.random(count), above=False) if prior.mixing else prior.scale
        row += prior.location
    return values


def _thresholds(priors: Sequence[CoefficientPrior], count: int, random: np.random.Generator) -> Floats:
    """Independent draws, given that they increase."""
    if len(set(priors)) == 1:
        return np.sort(_coefficients(priors, count, random), axis=0)
    found = np.zeros((len(priors), 0))
    for _ in range(_ROUNDS):
        values = _coefficients(priors, max(count, _BATCH // len(priors)), random)
        found = np.hstack([found, values[:, (np.diff(values, axis=0) > 0).all(axis=0)]])
        if found.shape[1] >= count:
            return found[:, :count]
    raise InputError(
        "The thresholds' priors put them in order too seldom to draw from. Give them all one prior, or space them out."
    )


def _correlations(size: int, concentration: float, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    """Each pair's correlation under the LKJ law, whose partial correlations are independent beta variables."""
    factor, rest = np.zeros((size, size, *shape)), np.ones((size, *shape))
    for at in range(size):
        power = concentration + (size - 2 - at) / 2
        partials = 2 * random.beta(power, power, rest[at + 1 :].shape) - 1 if at + 1 < size else 0.0
        factor[at, at], factor[at + 1 :, at] = rest[at], rest[at + 1 :] * partials
        rest[at + 1 :] *= np.sqrt(1 - partials**2)
    return np.asarray(np.einsum("ik...,jk...->ij...", factor, factor)[np.triu_indices(size, 1)])


def prior_draws(
    description: Description, blocks: Sequence[Block], count: int, random: np.random.Generator
) -> dict[str, Floats]:
    """Every variable but the group effects, with a last axis of draws."""
    if flat := description.flat_priors:
        raise InputError(f"{flat[0]!r} has a flat prior, from which nothing can be drawn. Give it a proper one.")
    laws = {name: (law, tuple(arguments)) for name, (law, *arguments) in description.recipe.laws.items()}
    fixed = [one for one in description.variables if one.role == "coefficient"]
    priors = [CoefficientPrior(*laws[name]) for one in fixed for name in one.scalars]
    centred = _coefficients(priors, count, random)
    if description.family == "ordinal":
        centred[fixed[0].span] = _thresholds(priors[fixed[0].span], count, random)
    named = description.uncentring @ centred
    values = {one.name: named[one.span].reshape(*one.shape, count) for one in fixed}
    for one in (one for one in description.variables if one.role == "scale"):
        law, arguments = laws[one.name]
        if law == "lkj":
            sizes = [len(block.members) for block in blocks if block.correlation == one.name]
            shape = (*one.shape[1:], count)
            values[one.name] = np.concatenate([_correlations(size, arguments[0], shape, random) for size in sizes])
        else:
            distribution = ScalePrior(law, arguments).distribution
            share = distribution.chance(np.array([description.recipe.floors.get(one.name, 0.0)]), above=True)
            values[one.name] = distribution.inverse(share * random.random((*one.shape, count)), above=True)
    return values
