"""Trace a user's own code, and word what goes wrong in it."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from montecert.densities._float64 import jaxpr_of, nested, note_conversion
from montecert.errors import InputError

_LIBRARIES = ("contextlib", "jax", "montecert", "numpy", "numpyro", "pandas", "scipy")


def _advice(error: Exception, modules: Sequence[str]) -> str:
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return " Python cannot branch on a parameter: use jnp.where."
    if isinstance(error, jax.errors.TracerArrayConversionError | jax.errors.ConcretizationTypeError):
        return " Apply jax.numpy and jax.scipy to the parameters, in place of numpy, scipy and math."
    if "numpyro.primitives" in modules and "montecert.densities._function" in modules:
        return " For a NumPyro model, pass mc.from_numpyro(model, *args)."
    return ""


@contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn a failure of the user's model into a refusal that points to its line."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
        lines = [
            f" at line {line} of {frame.f_code.co_filename}"
            for (frame, line), module in zip(frames, modules, strict=True)
            if module.partition(".")[0] not in _LIBRARIES
        ]
        reason = str(error).strip().partition("\n")[0].removesuffix(".")
        raise InputError(
            f"{subject} raised {type(error).__name__}{lines[-1] if lines else ''}{reason and ': '}{reason}."
            + _advice(error, modules)
        ) from error


def _numbers(closed: Any) -> Iterator[Any]:
    """All the data and constants of a program, and of those inside it."""
    for program in nested(closed):
        for array in getattr(program, "consts", []):
            note_conversion(array)
            yield array
        for equation in getattr(program, "jaxpr", program).eqns:
            yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
            yield from (part for part in jax.tree.leaves(equation.params) if isinstance(part, int))


def _alike(first: Any, second: Any) -> bool:
    # A random key has no NumPy form.
    if first is second or not isinstance(getattr(first, "dtype", None), np.dtype | None):
        return first is second or bool((first == second).all())
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


def fixed_jaxpr_of(function: Callable[..., Any], shapes: Sequence[tuple[int, ...]]) -> Any:
    """The closed jaxpr, if it is the same twice. A trace would otherwise freeze one random batch or one state."""
    traces = [jaxpr_of(function, shapes) for _ in range(2)]
    first, second = (list(_numbers(closed)) for closed in traces)
    if len(first) != len(second) or not all(map(_alike, first, second, strict=True)):
        raise InputError(
            "The model changes from one call to the next, as it does if it draws random numbers or a minibatch, so "
            "it has no one posterior. Give it all the data, and make any random quantity a parameter."
        )
    return traces[1]
