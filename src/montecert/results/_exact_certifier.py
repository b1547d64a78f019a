"""Certificates from exact independent draws."""

import math
from collections.abc import Sequence

import numpy as np

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.confidence import (
    bounded_mean_interval,
    bounded_mean_sequence,
    log_concave_mean_interval,
    proportion_interval,
    proportion_sequence,
    quantile_rank_sequence,
    quantile_ranks,
    waiting_interval,
)
from montecert.results._certifier import Certifier, Share, order_statistics
from montecert.results._draws import Draws
from montecert.results._record import ExactRun, check_proper
from montecert.rounding import Floats, Mask

# The first draws only say where to clip a mean's other draws: a tenth of them, or this many in a sequential run.
_PILOT = 500
_ANY_TIME = ", valid at any stopping time"


class ExactCertifier(Certifier):
    """Intervals that hold at every sample size: at all sizes at once, if the run is sequential."""

    quantile_theorem = "order statistics of independent draws, with binomial ranks"
    probability_theorem = "the Clopper-Pearson interval"

    def __init__(self, draws: Draws, run: ExactRun) -> None:
        super().__init__(draws, run.hypotheses)
        self._run, self._flat_priors = run, run.flat_priors
        if run.sequential:
            self.quantile_theorem = f"order statistics of independent draws, with ranks by betting{_ANY_TIME}"
            self.probability_theorem = f"betting on independent draws{_ANY_TIME}"

    def _quantile_ends(self, rows: Sequence[int], ordered: Floats, level: float, miss: float) -> Floats:
        ranks = quantile_rank_sequence if self._run.sequential else quantile_ranks
        return order_statistics(ordered, np.array([ranks(self._draws.count, level, miss)]))

    def _probability_ends(self, truths: Mask, miss: float) -> tuple[float, float]:
        interval = proportion_sequence if self._run.sequential else proportion_interval
        return interval(int(truths.sum()), len(truths), miss)

    def _acceptance(self, miss: float) -> tuple[float, float]:
        interval = proportion_sequence if self._run.sequential else waiting_interval
        return interval(self._draws.count, self._run.proposals, miss)

    def has_mean(self, name: str) -> bool:
        return name in self._run.log_concave or name in self._run.spreads

    def mean(self, name: str, row: int, share: Share) -> Certificate:
        run, values, (miss, confidence) = self._run, self._draws.values_by_position[row], share
        pilot, rest = np.split(values, [_PILOT if run.sequential else math.ceil(len(values) / 10)])
        if name in run.log_concave:
            lower, upper = log_concave_mean_interval(rest, pilot, miss, sequential=run.sequential)
            theorem = "empirical Bernstein for the clipped mean, with log-concave tails"
            fact = "the posterior is log-concave"
        else:
            spread = run.spreads[name]
            rate = self._acceptance(0.1 * miss)[0]
            low, high = spread.clipping(1e-3 * float(pilot.std()) * run.pilot_acceptance)
            bounded = bounded_mean_sequence if run.sequential else bounded_mean_interval
            lower, upper = bounded(np.clip(rest, low, high), low, high, 0.9 * miss)
            below, above = spread.excess(low, high)
            lower, upper = (lower - below / rate, upper + above / rate) if rate else (-math.inf, math.inf)
            theorem = "empirical Bernstein for the clipped mean, with the envelope's tails"
            fact = "the envelope's tails have a finite mean"
        hypotheses = (*run.hypotheses, Hypothesis(fact, Status.CHECKED))
        if run.sequential:
            theorem += _ANY_TIME
            lower, upper = (lower, upper) if len(rest) else (-math.inf, math.inf)
        return Certificate(f"mean[{name}]", lower, upper, confidence, theorem, hypotheses)

    @property
    def lists_evidence(self) -> bool:
        return not self._flat_priors

    def log_evidence(self, share: Share) -> Certificate:
        check_proper(self._flat_priors)
        run, (miss, confidence) = self._run, share
        lower, upper = (run.log_bound + math.log(rate) if rate else -math.inf for rate in self._acceptance(miss))
        margin = run.evidence_margin
        hypotheses = (*run.hypotheses, Hypothesis("the density as written has a finite integral", Status.CHECKED))
        theorem = "the envelope's mass, with an exact negative binomial interval for the acceptance rate"
        if run.sequential:
            theorem = f"the envelope's mass, with betting on the acceptance rate{_ANY_TIME}"
        return Certificate("log_evidence", lower - margin, upper + margin, confidence, theorem, hypotheses)

    def diagnostic_columns(self) -> dict[str, np.ndarray]:
        return {"ess": np.full(len(self._draws.rows), self._draws.count)}
