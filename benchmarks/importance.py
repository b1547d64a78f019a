"""Importance-sampling certificates: draws against the baseline, and speed beside ArviZ."""

import math
import sys
import time
import tracemalloc

import numpy as np
from weight_laws import LAWS, log_weights_of

from montecert.importance import Accumulator, cost_factor, log_normaliser, pareto_k

DELTA = MISS = 0.05


def _header(*names):
    print("\n| " + " | ".join(names) + " |\n" + "| --- " * len(names) + "|")


def _draws_needed(law, ratio, generator):
    """The first look at which the interval is as narrow as the baseline's."""
    accumulator, total = Accumulator(ratio_bound=ratio), 10 * ratio
    while True:
        accumulator.add(log_weights_of(law, ratio, total - accumulator.count, generator))
        found = accumulator.cost_factor()
        if found.upper / found.lower <= ((1 + DELTA) / (1 - DELTA)) ** 3:
            return total
        total = math.ceil(1.15 * total)


def draws():
    generator = np.random.default_rng(0)
    _header("K", "Baseline's draws", *(f"{law.capitalize()}: draws (times fewer)" for law in LAWS))
    for ratio in (2, 10, 100):
        baseline = (ratio + ratio**3) / (MISS * DELTA**2)
        needed = [np.median([_draws_needed(law, ratio, generator) for _ in range(9)]) for law in LAWS]
        cells = " | ".join(f"{count:,.0f} ({baseline / count:,.0f})" for count in needed)
        print(f"| {ratio} | {baseline:,.0f} | {cells} |", flush=True)


def speed():
    from arviz_stats.base import array_stats

    calls = {
        "`cost_factor`": lambda weights: cost_factor(weights, ratio_bound=100),
        "`log_normaliser`": lambda weights: log_normaliser(weights, ratio_bound=100),
        "`pareto_k`": pareto_k,
        "ArviZ's `psislw`": lambda weights: array_stats.psislw(-weights),
    }
    counts = (10**3, 10**5, 10**7)
    samples = [log_weights_of("smooth", 100, count, np.random.default_rng(0)) for count in counts]
    _header("Call", *(f"{count:,} weights, s" for count in counts), "Peak memory for the last, MB")
    for name, call in calls.items():
        seconds = []
        call(samples[0])
        for weights in samples:
            start = time.perf_counter()
            call(weights)
            seconds.append(time.perf_counter() - start)
        tracemalloc.start()
        call(samples[-1])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {name} | {' | '.join(f'{one:.3f}' for one in seconds)} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (draws, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
