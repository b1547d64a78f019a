"""The variance-box envelope for Gaussian models. The proof is in docs/proofs.md."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._box_bounds import bound_boxes
from montecert.exact._diagonal import Diagonal, may_be_diagonal
from montecert.exact._envelope import Envelope, Proposals, Spread
from montecert.exact._marginal import Marginal
from montecert.exact._reduction import Reduction
from montecert.exact._slices import Slices, check_reach, open_uniform
from montecert.models import CoefficientPrior, GaussianModel, RidgeSum, prior_ridges
from montecert.rounding import Floats

MOST_VARIANCES = 3
_MOST_BOXES = 20_000
# Splitting stops where variances would leave float64; the boxes beyond are still covered.
_LOG_LIMIT = 600.0


def _bounded_by_peaks(model: GaussianModel) -> dict[int, CoefficientPrior]:
    """The Student-t and Laplace priors that cannot count as one more variance each. The accept step restores them."""
    heavy = {at: prior for at, prior in enumerate(model.priors) if prior.mixing}
    spare = MOST_VARIANCES - len(model.scale_priors)
    if len(heavy) <= spare:
        return {}
    # A peak costs most where the data alone put a coefficient far from it, or leave it loose.
    priors = (
        CoefficientPrior("normal", (one.location, 1e3 * one.scale)) if one.mixing else one for one in model.priors
    )
    data = Reduction(replace(model, priors=tuple(priors)))
    gaps = np.hypot(
        data.centre[: len(model.priors)] - [one.location for one in model.priors],
        np.linalg.norm(data.basis, axis=1)[: len(model.priors)],
    )
    losses = {at: float(prior.shape.value(gaps[[at]] / prior.scale)[0]) for at, prior in heavy.items()}
    mixed = sorted((at for at in heavy if losses[at] > 1), key=lambda at: -losses[at])[:spare]
    return {at: prior for at, prior in heavy.items() if at not in mixed}


class BoxEnvelope(Envelope):
    """Propose a box, then variances from their prior cut to it, then the effects from their Gaussian law."""

    method = "variance-boxes"
    facts = (
        "the model is Gaussian given its variances, whose priors are proper and independent",
        "the marginal likelihood is bounded on boxes that cover all variances from 0 to infinity",
    )

    def __init__(self, model: GaussianModel, draws: int, budget: float) -> None:
        with np.errstate(all="ignore"):
            heavy = _bounded_by_peaks(model)
        flat = CoefficientPrior("flat", ())
        self.model = replace(model, priors=tuple(flat if at in heavy else one for at, one in enumerate(model.priors)))
        self.restored = RidgeSum(prior_ridges(heavy, len(model.priors)), 0.0, len(model.priors))
        self.laws = [prior.distribution for prior in model.scale_priors]
        self.laws += [prior.mixing for prior in self.model.priors if prior.mixing]
        with np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore"):
            self.marginal = Marginal(self.model)
            data, self.batch = self.marginal.data, self.marginal.batch
            self.work = self.dense_work = _work.marginal(data.local_effects, data.size)
            self.diagonal = Diagonal(data, model.observations) if may_be_diagonal(self.model) else None
            if self.diagonal and self.diagonal.serves(np.exp(data.guess)[None]):
                self.batch, self.work = 2**16 // data.size, _work.diagonal(data.size)
            most_boxes = min(_MOST_BOXES, budget / (_work.BOX * self.dense_work))
            masses = self._refine(draws * (self.work / self.dense_work), most_boxes)
        total, self.chances = float(logsumexp(masses)), softmax(masses)
        self.rounding = self.marginal.data.rounding
        self.cumulative = np.cumsum(self.chances)
        self.slices = self._slices(self.lower, self.upper)
        self.log_bound = total + self.marginal.data.log_constant + sum(prior.log_peak for prior in heavy.values())

    def _slices(self, lower: Floats, upper: Floats) -> list[Slices]:
        return [
            Slices(law, *np.exp(np.divide(ends, 2))) for law, *ends in zip(self.laws, lower.T, upper.T, strict=True)
        ]

    def _assess(self, lower: Floats, upper: Floats, inherited: Floats) -> list[Floats]:
        """Each box's ends, bound, log prior share, likely value, and where it should be cut."""
        log_share, inside = np.zeros(len(lower)), (lower + upper) / 2
        for axis, slices in enumerate(self._slices(lower, upper)):
            log_share += slices.log_share
            low, high = lower[:, axis], upper[:, axis]
            median = 2 * np.log(slices.scales(slice(None), 0.5))
            near = np.where(np.isinf(low), np.clip(median, high - 3, high), np.clip(median, low, low + 3))
            inside[:, axis] = np.where(np.isfinite(low + high), inside[:, axis], near)
        bound, value, scores = bound_boxes(self.marginal, lower, upper, inside)
        guess = self.marginal.data.guess
        cuts = np.where(np.isinf(lower), 1.5 * upper - guess / 2 - 1.5, (lower + upper) / 2)
        cuts = np.where(np.isinf(upper), 1.5 * lower - guess / 2 + 1.5, cuts)
        scores = np.where((np.abs(cuts) < _LOG_LIMIT) & (upper - lower > 1e-7), scores, -np.inf)
        cuts[scores < scores.max(axis=1, keepdims=True, initial=-1e300)] = np.nan
        return [lower, upper, np.maximum(bound, inherited), log_share, value, cuts]

    def _refine(self, draws: float, most_boxes: float) -> Floats:
        """Split the boxes with the most excess mass while that saves work. Gives each box's log mass.

        `draws` is their work, counted in factorisations.
        """
        axes, guess = len(self.laws), self.marginal.data.guess
        corners = (np.arange(2**axes)[:, None] >> np.arange(axes)) % 2 == 1
        boxes = self._assess(
            np.where(corners, guess, -np.inf), np.where(corners, np.inf, guess), np.full(2**axes, -np.inf)
        )
        for _ in range(400 if axes else 0):
            lower, upper, bound, log_share, value, cuts = boxes
            masses, likely = log_share - bound, np.nan_to_num(log_share - value, nan=-np.inf)
            excess = masses + np.log1p(-np.exp(np.minimum(likely - masses, -1e-12)))
            excess[np.isnan(cuts).all(axis=1)] = -np.inf
            waste = np.logaddexp.reduce(excess) - np.logaddexp.reduce(likely)
            # A box costs as much as several proposals, and doubling the boxes saves a part of the waste.
            if waste < math.log(min(3.0, max(0.03, 7 * axes * len(lower) / draws))) or len(lower) > most_boxes:
                break
            order = np.argsort(-excess, kind="stable")[: max(16, len(lower) // 3)]
            chosen = order[excess[order] > min(excess[order[0]] - 4, np.logaddexp.reduce(likely) - 3)]
            if not len(chosen):
                break
            axis = np.argmax(~np.isnan(cuts[chosen]), axis=1)
            cut = np.arange(axes) == axis[:, None]
            halves = self._assess(
                np.vstack([lower[chosen], np.where(cut, cuts[chosen], lower[chosen])]),
                np.vstack([np.where(cut, cuts[chosen], upper[chosen]), upper[chosen]]),
                np.tile(bound[chosen], 2),
            )
            boxes = [
                np.concatenate([np.delete(old, chosen, axis=0), new]) for old, new in zip(boxes, halves, strict=True)
            ]
        self.lower, self.upper, self.bounds, log_share = boxes[:4]
        if not np.isfinite(self.bounds).all():
            raise NoExactRouteError(
                "the model can fit the outcome exactly, so the likelihood has no bound as sigma goes to 0 "
                "(look for predictors that determine the outcome, or for as many group effects as rows)"
                if self.model.noise and self.marginal.data.residual_squares == 0
                else "the likelihood of the variances cannot be bounded in float64"
            )
        masses = log_share - self.bounds
        check_reach(log_share, masses)
        return masses

    def _sample(self, generator: np.random.Generator, variances: Floats) -> tuple[Floats, Floats, float]:
        """Volume plus misfit, and a draw of the effects, for each vector of variances; and the work."""
        if self.diagonal and self.diagonal.serves(variances):
            return *self.diagonal.sample(generator, variances), len(variances) * self.work
        batches = np.array_split(variances, math.ceil(len(variances) / self.marginal.batch))
        values, effects = zip(*(self.marginal.sample(generator, batch) for batch in batches), strict=True)
        return np.concatenate(values), np.concatenate(effects), len(variances) * self.dense_work

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        count = len(thresholds)
        chosen = np.searchsorted(self.cumulative[:-1], generator.random(count), side="right")
        scales = np.empty((count, len(self.laws)))
        for axis, slices in enumerate(self.slices):
            scales[:, axis] = slices.scales(chosen, open_uniform(generator, count))
        values, effects, work = self._sample(generator, scales**2)
        log_weights = self.bounds[chosen] - values - self.restored.energy(effects[:, : self.restored.dimension].T)
        points = np.hstack([effects, scales[:, : len(self.model.scale_priors)]])
        return Proposals(points, log_weights, work)

    def spread(self, direction: Floats) -> Spread | None:
        positions = np.flatnonzero(direction)
        if len(positions) != 1 or positions[0] < self.model.effects or direction[positions[0]] != 1:
            return None
        return self.slices[int(positions[0]) - self.model.effects].spread(self.chances)
