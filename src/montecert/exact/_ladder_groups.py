"""Counts with one group term, as a function of its scale. The proofs are in docs/proofs.md."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Proposals
from montecert.exact._level_transport import LevelEnvelope
from montecert.exact._rungs import Builder, End, Family, Rung, in_batches
from montecert.models import GroupedModel, LevelSum, RidgeSum, ShiftedRidge
from montecert.rounding import FUNCTION_ERROR, Floats, Integers, sum_error

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2
# The share of the effects' prior precision that is given up to absorb the rounding of their tilts.
_SLACK = 1e-7
# A row costs a rung at least about this many nats of acceptance, times its leverage and its argument's variance.
_LOSS = 0.005


class _SmallScales(End):
    """Draw the effects from their prior, tilted, and then transport the coefficients with the effects as offsets."""

    def __init__(self, model: GroupedModel) -> None:
        target = model.given_effects()
        self.envelope = envelope = LevelEnvelope(target, *target.laplace())
        self.rounding = envelope.rounding
        self.tilts, errors = np.zeros((2, model.term.levels))
        for rows in envelope.tilted:
            ridge = cast(ShiftedRidge, rows.ridge)
            error = rows.weight * ridge.lengths * envelope.imbalance + sum_error(target.rows) * np.abs(rows.tilt)
            error += FUNCTION_ERROR * ridge.magnitudes(rows.anchor)[1]
            self.tilts += ridge.by_level(rows.tilt * ridge.loading)
            errors += ridge.by_level(error * np.abs(ridge.loading))
        self.growth = float(self.tilts @ self.tilts / (1 - _SLACK) + errors @ errors / _SLACK) / 2

    def log_height(self, scales: Floats) -> Floats:
        return self.envelope.log_bound - len(self.tilts) * math.log1p(-_SLACK) / 2 + self.growth * scales**2

    def propose(self, generator: np.random.Generator, scales: Floats, thresholds: Floats, last: Rung) -> Proposals:
        normals = generator.standard_normal((len(self.tilts), len(scales)))
        standard = normals / math.sqrt(1 - _SLACK) - np.outer(self.tilts, scales) / (1 - _SLACK)
        effects = standard * scales
        targets = np.vstack([generator.standard_normal((self.envelope.dimension, len(scales))), effects])

        def solve(at: Integers) -> Proposals:
            return self.envelope.propose_at(targets[:, at], np.full(len(at), np.nan))

        found = in_batches(self.envelope, len(scales), solve)
        ratios = (normals**2 - standard**2).sum(axis=0) / 2 - self.growth * scales**2
        return Proposals(np.hstack([found.points, effects.T]), found.log_weights + ratios, found.work)


def _unscaled(model: GroupedModel) -> tuple[LevelSum, LevelSum]:
    """What bounds the posterior at every large scale, and the likelihood that this leaves out."""
    confined = model.confined
    kept, dropped = model.split_likelihood(confined)
    # The effects that are not confined stand in it divided by the scale.
    return model.with_priors(kept, np.where(confined, 0.0, 1.0)), dropped


def _check_priors(model: GroupedModel) -> None:
    """Refuse, before any rung is built, priors that leave the bound for large scales without a finite mass."""
    if all(prior.law in ("normal", "laplace") for prior in model.priors):
        return
    try:
        _unscaled(model)[0].convex_part().first_guess()
    except NoExactRouteError as error:
        raise NoExactRouteError(
            "no bound is proved as the scale goes to infinity unless the intercept, and every other coefficient "
            "that the group effects can absorb, has a normal or Laplace prior"
        ) from error


class _LargeScales(End):
    """An effect that its rows confine has its prior bounded by the peak; any other has its likelihood bounded by 1."""

    rising = False

    def __init__(self, model: GroupedModel) -> None:
        self.confined, self.columns = model.confined, len(model.priors)
        target, self.dropped = _unscaled(model)
        self.envelope = LevelEnvelope(target, *target.convex_part().laplace())
        self.rounding = self.envelope.rounding

    def log_height(self, scales: Floats) -> Floats:
        log_peak = len(self.confined) * _LOG_ROOT_TAU
        return np.asarray(self.envelope.log_bound - log_peak - self.confined.sum() * np.log(scales))

    def propose(self, generator: np.random.Generator, scales: Floats, thresholds: Floats, last: Rung) -> Proposals:
        found = Rung(math.inf, self.envelope).propose(generator, np.full(len(scales), np.nan))
        effects = found.points[:, self.columns :]
        effects[:, ~self.confined] *= scales[:, None]
        energy = ((effects[:, self.confined] / scales[:, None]) ** 2).sum(axis=1) / 2
        return replace(found, log_weights=found.log_weights - energy - self.dropped.energy(found.points.T))


class GroupScale(Family):
    """The energy is |effects|^2 / (2 s^2), and the factor is the normal law's constant."""

    facts = (
        "the likelihood is log-concave, and one group term's effects are normal with a scale whose prior is proper",
        "bounds hold between all rungs, and for all scales below the first and above the last",
    )
    power, rounding = -2.0, 0.0

    def __init__(self, model: GroupedModel) -> None:
        _check_priors(model)
        self.model, self.law, self.levels = model, model.term.prior.distribution, model.term.levels
        self.dimension, self.guess = model.dimension - 1, -math.log(float(np.abs(model.term.values).mean()) or 1.0)
        self.energy_work = _work.direction(self.levels) / 10
        rows, columns = model.likelihood.rows + self.dimension, len(model.priors)
        setup, least = _work.level_rung(rows, columns, self.levels), _work.level_least(rows, columns, self.levels)
        self.builders = (Builder(LevelEnvelope, setup, least, _work.MOST_TRANSPORT_ROWS // rows),)

    def target(self, scale: float) -> LevelSum:
        return self.model.with_priors(self.model.likelihood, np.full(self.levels, scale**-2))

    def log_factor(self, scales: Floats) -> Floats:
        return np.asarray(-self.levels * (np.log(scales) + _LOG_ROOT_TAU))

    def energies(self, points: Floats, scales: Floats) -> Floats:
        return np.asarray((points[:, -self.levels :] ** 2).sum(axis=1) / (2 * scales**2))

    def forecast(self, target: RidgeSum, centre: Floats, basis: Floats) -> tuple[float, float]:
        weights = [ridge.stand_in(ridge.moves(centre[:, None]))[2] for ridge in target.ridges]
        # The likelihood's ridges come first.
        rows = list(zip(weights, target.variances(weights), strict=True))[: len(self.model.likelihood.ridges)]
        loss = sum(float((weight * variance * np.minimum(variance, 4.0)).sum()) for weight, variance in rows)
        return cast(LevelSum, target).laplace_error(centre, basis), _LOSS * loss

    def ends(self) -> tuple[End, End]:
        return _SmallScales(self.model), _LargeScales(self.model)
