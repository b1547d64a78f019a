"""Negative binomial counts, as a function of their shape. The proofs are in docs/proofs.md."""

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._ellipsoid import EllipsoidEnvelope
from montecert.exact._envelope import Proposals
from montecert.exact._rungs import Builder, End, Family, Rung, thinned
from montecert.exact._slices import open_uniform
from montecert.exact._transport import TransportEnvelope
from montecert.models import Deviance, NegativeBinomialModel, RidgeSum, joint_prior
from montecert.rounding import MOST_ROUNDING, Floats, Integers


class Dispersion(Family):
    """The energy is half the deviance, and the factor is the likelihood of a perfect fit."""

    facts = (
        "the deviance and the saturated log likelihood rise and are concave in the shape, whose prior is proper",
        "bounds hold between all rungs, and for all shapes from 0 to the first and from the last to the Poisson limit",
    )
    power = 1.0

    def __init__(self, model: NegativeBinomialModel) -> None:
        if any(prior.law == "flat" for prior in model.priors):
            raise NoExactRouteError("no bound is proved as the shape goes to 0 when a coefficient has a flat prior")
        self.model, self.law, self.dimension = model, model.shape_prior.distribution, len(model.priors)
        self.deviance = Deviance(model.counts, model.design, model.offset, model.copies)
        self.prior = joint_prior(model.priors)
        self.rounding = self.deviance.rounding
        if not self.rounding < MOST_ROUNDING:
            raise NoExactRouteError("the counts are too large, or too many, for float64")
        rows, size = len(self.deviance.design) + self.dimension, self.dimension
        self.energy_work = _work.deviances(rows, len(self.deviance.distinct), size)
        tall = Builder(EllipsoidEnvelope, _work.ellipsoid_rung(rows, size), self.energy_work, 1000)
        least, most = self.energy_work + _work.transport_least(rows, size), _work.MOST_TRANSPORT_ROWS // rows
        wide = Builder(TransportEnvelope, _work.transport_rung(rows, size), least, most)
        self.builders = (tall, wide) if size <= _work.MOST_ELLIPSOID_COEFFICIENTS else (wide,)

    def target(self, scale: float) -> RidgeSum:
        return self.deviance.at(scale).times(self.prior)

    def log_factor(self, scales: Floats) -> Floats:
        return self.deviance.saturated(scales) + self.model.log_constant

    def energies(self, points: Floats, scales: Floats) -> Floats:
        return self.deviance.halves(points.T, scales)

    def ends(self) -> tuple[End, End]:
        return _SmallShapes(self), _LargeShapes(self)


class _ShapeEnd(End):
    def __init__(self, family: Dispersion) -> None:
        self.family = family

    def log_height(self, scales: Floats) -> Floats:
        return self.family.log_factor(scales)


class _SmallShapes(_ShapeEnd):
    """The deviance is never negative, so the prior is the proposal."""

    def propose(self, generator: np.random.Generator, scales: Floats, thresholds: Floats, last: Rung) -> Proposals:
        family, count = self.family, len(scales)
        points = generator.standard_normal((count, family.dimension))
        for column, prior in zip(points.T, family.model.priors, strict=True):
            column *= prior.mixing.inverse(open_uniform(generator, count), above=True) if prior.mixing else prior.scale
            column += prior.location
        return Proposals(points, -family.energies(points, scales[None])[0], count * family.energy_work)


class _LargeShapes(_ShapeEnd):
    """The deviance only rises with the shape, so the last rung serves up to the Poisson limit."""

    leaning = True

    def propose(self, generator: np.random.Generator, scales: Floats, thresholds: Floats, last: Rung) -> Proposals:
        found = last.propose(generator, thresholds)

        def fall(at: Integers) -> Floats:
            there, here = self.family.energies(found.points[at], np.stack([np.full(len(at), last.scale), scales[at]]))
            return np.asarray(there - here)

        return thinned(generator, found, thresholds, self.family, fall)
