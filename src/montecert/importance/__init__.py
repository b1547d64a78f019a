"""Importance sampling that certifies itself."""

from typing import TYPE_CHECKING

from montecert.importance._accumulator import Accumulator
from montecert.importance._bounds import Bounds as Bounds
from montecert.importance._finite import Finite
from montecert.importance._mixture import Tilted
from montecert.importance._sampler import Weighted, sample
from montecert.importance._sources import Batch as Batch
from montecert.importance._sources import Source as Source
from montecert.importance._weights import cost_factor, expectation, log_normaliser, pareto_k
from montecert.lazy import lazy_names

if TYPE_CHECKING:
    from montecert.importance._anneal import Annealed, anneal
    from montecert.importance.attention import Attention, AttentionIndex, SampledAttention

# `Batch`, `Bounds` and `Source` serve `mc.envelope`, and are not for users.
__all__ = [
    "Accumulator",
    "Annealed",
    "Attention",
    "AttentionIndex",
    "Finite",
    "SampledAttention",
    "Tilted",
    "Weighted",
    "anneal",
    "cost_factor",
    "expectation",
    "log_normaliser",
    "pareto_k",
    "sample",
]

# These load more than weights need, so they wait until they are asked for.
_HOMES = {
    "_anneal": ("Annealed", "anneal"),
    "attention": ("Attention", "AttentionIndex", "SampledAttention"),
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
