"""One trace of a model, from which each function of the position replays only what it needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import Tracer, eval_jaxpr
from jax.interpreters.partial_eval import dce_jaxpr_consts
from numpy.typing import NDArray

from montecert.densities._float64 import jaxpr_of
from montecert.densities._user_code import fixed_jaxpr_of
from montecert.rounding import Floats

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Output:
    """An array that the model computes: the trace's result at `place`, or else a `constant`."""

    shape: Shape
    place: int | None = None
    constant: Any = None


Keep = Callable[[Any], Output]


class Program[Description]:
    """Traces `describe`, which takes an unconstrained array for each latent site, and a `keep` for its results.

    A `checked` one is refused if it changes between calls, as the user's own Python code can.
    """

    def __init__(
        self,
        describe: Callable[[Sequence[Array], Keep], Description],
        shapes: Sequence[Shape],
        *,
        checked: bool = False,
    ) -> None:
        kept: list[Tracer] = []

        def keep(array: Any) -> Output:
            if not isinstance(array, Tracer):
                return Output(np.shape(array), constant=np.asarray(array))
            kept.append(array)
            return Output(array.shape, len(kept) - 1)

        def run(*arrays: Array) -> list[Tracer]:
            kept.clear()
            self.description = describe(arrays, keep)
            return kept

        self.shapes = tuple(shapes)
        self.sizes = tuple(math.prod(shape) for shape in shapes)
        self._traced = (fixed_jaxpr_of if checked else jaxpr_of)(run, shapes)

    def reads(self, *outputs: Output) -> set[int]:
        """The numbers of the latent sites that the outputs depend on."""
        places = _places(outputs)
        return set(compress(range(len(self.shapes)), self._pruned(places)[2])) if places else set()

    def replay(self, outputs: Sequence[Output], position: Array | None) -> list[Any]:
        """The outputs at a position, which those that read no latent site can do without."""
        places = _places(outputs)
        results = {}
        if places:
            jaxpr, used_constants, used_sites = self._pruned(places)
            arrays = [self._site(position, site) for site, used in enumerate(used_sites) if used]
            constants = list(compress(self._traced.consts, used_constants))
            results = dict(zip(places, eval_jaxpr(jaxpr, constants, *arrays), strict=True))
        return [one.constant if one.place is None else results[one.place] for one in outputs]

    def evaluate(self, outputs: Sequence[Output], position: Floats | None = None) -> list[NDArray[Any]]:
        """The outputs as NumPy arrays, at the cost of one compilation unless all are constants."""
        if not _places(outputs):
            return [one.constant for one in outputs]
        lowered = jax.jit(lambda point: self.replay(outputs, point)).lower(position)
        return [np.asarray(one) for one in lowered.compile({"xla_backend_optimization_level": 0})(position)]

    def _site(self, position: Any, site: int) -> Array:
        start = sum(self.sizes[:site])
        return jax.lax.reshape(jax.lax.slice(position, [start], [start + self.sizes[site]]), self.shapes[site])

    def _pruned(self, places: Sequence[int]) -> tuple[Any, list[bool], list[bool]]:
        wanted = set(places)
        jaxpr = self._traced.jaxpr
        pruned, constants, inputs = dce_jaxpr_consts(jaxpr, [place in wanted for place in range(len(jaxpr.outvars))])
        return pruned, constants, inputs


def _places(outputs: Sequence[Output]) -> list[int]:
    return sorted({one.place for one in outputs if one.place is not None})
