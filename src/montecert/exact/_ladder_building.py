"""Build a ladder's rungs, or find out cheaply that it is not affordable."""

import math
from dataclasses import replace

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact._envelope import Envelope
from montecert.exact._ladder import LadderEnvelope
from montecert.exact._ladder_groups import GroupScale
from montecert.exact._ladder_shape import Dispersion
from montecert.exact._ladder_spacing import Spacing
from montecert.exact._pilot import CostError, Plan, duration, pilot
from montecert.exact._rungs import Builder, Family, Rung
from montecert.models import CoefficientPrior, GroupedModel, NegativeBinomialModel

# Few ladders have fewer rungs and ends than this.
_FEWEST = 8
# A rung's log bound may pass what was expected by this much before another route is tried.
_DISAPPOINTING = 3.0


class _Building:
    def __init__(self, family: Family, draws: int, budget: float, generator: np.random.Generator) -> None:
        self.family, self.draws, self.budget, self.spent = family, draws, budget, 0.0
        builders = [builder for builder in family.builders if builder.most_rungs >= _FEWEST]
        if not builders:
            raise CostError("is past its size limit")
        self.loss = 0.0
        self._affordable(builders)
        self.spacing = Spacing(family)
        self.loss = self.spacing.least_loss
        self.builders, self.first = self._try_builders(self._affordable(builders), generator)
        self.envelopes = {self.spacing.peak: self.first.envelope}
        self.spacing.bounds[self.spacing.peak] = self.first.envelope.log_bound

    def _least(self, builder: Builder) -> float:
        return _FEWEST * builder.setup + self.draws * builder.least * math.exp(min(self.loss, 12.0))

    def _affordable(self, builders: list[Builder]) -> list[Builder]:
        if (least := min(map(self._least, builders))) > self.budget:
            cause = "would accept few of its proposals, and " if self.loss > 1 else ""
            raise CostError(f"{cause}would need at least {duration(least)}")
        return [builder for builder in builders if self._least(builder) <= self.budget]

    def _build(self, builder: Builder, log: float) -> Envelope:
        self.spent += builder.setup
        return builder.build(self.family.target(math.exp(log)), *self.spacing.fits[log])

    def _try_builders(self, builders: list[Builder], generator: np.random.Generator) -> tuple[list[Builder], Plan]:
        """The builders, with the one that does best at the peak first, and its pilot there."""
        best, limit, error = None, self.budget, NoExactRouteError()
        for builder in builders:
            if self._least(builder) > limit:
                continue
            try:
                found = pilot(self._build(builder, self.spacing.peak), generator, min(limit / self.draws, 0.05))
            except NoExactRouteError as failure:
                error = failure
                continue
            found = replace(found, work=found.work + self.family.energy_work)
            work = _FEWEST * builder.setup + self.draws * found.work
            if found.successes and work <= limit:
                best, limit = (builder, found), work
            else:
                error = CostError(found.complaint(self.draws, _FEWEST * builder.setup))
        if best is None:
            raise error
        return sorted(builders, key=lambda builder: builder is not best[0]), best[1]

    def _add(self, log: float) -> None:
        """Build a rung, or give up its place."""
        spacing = self.spacing
        (hoped,) = spacing.expected([log])
        for builder in self.builders:
            bound = spacing.bounds.get(log, math.inf)
            if bound < hoped + _DISAPPOINTING or self.spent + builder.setup > self.budget:
                break
            try:
                envelope = self._build(builder, log)
            except NoExactRouteError:
                continue
            if envelope.log_bound < bound:
                self.envelopes[log], spacing.bounds[log] = envelope, envelope.log_bound
        if log not in self.envelopes:
            del spacing.estimates[log]

    def ladder(self, hidden: int) -> LadderEnvelope:
        """Build the rungs that look best, and look again with their true bounds, until no more are wanted."""
        ends, builder, sampling = self.family.ends(), self.builders[0], self.draws * self.first.work
        price = float(np.clip(builder.setup / sampling, 0.005, 0.2))
        while True:
            total = self.spacing.refine(ends)
            chosen, ratio = self.spacing.cheapest(ends, total, price)
            ratio *= math.exp(min(total - self.spacing.ideal(), 20.0))
            missing = [log for log in chosen if log not in self.envelopes]
            work = self.spent + len(missing) * builder.setup + ratio * sampling
            if ratio > 1e6:
                raise NoExactRouteError("the bounds stay too loose as the scale or shape goes to 0 or to infinity")
            if work > self.budget:
                raise CostError(f"would need {len(chosen)} rungs and about {duration(work)}")
            if len(self.envelopes) + len(missing) > builder.most_rungs:
                raise CostError("is past its size limit")
            if not missing:
                return LadderEnvelope(
                    self.family, [Rung(math.exp(log), self.envelopes[log]) for log in chosen], ends, hidden
                )
            # Bad news comes early if the rungs that matter most are built first, a few at a time.
            for log in self.spacing.heaviest_first(missing)[: len(self.envelopes)]:
                self._add(log)


def build_ladder(
    model: GroupedModel | NegativeBinomialModel, draws: int, budget: float, generator: np.random.Generator
) -> LadderEnvelope:
    """The ladder that is likely to give the draws with least work."""
    hidden = int(not model.priors)
    if hidden:
        # A coefficient that enters no row changes nothing, and spares every rung the case of having none.
        model = replace(model, design=np.zeros((len(model.counts), 1)), priors=(CoefficientPrior("normal", (0, 1)),))
    with np.errstate(all="ignore"):
        family = GroupScale(model) if isinstance(model, GroupedModel) else Dispersion(model)
        return _Building(family, draws, budget, generator).ladder(hidden)
