"""Certificates from independent draws. `miss` is the share of the error level that one may spend."""

import math
from collections.abc import Sequence

import numpy as np

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.confidence import (
    bounded_mean_interval,
    log_concave_mean_interval,
    proportion_interval,
    quantile_ranks,
    waiting_interval,
)
from montecert.results._record import Run
from montecert.rounding import Floats, Mask


def quantile_label(level: float) -> str:
    """q05 for 0.05, and q97.5 for 0.975."""
    return f"q{100 * level:02.10g}"


def quantiles(
    run: Run, names: Sequence[str], ordered: Floats, level: float, miss: float, confidence: float
) -> list[Certificate]:
    """One quantile of each parameter, from a row of its sorted draws."""
    count = ordered.shape[1]
    low, high = quantile_ranks(count, level, miss)
    lowers = ordered[:, low - 1] if low else np.full(len(names), -np.inf)
    uppers = ordered[:, high - 1] if high <= count else np.full(len(names), np.inf)
    theorem, label = "order statistics of independent draws, with binomial ranks", quantile_label(level)
    return [
        Certificate(f"{label}[{name}]", lower, upper, confidence, theorem, run.hypotheses)
        for name, lower, upper in zip(names, lowers.tolist(), uppers.tolist(), strict=True)
    ]


def probability(run: Run, label: str, truths: Mask, miss: float, confidence: float) -> Certificate:
    """The posterior probability of an event, from whether it holds in each draw."""
    lower, upper = proportion_interval(int(truths.sum()), len(truths), miss)
    return Certificate(f"P({label})", lower, upper, confidence, "the Clopper-Pearson interval", run.hypotheses)


def has_mean(run: Run, name: str) -> bool:
    """Whether something bounds the parameter's tails."""
    return run.log_concave or name in run.spreads


def mean(run: Run, name: str, values: Floats, miss: float, confidence: float) -> Certificate:
    """The posterior mean, from the draws in the order they were made."""
    # The first tenth only says where to clip the rest.
    pilot, rest = np.split(values, [math.ceil(len(values) / 10)])
    if run.log_concave:
        lower, upper = log_concave_mean_interval(rest, pilot, miss)
        theorem = "empirical Bernstein for the clipped mean, with log-concave tails"
        fact = "the posterior is log-concave"
    else:
        spread = run.spreads[name]
        rate = waiting_interval(len(values), run.proposals, 0.1 * miss)[0]
        low, high = spread.clipping(1e-3 * float(pilot.std()) * run.pilot_acceptance)
        lower, upper = bounded_mean_interval(np.clip(rest, low, high), low, high, 0.9 * miss)
        below, above = spread.excess(low, high)
        lower, upper = lower - below / rate, upper + above / rate
        theorem = "empirical Bernstein for the clipped mean, with the envelope's tails"
        fact = "the envelope's tails have a finite mean"
    hypotheses = (*run.hypotheses, Hypothesis(fact, Status.CHECKED))
    return Certificate(f"mean[{name}]", lower, upper, confidence, theorem, hypotheses)


def log_evidence(run: Run, draws: int, miss: float, confidence: float) -> Certificate:
    """The log marginal likelihood: the envelope's mass times the chance of acceptance."""
    lower, upper = (run.log_bound + math.log(rate) for rate in waiting_interval(draws, run.proposals, miss))
    margin = run.evidence_margin
    hypotheses = (*run.hypotheses, Hypothesis("every prior is proper", Status.CHECKED))
    theorem = "the envelope's mass, with an exact negative binomial interval for the acceptance rate"
    return Certificate("log_evidence", lower - margin, upper + margin, confidence, theorem, hypotheses)
