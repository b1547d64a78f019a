"""NumPyro models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

from numpy.typing import ArrayLike

from montecert.densities._density import Density, Model
from montecert.errors import InputError
from montecert.extras import optional_library

__all__ = ["from_numpyro"]


def from_numpyro(model: Callable[..., object], /, *args: Any, **kwargs: Any) -> Model:
    """A NumPyro model for `sample`, with the arguments to call it with. They are read when sampling starts."""
    optional_library("numpyro")
    if not callable(model):
        raise InputError(
            f"from_numpyro takes the model function and then its arguments, as in from_numpyro(model, x, y=y), "
            f"not {type(model).__name__}."
        )
    try:
        # A decorator may change the arguments, so what it wraps is no guide.
        signature(model, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"The arguments do not fit the NumPyro model: {error}.") from error
    return _NumPyroModel(model, args, kwargs)


@dataclass(frozen=True, eq=False, repr=False)
class _NumPyroModel(Model):
    model: Callable[..., object]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def density(self, init: Mapping[str, ArrayLike] | None) -> Density:
        from montecert.densities.numpyro._density import numpyro_density

        return numpyro_density(self.model, self.args, self.kwargs, init)
