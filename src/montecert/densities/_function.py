"""A user's own JAX log density, flattened."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from montecert.densities._density import Density, Model
from montecert.densities._user_code import explained, fixed_jaxpr_of
from montecert.errors import InputError
from montecert.jaxprs import without_jit
from montecert.rounding import Floats
from montecert.variables import Variable, numbered


def _start(name: object, value: object) -> Floats:
    if not isinstance(name, str):
        raise InputError(f"The keys of init must be names, not {name!r}.")
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind")
    except TypeError, ValueError:
        raise InputError(f"init must hold arrays of real numbers, and {name!r} is not one.") from None
    if not np.isfinite(array).all():
        raise InputError(f"The start of {name!r} in init is not finite.")
    return array


def _from_function(function: Callable[[Any], Any], init: object) -> Density:
    """`function` takes values shaped as `init`: an array, whose draws are named "x", or a dict of arrays."""
    if init is None:
        raise InputError(
            "A log density needs init: an array, or a dict of arrays, shaped as its argument. "
            "For a NumPyro model, pass mc.from_numpyro(model, *args)."
        )
    named = isinstance(init, Mapping)
    starts = {name: _start(name, value) for name, value in (init if isinstance(init, Mapping) else {"x": init}).items()}
    variables, size = [], 0
    for name, start in starts.items():
        variables.append(Variable(name, "parameter", size, numbered(start.shape)))
        size += start.size
    if not size:
        raise InputError("init is empty, so there is nothing to sample.")

    def log_density(position: Array) -> Array:
        parts = {
            one.name: lax.reshape(lax.slice(position, [one.span.start], [one.span.stop]), one.shape)
            for one in variables
        }
        result = function(parts if named else parts["x"])
        if not isinstance(result, Array | float | int | np.number | np.ndarray) or np.size(result) != 1:
            shown = f"an array shaped {result.shape}" if hasattr(result, "shape") else type(result).__name__
            raise InputError(f"The log density must return one number, not {shown}. Add up its terms.")
        if jnp.result_type(result).kind not in "fi":
            raise InputError(f"The log density must return a real number, not {jnp.result_type(result)}.")
        return jnp.asarray(result, np.float64).reshape(())

    with explained("The log density"):
        fixed_jaxpr_of(log_density, [(size,)])
    return Density(
        log_density,
        np.concatenate([start.ravel() for start in starts.values()]),
        tuple(name for variable in variables for name in variable.scalars),
        lambda position: position,
        tuple(variables),
    )


def density_of(model: object, init: Any) -> Density:
    """Any model that `sample` takes, checked and flattened. Float64 must be on."""
    if any(kind.__module__.startswith("pymc.") for kind in type(model).__mro__):
        from montecert.densities.pymc import from_pymc

        model = from_pymc(model)
    if isinstance(model, Model):
        if not isinstance(init, Mapping | None):
            raise InputError("For a NumPyro or PyMC model, init must be a dict from variables' names to values.")
        return model.density(init)
    if not callable(model):
        raise InputError(
            "model must be a JAX log density, mc.from_numpyro(model, *args) or mc.from_pymc(model), "
            f"not {type(model).__name__}."
        )
    return _from_function(without_jit(model), init)
