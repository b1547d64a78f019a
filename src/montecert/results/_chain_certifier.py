"""Certificates from Markov chains: the intervals of independent draws, at an estimated effective sample size."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.chains import FEW, indicator_sizes
from montecert.confidence import proportion_interval, quantile_ranks
from montecert.errors import InputError
from montecert.results._certifier import Certifier, Share, order_statistics
from montecert.results._draws import Draws
from montecert.results._record import ChainRun, check_proper
from montecert.results._unseen_tail import unseen_excess
from montecert.rounding import Floats, Integers, Mask

# An autocorrelation time rests on about one degree of freedom for this many effective draws.
_DRAWS_PER_FREEDOM = 6
# Once this many effective draws carry the variance, no tail is heavy enough to upset the central limit theorem.
_MANY = 100
# The numbers handled at once, which bounds the memory used.
_BLOCK = 2**18


class ChainCertifier(Certifier):
    """Asymptotic intervals. A scalar with a NaN or infinite draw gets one that is open at both ends."""

    quantile_theorem = "order statistics, with binomial ranks at the quantile's effective sample size"
    probability_theorem = "the Clopper-Pearson interval, at the event's effective sample size"

    def __init__(self, draws: Draws, run: ChainRun) -> None:
        super().__init__(draws, run.hypotheses)
        self._run, self._diagnostics = run, run.diagnostics
        ess = run.diagnostics.ess
        self._least_ess = float(ess[ess > 0].min()) if (ess > 0).any() else 1.0

    def _sizes(self, truths: Mask) -> Integers:
        """How many independent draws each row of truths is worth."""
        count = self._draws.count
        sizes = np.minimum(indicator_sizes(truths.reshape(len(truths), self._draws.chains, -1)), count)
        hits = truths.sum(axis=1)
        rare = np.minimum(hits, count - hits) * sizes < FEW * count
        return np.where(rare, np.minimum(sizes, self._least_ess), sizes).clip(min=1).astype(np.intp)

    def _quantile_ends(self, rows: Sequence[int], ordered: Floats, level: float, miss: float) -> Floats:
        count, values = self._draws.count, self._draws.values_by_position
        estimates, step = ordered[:, int(level * (count - 1)), None], max(1, _BLOCK // count)
        blocks = (slice(start, start + step) for start in range(0, len(rows), step))
        sizes = np.concatenate([self._sizes(values[rows[block]] <= estimates[block]) for block in blocks])
        # Rounding the sizes down to seven bits leaves few distinct ranks to search for.
        sizes -= sizes % (1 << np.maximum(np.frexp(sizes)[1] - 7, 0))
        ranks = {}
        for size in set(sizes.tolist()):
            low, high = quantile_ranks(size, level, miss)
            ranks[size] = low * (count + 1) // (size + 1), -(-high * (count + 1) // (size + 1))
        ends = order_statistics(ordered, np.array([ranks[size] for size in sizes.tolist()]))
        structural = self._diagnostics.structural[rows]
        ends[structural] = ordered[:, [0, -1]][structural]
        ends[~self._diagnostics.finite[rows]] = -np.inf, np.inf
        return ends

    def _probability_ends(self, truths: Mask, miss: float) -> tuple[float, float]:
        size = int(self._sizes(truths[None])[0])
        hits = int(truths.sum()) * size / len(truths)
        return proportion_interval(math.floor(hits), size, miss)[0], proportion_interval(math.ceil(hits), size, miss)[1]

    def has_mean(self, name: str) -> bool:
        return True

    def _mean_ends(self, row: int, miss: float) -> tuple[float, float]:
        values, diagnostics = self._draws.values_by_position[row], self._diagnostics
        if not diagnostics.finite[row]:
            return -math.inf, math.inf
        # The indicator of a rare event would pass for a constant.
        if values[0] in (0, 1) and np.array_equal(values, truths := values == 1):
            return self._probability_ends(truths, miss)
        if diagnostics.structural[row]:
            return values.min(), values.max()
        # Dividing first keeps the sums in range.
        centre = float((values / len(values)).sum())
        size = np.abs(values).max()
        squares = np.square(values / size - centre / size)
        # The effective draws that carry the variance. They stay few, however long the run, if there is no mean.
        carriers = min(diagnostics.ess_squared[row], len(values)) * squares.mean() ** 2 / np.square(squares).mean()
        if not carriers >= FEW:
            return -math.inf, math.inf
        # The second is Satterthwaite's.
        freedom = min(diagnostics.ess_mean[row] / _DRAWS_PER_FREEDOM, 2 * carriers)
        radius = -float(stdtrit(max(1.0, freedom), miss / 2)) * float(diagnostics.mcse_mean[row])
        if carriers > _MANY:
            return centre - radius, centre + radius
        distances = np.sort(values) / size
        distances -= distances[len(values) // 2]
        effective = float(np.fmin(diagnostics.ess_tail[row], len(values)))
        below, above = (size * unseen_excess(side, effective, miss / 2) for side in (-distances, distances[::-1]))
        return centre - math.hypot(radius, below), centre + math.hypot(radius, above)

    def mean(self, name: str, row: int, share: Share) -> Certificate:
        tails = Hypothesis("the posterior's tails go on as its outermost draws suggest", Status.APPROXIMATE)
        hypotheses = (*self._hypotheses, tails)
        theorem = "the Markov chain central limit theorem, widened or open if few draws carry the variance"
        return Certificate(f"mean[{name}]", *self._mean_ends(row, share[0]), share[1], theorem, hypotheses)

    def _annealed(self, share: Share, *, estimate: bool) -> Certificate:
        check_proper(self._run.flat_priors)
        if not self._run.evidence:
            raise InputError("The evidence needs the model, and these draws come without it.")
        return self._run.evidence(share[1], estimate)

    def log_evidence(self, share: Share) -> Certificate:
        return self._annealed(share, estimate=False)

    def estimated_log_evidence(self, share: Share) -> Certificate:
        certificate = self._annealed(share, estimate=True)
        # Annealing starts from the modes that the chains found.
        return replace(certificate, hypotheses=(*certificate.hypotheses, self._hypotheses[0]))

    def diagnostic_columns(self) -> dict[str, np.ndarray]:
        found = self._diagnostics
        columns = {"ess": found.ess, "ess_bulk": found.ess_bulk, "ess_tail": found.ess_tail}
        columns |= {"r_hat": found.rhat, "mcse": found.mcse_mean}
        return {name: column[self._draws.rows] for name, column in columns.items()}
