"""The evidence after MCMC: anneal from a Student-t law fitted to each mode, when it is first asked for."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from montecert.chains.engine import Chains, Landscape
from montecert.errors import InputError
from montecert.pools import cores
from montecert.results import Annealed
from montecert.rounding import Floats
from montecert.runs._evidence_stretch import Stretch
from montecert.runs._request import Request, tuned_process

# Gives bounds on the constant that a log density leaves out.
Constant = Callable[[], tuple[float, float]]

_PILOTS, _FEWEST_RUNS, _MOST_RUNS = 32, 128, 1024
# Keeps the runs' random numbers apart from the chains', which come from the seed's first children.
_STREAM = 1000


def _log_weights(landscape: Landscape, seed: int, budget: float) -> tuple[Floats, Floats]:
    """Independent weights whose mean is the integral near the modes, and those for the rest of space.

    Each adds up one run in every mode.
    """
    # This loads SciPy, which chains do not need.
    from montecert.importance.annealing import Path, pilot, run, settled

    size, plans = landscape.dimension, []
    seeds = np.random.SeedSequence(seed, spawn_key=(_STREAM,)).spawn(len(landscape.steps))
    parts = [
        Stretch(partial(landscape.part, mode), metric, landscape.positions[mode])
        for mode, metric in enumerate(landscape.metrics)
    ]
    with tuned_process(), ThreadPoolExecutor(cores()) as pool:
        for part, steps, own in zip(parts, landscape.steps, seeds, strict=True):
            # The tails are as heavy as they can be while most draws still lie near the right radius.
            path = Path(part, size, 1 + size / 4, landscape.cost)
            tuning, trials, final = own.spawn(3)
            tuned = pilot(path, _PILOTS, max(8, math.ceil(steps / 2)), tuning)
            plans.append((path, settled(path, tuned, _FEWEST_RUNS, budget / len(seeds), trials), final))
        # Once the weights are even, more runs gain little, so they get a part of the budget only.
        each = sum(path.work * schedule.gradients for path, schedule, _ in plans)
        count = int(np.clip(budget / 8 / each // _FEWEST_RUNS * _FEWEST_RUNS, _FEWEST_RUNS, _MOST_RUNS))
        ends = [run(path, schedule, count, final, pool) for path, schedule, final in plans]
    # Far out, cancellation in a model's code can give any value, and one huge weight would lift the limit.
    with np.errstate(all="ignore"):
        near = np.array([landscape.is_near(mode, parts[mode].stretched(one.points)) for mode, one in enumerate(ends)])
    log_weights = [one.log_weights for one in ends]
    inside, outside = (np.logaddexp.reduce(np.where(which, log_weights, -np.inf)) for which in (near, ~near))
    return inside, outside


def _far_allowance(inside: Floats, outside: Floats) -> float:
    """What the far runs add to the estimate's upper end: twice their share, since they are few."""
    if (top := inside.max()) == -np.inf:
        return 0.0
    # A far weight that passes all the near ones may be mere rounding, and counts as the greatest of them.
    return math.log1p(2 * np.exp(np.minimum(outside - top, 0)).sum() / np.exp(inside - top).sum())


class Evidence(Annealed):
    """The first call anneals, and later ones use the same weights."""

    def __init__(self, chains: Chains, request: Request, constant: Constant | None) -> None:
        super().__init__(chains.fault)
        self._seed, self._budget = request.seed, request.budget
        self._landscape, self._constant = chains.landscape, constant

    def __reduce__(self) -> tuple[Any, ...]:
        return Annealed, (self.fault, self.found)

    def _anneal(self) -> tuple[Floats, float, float]:
        from montecert.importance.annealing import MOST_NOISE

        if (noise := self._landscape.noise()) > MOST_NOISE:
            raise InputError(
                f"The evidence cannot be certified: where the chains went, rounding moves the log density by "
                f"{noise:.2g}. Narrow any prior that lets a parameter grow huge, and centre large numbers."
            )
        low, high = self._constant() if self._constant else (0.0, 0.0)
        inside, outside = _log_weights(self._landscape, self._seed, self._budget)
        return inside, low, high + _far_allowance(inside, outside)
