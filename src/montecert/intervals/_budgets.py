"""The error allowed to each of XLA's elementary functions. These figures are measured, not proved."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib.version import __version__ as jaxlib_version
from numpy.typing import NDArray

from montecert.errors import EnvelopeError

# In units of eps times the result, for float32 and float64. Each is over twice the worst error found: once for the
# value at an end, and once for a value inside, since the kernels are not monotone.
_BUDGETS = {
    "sqrt": (2, 2),
    **dict.fromkeys(["log", "rsqrt", "pow"], (8, 8)),
    **dict.fromkeys(["exp", "expm1", "logistic", "atan", "atan2", "erf", "log2"], (16, 16)),
    **dict.fromkeys(["asin", "acos"], (16, 16)),
    **dict.fromkeys(["tanh", "sin", "cos", "tan", "cbrt"], (32, 32)),
    **dict.fromkeys(["bessel_i0e", "bessel_i1e"], (64, 64)),
    # These four share the kernel of log1p.
    "log1p": (8, 512),
    **dict.fromkeys(["asinh", "acosh", "atanh"], (16, 512)),
    **dict.fromkeys(["exp2", "erfc", "sinh", "cosh"], (256, 2048)),
    # Beside the error of moving its argument by a few eps.
    "erf_inv": (64, 1024),
    # Relative to max(1, |result|).
    "lgamma": (128, 128),
    "digamma": (64, 64),
}


# For float32 and float64, a point of large error and the true value there. The argument of pow is (x, x), and that of
# atan2 is (x, 1 - x).
WORST_POINTS = {
    "exp": ((-87.3, 1.219243375e-38), (-700.123, 8.718553692249618e-305)),
    "expm1": ((0.49, 0.6323162355), (0.4999, 0.6485564068163897)),
    "exp2": ((125.7, 6.909864583e37), (1019.7, 9.126128479406971e306)),
    "log": ((1.0001, 0.0001000115926), (1.0000001, 9.999999505838704e-08)),
    "log2": ((0.71, -0.4941091139), (0.71, -0.4941090702700427)),
    "log1p": ((-0.4141764, -0.5347365663), (-0.4141764100634895, -0.5347365757910568)),
    "tanh": ((5.9, 0.999984991), (-15.869010210357919, -0.9999999999999671)),
    "logistic": ((-16.7, 5.588326817e-08), (-36.8, 1.0422287905595919e-16)),
    "sin": ((1e22, -0.7340815353), (1e22, -0.8522008497671888)),
    "cos": ((3e38, -0.4842947835), (5.319372648326541e255, -4.687165924254628e-19)),
    "tan": ((2.64118, -0.5468383693), (1.5056133810653074e216, 131.05326240102804)),
    "atan": ((1.03, 0.8001753989), (1.03, 0.8001754128049406)),
    "atan2": ((0.7, 1.16590452), (0.7, 1.1659045405098132)),
    "asin": ((0.021413011, 0.02141464819), (-0.4876999571442153, -0.5094531999019741)),
    "acos": ((0.9999891, 0.004670689419), (0.9980261982029119, 0.06284029685893405)),
    "sinh": ((-71.71574, -6.993886559e30), (582.5085134600789, 4.777526027351839e252)),
    "cosh": ((-71.71574, 6.993886559e30), (582.5085134600789, 4.777526027351839e252)),
    "asinh": ((0.3749829, 0.3667085868), (0.4281074029331915, 0.4160042322190847)),
    "acosh": ((1.0936708, 0.4295205183), (1.0000000005630418, 3.355717018238099e-05)),
    "atanh": ((0.42324117, 0.4516339263), (-0.41215148805088475, -0.43820020824372274)),
    "sqrt": ((2.0, 1.414213562), (2.0, 1.4142135623730951)),
    "rsqrt": ((3.9, 0.5063696774), (3.9, 0.5063696835418333)),
    "cbrt": ((1.1245795e-28, 4.826845389e-10), (4.865917759451766e-24, 1.6945520823681242e-08)),
    "pow": ((23.7, 3.815374569e32), (131.7, 1.4107386421939256e279)),
    "erf": ((3.9, 0.9999999652), (0.99, 0.8385080695553698)),
    "erfc": ((8.9, 2.505374616e-36), (24.19601773269529, 1.2905964134130393e-256)),
    "erf_inv": ((0.6439, 0.6525336278), (0.6439, 0.6525336587278677)),
    "lgamma": ((3.3301072, 1.018413853), (1.999999804506971, -8.265137799975836e-08)),
    "digamma": ((1.0656204, -0.4741627403), (1.4616321449683622, -9.241265521729427e-17)),
    "bessel_i0e": ((0.0038503334, 0.9961607617), (2.07471617819936e-09, 0.9999999979252838)),
    "bessel_i1e": ((7.242576, 0.1401816016), (-6.880630140339136, -0.14336060791789929)),
}
_KERNELS = {"log2": jnp.log2, "pow": lambda x: lax.pow(x, x), "atan2": lambda x: lax.atan2(x, 1 - x)}
# Enough for XLA to use vector instructions.
LENGTH = 256


def setting(dtype: Any) -> str:
    """What a self-test vouches for."""
    return f"jaxlib {jaxlib_version} on {jax.default_backend()} in {dtype}"


def distrust(dtype: Any, subject: str) -> EnvelopeError:
    """The failure of a self-test."""
    return EnvelopeError(f"No bound can be trusted: {setting(dtype)} failed the self-test of {subject}.")


def compiled(function: Callable[..., Any], *like: NDArray[Any]) -> Callable[..., NDArray[Any]]:
    """A function of host arrays like these, compiled ahead of time so that it runs at once even inside a trace."""
    with jax.enable_x64(True):
        executable = jax.jit(function).lower(*like).compile()

    def run(*arguments: NDArray[Any]) -> NDArray[Any]:
        with jax.enable_x64(True):
            return np.asarray(executable(*arguments))

    return run


@cache
def kernel(name: str, dtype: Any) -> Callable[..., NDArray[Any]]:
    """One of XLA's functions, for `LENGTH` numbers on the host."""
    return compiled(_KERNELS.get(name) or getattr(lax, name), np.zeros(LENGTH, dtype))


@cache
def _keeps_its_budget(name: str, wide: bool) -> bool:
    (point, reference), dtype = WORST_POINTS[name][wide], np.float64 if wide else np.float32
    values = kernel(name, dtype)(np.full(LENGTH, point, dtype)).astype(np.float64)
    size = max(abs(reference), 1) if "gamma" in name else abs(reference)
    return bool((np.abs(values - reference) <= _BUDGETS[name][wide] / 2 * float(np.finfo(dtype).eps) * size).all())


def budget(name: str, dtype: Any) -> int:
    """The pad for a function's result, in eps. The function is tested when a process first asks for it."""
    if not _keeps_its_budget(name, wide := np.dtype(dtype) == np.float64):
        raise distrust(np.dtype(dtype), name)
    return _BUDGETS[name][wide]
