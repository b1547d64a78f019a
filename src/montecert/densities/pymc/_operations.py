"""PyTensor's operations in JAX.

The common ones are written here, because importing PyTensor's JAX backend loads NumPyro and much of SciPy, which takes
longer than everything else that the adapter does. The backend supplies the rest.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from pytensor.tensor.subtensor import indices_from_subtensor


def traced(node: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    """The outputs of a node, some of whose inputs are JAX tracers."""
    operands = [_operand(value) for value in inputs]
    kind = _kind(node.op)
    if kind == "Elemwise" and (function := _ELEMENTWISE.get(_kind(node.op.scalar_op))):
        node.op._check_runtime_broadcast(node, [value if np.ndim(value) else np.empty(()) for value in inputs])
        # A single number is compiled in, where an array would be passed and read at every call.
        pairs = zip(inputs, operands, strict=True)
        return [function(*(new if isinstance(old, Tracer) or old.size != 1 else old.item() for old, new in pairs))]
    if "Subtensor" in kind:
        operands[0] = jnp.asarray(operands[0])
    if kind in _STRUCTURAL:
        return [_STRUCTURAL[kind](node.op, *operands)]
    with warnings.catch_warnings(), jax.ensure_compile_time_eval():
        warnings.filterwarnings("ignore", "(?s)Skipping .* as JAX tracing would remove it")
        function = _backend().jax_funcify(node.op, node=node, storage_map={})
    results = function(*operands)
    return list(results) if len(node.outputs) > 1 else [results]


def _kind(operation: Any) -> str:
    """The name of a class of PyTensor's or PyMC's own. A user's class of the same name may do anything."""
    kind = type(operation)
    return kind.__name__ if kind.__module__.partition(".")[0] in ("pytensor", "pymc") else ""


def _operand(value: Any) -> Any:
    if isinstance(value, Tracer | tuple | slice | None):
        return value
    if not isinstance(value, np.ndarray | np.generic):
        return _backend().jax_typify(value)
    if value.ndim == 0:
        return value.item()
    if value.dtype.kind != "f":
        # Shapes and masks have to stay concrete.
        return value
    # PyTensor stores a number as float32 when that is exact. The user's own float32 arrays are left to be noticed.
    return jnp.asarray(value.astype(np.float64) if (value == value.flat[:1]).all() else value)


def _backend() -> Any:
    """PyTensor's JAX backend, whose first import sets JAX's global float64 flag."""
    setting = jax.enable_x64.get_global()
    try:
        return import_module("pytensor.link.jax.dispatch")
    finally:
        if jax.enable_x64.get_global() != setting:
            jax.config.update("jax_enable_x64", setting)


def _softplus(x: Array) -> Array:
    """One exponential, which cannot overflow in the value or in the gradient."""
    positive = x > 0
    return jnp.where(positive, x, 0.0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))


def _erfcx(x: Array) -> Array:
    """For truncated normals. PyTensor's version needs TensorFlow Probability."""
    from jax.scipy.special import erfcx

    return erfcx(x)


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _real(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x.astype(np.float64))


def _indexed(operation: Any, array: Any, *indices: Any) -> Any:
    return array[tuple(indices_from_subtensor(indices, getattr(operation, "idx_list", None)))]


def _updated(operation: Any, array: Array, update: Any, *indices: Any) -> Any:
    part = _indexed(operation, array.at, *indices)
    return part.set(update) if operation.set_instead_of_inc else part.add(update)


def _shuffled(operation: Any, array: Array) -> Array:
    kept = [axis for axis in operation.new_order if axis != "x"]
    shape = [1 if axis == "x" else array.shape[axis] for axis in operation.new_order]
    return array.transpose(kept + [axis for axis in range(array.ndim) if axis not in kept]).reshape(shape)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _folded(jnp.add),
    "Mul": _folded(jnp.multiply),
    "AND": _folded(jnp.bitwise_and),
    "OR": _folded(jnp.bitwise_or),
    "Sub": jnp.subtract,
    "TrueDiv": jnp.true_divide,
    "Pow": jnp.power,
    "Neg": jnp.negative,
    "Abs": jnp.abs,
    "Sign": jnp.sign,
    "Sqr": jnp.square,
    "Sqrt": jnp.sqrt,
    "Reciprocal": jnp.reciprocal,
    "Exp": jnp.exp,
    "Expm1": jnp.expm1,
    "Log": jnp.log,
    "Log1p": jnp.log1p,
    "Tanh": jnp.tanh,
    "Maximum": jnp.maximum,
    "Minimum": jnp.minimum,
    "Switch": jnp.where,
    "Invert": jnp.invert,
    "IsInf": jnp.isinf,
    "IsNan": jnp.isnan,
    "EQ": jnp.equal,
    "NEQ": jnp.not_equal,
    "LT": jnp.less,
    "LE": jnp.less_equal,
    "GT": jnp.greater,
    "GE": jnp.greater_equal,
    "Softplus": _softplus,
    "Sigmoid": _real(lax.logistic),
    "GammaLn": _real(lax.lgamma),
    "Erf": _real(lax.erf),
    "Erfc": _real(lax.erfc),
    "Erfcx": _erfcx,
}

_STRUCTURAL: dict[str, Callable[..., Any]] = {
    "DimShuffle": _shuffled,
    "Subtensor": _indexed,
    "AdvancedSubtensor": _indexed,
    "IncSubtensor": _updated,
    "Join": lambda operation, *arrays: jnp.concatenate(arrays, operation.axis),
    "CumOp": lambda operation, array: (jnp.cumsum if operation.mode == "add" else jnp.cumprod)(array, operation.axis),
    "Cholesky": lambda operation, matrix: jnp.linalg.cholesky(
        matrix, upper=not operation.lower, symmetrize_input=False
    ),
    "Sum": lambda operation, array: jnp.sum(array, operation.axis),
    "Max": lambda operation, array: jnp.max(array, operation.axis),
    "All": lambda operation, array: jnp.all(array, operation.axis),
    "Any": lambda operation, array: jnp.any(array, operation.axis),
    "Dot": lambda _, left, right: jnp.dot(left, right),
    "MakeVector": lambda _, *numbers: jnp.stack(numbers),
    "Alloc": lambda _, array, *shape: jnp.broadcast_to(array, shape),
    "Reshape": lambda _, array, shape: jnp.reshape(array, tuple(shape)),
    "ScalarFromTensor": lambda _, number: number,
    "TensorFromScalar": lambda _, number: number,
    # PyMC registers its own version only in a module whose import rewrites XLA_FLAGS.
    "PosDefMatrix": lambda _, matrix: ~jnp.isnan(jnp.linalg.cholesky(matrix)).any(axis=(-2, -1)),
}
