"""What `enclose` returns."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from montecert.rounding import format_interval


class _Text(str):
    """Text that a container prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _formatted(lower: Any, upper: Any) -> _Text:
    if not all(isinstance(end, np.ndarray | np.floating | jax.Array) for end in (lower, upper)) or isinstance(
        lower, jax.core.Tracer
    ):
        return _Text(f"[{lower}, {upper}]")
    lower, upper = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    places = np.arange(lower.size).reshape(lower.shape)
    entry: Any = {"all": lambda at: format_interval(float(lower.flat[at]), float(upper.flat[at]))}
    return _Text(np.array2string(places, separator=", ", formatter=entry, threshold=64))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Enclosure:
    """Bounds on a function over a box. It is a JAX pytree.

    Attributes:
        lower: At most the function's value at every point of the box. It is nested and shaped as that value is.
        upper: At least that value.
        maybe_undefined: Whether the function may be NaN or infinite somewhere on the box.
        maybe_nonsmooth: Whether it may also, or instead, have a kink or a jump on the box or at its edge.
        maybe_discontinuous: The same, without the kinks.
    """

    lower: Any
    upper: Any
    maybe_undefined: Any
    maybe_nonsmooth: Any
    maybe_discontinuous: Any

    def __repr__(self) -> str:
        flags = {
            "undefined": self.maybe_undefined,
            "discontinuous": self.maybe_discontinuous,
            "nonsmooth": self.maybe_nonsmooth,
        }
        raised = [name for name, flag in flags.items() if isinstance(flag, jax.core.Tracer) or np.any(flag)]
        bounds = repr(jax.tree.map(_formatted, self.lower, self.upper)).replace("\n", "\n" + " " * len("Enclosure("))
        return f"Enclosure({bounds}{f', maybe {raised[0]}' if raised else ''})"
