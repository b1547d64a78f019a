"""Cut a run into chunks, each with its own seed, and hand them to an executor."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from montecert.exact import Plan, draw
from montecert.rounding import Floats
from montecert.runs._request import cores

# Nominal seconds of work in a chunk: short enough to answer Ctrl-C, long enough to fill the batches.
_CHUNK = 0.25


def drive(
    plan: Plan,
    draws: int,
    seed: np.random.SeedSequence,
    executor: Executor | None,
    progress: Callable[[str], None],
) -> tuple[Floats, int]:
    """The draws, one in each column, and the number of proposals that they took.

    The chunks depend on the plan alone, so every executor gives the same draws.
    """
    work = plan.work * draws
    count = min(draws, 2 * math.ceil(work / _CHUNK / 2))
    edges = [draws * at // count for at in range(count + 1)]
    points, proposals = np.empty((plan.dimension, draws)), 0
    with nullcontext(executor) if executor else ThreadPoolExecutor(cores()) as pool:
        pending = [
            pool.submit(draw, plan.envelope, child, stop - start, plan.acceptance)
            for child, start, stop in zip(seed.spawn(count), edges, edges[1:], strict=False)
        ][::-1]
        try:
            for at in range(count):
                chunk, trials = pending.pop().result()
                points[:, edges[at] : edges[at + 1]] = chunk.T
                proposals += trials
                if work > 4 and 10 * (at + 1) // count > 10 * at // count:
                    progress(f"{edges[at + 1]:,} of {draws:,} draws")
        finally:
            for future in pending:
                future.cancel()
    return points, proposals
