"""`envelope`: an exact route's proposal, as a source of weighted draws whose bound is proved."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from montecert.errors import InputError
from montecert.exact import ROUTES, Plan, plan
from montecert.importance import Batch, Bounds, Source
from montecert.models import Target
from montecert.options import positive
from montecert.results import Draws
from montecert.rounding import Floats
from montecert.runs._request import tuned_process
from montecert.variables import Variable

if TYPE_CHECKING:
    from montecert.densities import Density, Graph
    from montecert.structure import Reading

__all__ = ["envelope"]

_PLANNED_DRAWS = 4000


def _seed() -> np.random.SeedSequence:
    """A stream that no user's seed gives, so that later draws are independent of the envelope."""
    return np.random.SeedSequence(0, spawn_key=(2**31,))


class _Enveloped(Source):
    """Every proposal, with its whole weight in place of a verdict."""

    def __init__(
        self, chosen: Plan, values: Callable[[Floats], Floats], variables: tuple[Variable, ...], flat: tuple[str, ...]
    ) -> None:
        self._envelope, self._values, self._variables = chosen.envelope, values, variables
        found = chosen.envelope
        self.bounds = Bounds(found.hypotheses, log_weight=found.log_bound, rounding=found.evidence_margin)
        self.notes = tuple(f"{name!r} has a flat prior, so the normaliser is no evidence." for name in flat[:1])

    def __repr__(self) -> str:
        return f"<{self._envelope.method} envelope, with log weights up to {self.bounds.log_weight:.6g}>"

    def draw(self, generator: np.random.Generator, count: int) -> Batch:
        step = self._envelope.batch
        with tuned_process(), np.errstate(all="ignore"):
            parts = [
                self._envelope.propose(generator, np.full(min(step, count - start), np.nan))
                for start in range(0, count, step)
            ]
            draws = Draws(self._values(np.concatenate([part.points for part in parts]).T), self._variables)
        log_weights = np.concatenate([part.log_weights for part in parts]) + self.bounds.log_weight
        return Batch({name: array[0] for name, array in draws.items()}, log_weights)


def _planned(target: Target, budget: float) -> Plan:
    return plan(target, _PLANNED_DRAWS, budget, _seed(), ROUTES)


def _of_formula(formula: str, data: Any, budget: float, options: dict[str, Any]) -> Source:
    from montecert.models.regression import build_regression

    regression = build_regression(formula, data, **options)
    description = regression.description
    fixed = len(description.uncentring)

    def values(points: Floats) -> Floats:
        return np.vstack([description.uncentring @ points[:fixed], points[fixed:]])

    source = _Enveloped(_planned(regression.target(), budget), values, description.variables, description.flat_priors)
    source.notes += description.notes
    return source


def _of_reading(density: Density, graph: Graph, reading: Reading, pool: Executor, *, budget: float) -> Source:
    from montecert.runs._own_exact import compared, programs
    from montecert.structure import READ

    readout, program = programs(density, graph, reading, pool, pointwise=False, given=False)
    chosen = _planned(reading.target, budget)
    constant, margin, notes = compared(graph, program, reading, chosen, _seed().spawn(1)[0])

    def values(points: Floats) -> Floats:
        return readout.values(reading.positions(points)[0], np.zeros(readout.graph.inputs[1].shape))

    source = _Enveloped(chosen, values, density.variables, density.flat_priors)
    found, source.notes = source.bounds, (*source.notes, *density.notes, *notes)
    source.bounds = Bounds(
        (READ, *found.hypotheses), log_weight=found.log_weight + constant, rounding=found.rounding + margin
    )
    return source


def _of_model(model: Any, init: Any, budget: float) -> Source:
    from montecert.densities import density_of, float64, retrying
    from montecert.runs._own_exact import by_first_reading

    with float64():
        return by_first_reading(retrying(lambda: density_of(model, init)), partial(_of_reading, budget=budget))


def envelope(
    model: Any,
    data: Any = None,
    *,
    init: Any = None,
    family: str | None = None,
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    budget: float = 20.0,
) -> Source:
    """A model with its exact route's proposal and proved bound, to be the target of `mc.importance.sample`.

    Its points are dicts, named as a posterior's draws are, and its normalising constant is the evidence.

    Args:
        model: A formula, as for `fit`, or a model as for `sample`.
        data: A formula's table.
        init: As for `sample`.
        family: As for `fit`.
        link: As for `fit`.
        priors: As for `fit`.
        budget: In predicted seconds of one core, the most work that 4,000 exact draws may need.

    Raises:
        InputError: The input is bad. Its subclass `NoExactRouteError` means that no envelope is proved and affordable.
    """
    options = {"family": family, "link": link, "priors": priors}
    options, budget = {name: one for name, one in options.items() if one is not None}, positive(budget, "budget")
    if isinstance(model, str) and init is not None:
        raise InputError("init applies only to your own model, not to a formula.")
    if not isinstance(model, str) and (options or data is not None):
        raise InputError("data, family, link and priors apply only to a formula.")
    with tuned_process():
        return _of_formula(model, data, budget, options) if isinstance(model, str) else _of_model(model, init, budget)
