"""The interval-box envelope, for any density on a bounded box. The proof is in docs/interval-proofs.md."""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from montecert.certificate import Hypothesis
from montecert.errors import InputError, NoExactRouteError
from montecert.exact._envelope import Envelope, Proposals, Spread
from montecert.exact._interval_boxes_pieces import Mixture
from montecert.models import MOST_BOUNDED_DIMENSIONS, BoundedDensity
from montecert.rounding import MOST_ROUNDING, Floats


class IntervalBoxEnvelope(Envelope):
    """Propose a box by the mass of its roof, then a point under that roof."""

    method = "interval-boxes"

    def __init__(self, target: BoundedDensity, draws: int, budget: float) -> None:
        if target.dimension > MOST_BOUNDED_DIMENSIONS:
            raise NoExactRouteError(
                f"the model has {target.dimension} parameters, and boxes cover {MOST_BOUNDED_DIMENSIONS}"
            )
        from montecert.exact._interval_boxes_bounds import CompiledDensity
        from montecert.exact._interval_boxes_search import Search
        from montecert.intervals import engine_hypothesis

        try:
            with np.errstate(all="ignore"):
                self.density = CompiledDensity(target)
                pieces = Search(self.density, draws, budget).run()
                self.mixture, self.log_bound = Mixture(pieces), float(logsumexp(pieces.masses))
                self.rounding = float(softmax(pieces.likely) @ np.minimum(pieces.noise, 1.0))
        except NoExactRouteError:
            raise
        except InputError as error:
            raise NoExactRouteError(f"the log density cannot be bounded: {str(error).rstrip('.')}") from error
        if not (self.rounding < MOST_ROUNDING and math.isfinite(self.log_bound)):
            raise NoExactRouteError("the log density loses too many digits in float64")
        self.batch, self.engine = self.density.points, engine_hypothesis()
        self.facts = ("interval arithmetic bounds the density on boxes that cover its whole support",)
        if pieces.doubtful.any():
            self.facts += ("the log density was NaN at no point tried, and any other such point has density zero",)

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        return (self.engine, *super().hypotheses)

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        points, roofs = self.mixture.sample(generator, len(thresholds))
        return Proposals(points, self.density.values(points) - roofs, len(points) * self.density.point_work)

    def log_density(self, points: Floats) -> Floats:
        """The density that the draws follow, at each column."""
        box = self.density.target
        inside = ((box.lower <= points.T) & (box.upper >= points.T)).all(axis=1)
        return np.where(inside, self.density.values(points.T, checked=False), -np.inf)

    def spread(self, direction: Floats) -> Spread:
        ends = np.stack([self.mixture.pieces.lower, self.mixture.pieces.upper]) * direction
        return Spread(self.mixture.chances, ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1), 0.0)
