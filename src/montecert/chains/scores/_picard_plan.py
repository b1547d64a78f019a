"""Plan Smoothed Picard HMC. No explicit constants are known for it, so the rules here are calibrated on Gaussians.

Everything is in units where the smoothness is 1. docs/langevin.md says which parts are a reconstruction.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from montecert.certificate import Hypothesis, Status
from montecert.chains.scores._bounds import LEAST_THETA, boundary, sharp_bound
from montecert.chains.scores._plan import Plan, Problem

NODES = 3
# The recursion's constant, which must be under 1/4. No stage's smoothing may exceed it.
_LEAST_BLUR = 0.2
# On a Gaussian, a stage's variance is too high by a share of about length³ / 4. These factors on the cube keep any
# Gaussian within 0.8 of a tolerance in W2, and within a quarter of one in total variation.
_ALONE, _IN_RECURSION = 2.5, 10
# The shares of the budget that no stage gets. Without them, a lone stage would come near half of the tolerance.
_SPARE = 3
_CALIBRATED = Hypothesis("phase lengths and counts calibrated on Gaussians suit this target", Status.APPROXIMATE)


class Stage(NamedTuple):
    """Draw from exp(-f(x) - pull |x - anchor|² / 2), smoothed by a Gaussian of variance `length`².

    The other fields are in units where this stage's own smoothness, 1 + `pull`, is 1. `accuracy` is the W2 aimed for.
    """

    pull: float
    condition: float
    length: float
    phases: int
    accuracy: float

    @property
    def blur(self) -> float:
        """The variance added to this stage's draw, to make the observation that the next stage is conditioned on."""
        return _blur(self.condition)

    @property
    def next_pull(self) -> float:
        """The pull after that observation."""
        return self.pull + (1 + self.pull) / (self.length**2 + self.blur)

    @property
    def gradients(self) -> float:
        """The expected cost: a descent to the mode, and two gradients for each smoothed score."""
        return 1 + (self.condition - 1) / 2 * math.log1p(self.condition / self.accuracy) + 4 * NODES * self.phases


@dataclass(frozen=True)
class PicardPlan(Plan):
    """`steps` counts the phases of all `stages`, and `step_size` is the variance of the first stage's smoothing.

    A plan in total variation ends with a call to the restricted Gaussian oracle, and one in W2 has a single stage.
    """

    stages: tuple[Stage, ...]


def _blur(condition: float) -> float:
    return condition if condition >= 2 else _LEAST_BLUR


def _stage(pull: float, condition: float, dimension: int, accuracy: float, factor: float = _IN_RECURSION) -> Stage:
    length = min(math.sqrt(_LEAST_BLUR), math.cbrt(factor * accuracy / (condition * math.sqrt(dimension))))
    # The start is Gaussian, about the mode and with the middle curvature. Either term bounds its W2 from the target.
    spread = math.sqrt(2 * dimension / (1 + 1 / condition))
    start = min((condition - 1) / 2 * spread, spread + math.sqrt(condition * dimension))
    # With unit friction, the flattest direction forgets its start in this time.
    time = max(2, condition + length**2) * math.log1p(3 * start / accuracy)
    return Stage(pull, condition, length, max(1, math.ceil(time / length)), accuracy)


def schedule(condition: float, last_pull: float, stage: Callable[[float, float], Stage]) -> list[Stage]:
    """The stages, until the pull passes `last_pull`. `stage` takes a pull and its condition number."""
    stages, pull = [], 0.0
    while pull <= last_pull:
        stages.append(stage(pull, (1 + pull) / (1 / condition + pull)))
        pull = stages[-1].next_pull
    return stages


def _recursion(condition: float, dimension: int, total_variation: float) -> list[Stage]:
    # By Pinsker's inequality, the square of this is the budget for the Kullback-Leibler divergence.
    root_budget = math.sqrt(2) * total_variation
    # The oracle takes over once its own bound is a quarter of the tolerance.
    theta = boundary(lambda theta: 4 * sharp_bound(theta, dimension).total_variation <= total_variation, LEAST_THETA, 1)
    last_pull = (1 - 1 / condition) / 2 / theta
    rough = schedule(condition, last_pull, lambda pull, condition: _stage(pull, condition, dimension, math.inf))
    total = _SPARE + sum(stage.condition for stage in rough)

    def stage(pull: float, condition: float) -> Stage:
        # An error e in W2 costs e² / (2 blur) of the budget, and the dearer stages get the larger shares.
        return _stage(pull, condition, dimension, root_budget * math.sqrt(2 * _blur(condition) * condition / total))

    return schedule(condition, last_pull, stage)


def plan_picard(problem: Problem) -> PicardPlan:
    """The stages, each with its phase length and its number of phases. The distance is an estimate."""
    condition, dimension = problem.smoothness / problem.strong_convexity, problem.dimension
    if problem.metric == "wasserstein":
        stages = [_stage(0, condition, dimension, problem.tolerance * math.sqrt(problem.smoothness), _ALONE)]
    else:
        stages = _recursion(condition, dimension, problem.tolerance)
    phases = sum(stage.phases for stage in stages)
    return PicardPlan(
        method="picard",
        step_size=stages[0].length ** 2 / problem.smoothness,
        steps=phases,
        gradients=sum(stage.gradients for stage in stages),
        noises=(2 * NODES + 2) * phases + 3 * len(stages),
        certificate=problem.certificate(problem.tolerance, "Smoothed Picard HMC, with no known constants", _CALIBRATED),
        stages=tuple(stages),
    )
