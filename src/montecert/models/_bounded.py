"""A target with no known structure: any JAX log density on a bounded box."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from montecert.errors import InputError
from montecert.models._arrays import Values
from montecert.rounding import Floats

MOST_BOUNDED_DIMENSIONS = 4


def checked_box(lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """Two flat float64 vectors, the first nowhere above the second. Their entries may be infinite."""
    low, high = (np.array(end, np.float64, ndmin=1) for end in (lower, upper))
    if low.ndim != 1 or low.shape != high.shape or not len(low):
        raise InputError(f"A box needs two flat vectors of one length, not shapes {low.shape} and {high.shape}.")
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise InputError(f"The ends {low} and {high} do not make a box: each lower end must be at most its upper end.")
    return low, high


@dataclass(frozen=True, eq=False)
class BoundedDensity:
    """The density exp(log_density(x)) for lower <= x <= upper, and 0 elsewhere.

    `log_density` is a JAX function of one flat float64 vector. It closes over its data, and may be minus infinity.
    `names` are the coordinates' names, for messages.
    """

    log_concave: ClassVar[bool] = False

    log_density: Callable[[Values], Values]
    lower: Floats
    upper: Floats
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        lower, upper = checked_box(self.lower, self.upper)
        if not ((lower < upper) & (np.maximum(-lower, upper) < 1e300)).all():
            raise InputError(f"A bounded density needs a finite box with some volume, not {lower} to {upper}.")
        object.__setattr__(self, "lower", lower)
        object.__setattr__(self, "upper", upper)
        object.__setattr__(self, "names", self.names or tuple(f"x[{at}]" for at in range(len(lower))))

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return len(self.lower)

    def shown(self, point: Floats) -> str:
        """A point, for a message."""
        return ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.names, point, strict=True))
