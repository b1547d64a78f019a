"""Each elementwise function that has a rule, for JAX and for mpmath."""

import math
import operator

import jax
import jax.numpy as jnp
import mpmath as mp
from jax import lax
from jax.scipy import special

from montecert.intervals import rewritten


def tame(reference, reach=1e5):
    """mpmath is slow on huge arguments, where these functions are monotone and far past the range of floats."""
    return lambda x: reference(mp.mpf(max(min(x, reach), -reach)))


def softplus(x):
    return max(x, 0) + mp.log1p(tame(mp.exp)(-abs(x)))


def logistic(x):
    return 1 / (1 + tame(mp.exp)(-x))


def hazard(x):
    return mp.npdf(x) / mp.ncdf(x) if abs(x) < 1e6 else -x - 1 / x + 2 / x**3 if x < 0 else mp.npdf(1e6)


def log_ndtr(x):
    if x < -1e6:
        return -x * x / 2 - mp.log(2 * mp.pi) / 2 - mp.log(hazard(x))
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-tame(mp.ncdf)(-x))


def log_ndtr_curvature(x):
    return -hazard(x) * (x + hazard(x)) if x > -1e6 else -1 + 1 / x**2


def bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def positive(reference):
    return lambda x: reference(x) if x > 0 else None


def derived(function, order):
    """An elementwise derivative, taken after the rewrites."""

    def derivative(x):
        result = rewritten(function, 0.0)
        for _ in range(order):
            result = jax.grad(result)
        return jax.vmap(result)(x)

    return derivative


UNARY = {
    **{
        name: (getattr(lax, name), tame(getattr(mp, name)))
        for name in ["exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc"]
    },
    **{
        name: (getattr(lax, name), getattr(mp, name))
        for name in ["log", "log1p", "sqrt", "sin", "cos", "tan", "floor", "ceil", "sign"]
    },
    **{name: (getattr(lax, name), getattr(mp, name)) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "exp2": (lax.exp2, tame(lambda x: 2**x)),
    "log2": (jnp.log2, lambda x: mp.log(x, 2)),
    "logistic": (lax.logistic, logistic),
    "rsqrt": (lax.rsqrt, lambda x: 1 / mp.sqrt(x)),
    "cbrt": (lax.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "abs": (lax.abs, abs),
    "round": (jnp.round, mp.nint),
    "square": (lambda x: x * x, lambda x: x * x),
    "cube": (lambda x: x**3, lambda x: x**3),
    "tenth power": (lambda x: x**10, lambda x: x**10),
    "inverse square": (lambda x: x**-2, lambda x: x**-2),
    "parabola": (lambda x: x * (1 - x), lambda x: x * mp.fsub(1, x, exact=True)),
    "by a constant": (lambda x: x / 3, lambda x: x / 3),
    "by a huge constant": (lambda x: x / 1.5e308, lambda x: x / 1.5e308),
    "regrouped constants": (lambda x: ((x + 1e16) - 1e16) * 1e-30 * 1e30, lambda x: x * 1e-30 * 1e30),
    "erf_inv": (lax.erf_inv, lambda x: mp.erfinv(x) if abs(x) > 1e-25 else x * mp.sqrt(mp.pi) / 2),
    "lgamma": (lax.lgamma, positive(mp.loggamma)),
    "digamma": (lax.digamma, positive(mp.digamma)),
    "trigamma": (lambda x: lax.polygamma(1.0, x), positive(lambda x: mp.psi(1, x))),
    "polygamma 6": (lambda x: lax.polygamma(6.0, x), positive(lambda x: mp.psi(6, x))),
    "i0e": (lax.bessel_i0e, bessel(0)),
    "i1e": (lax.bessel_i1e, bessel(1)),
    "softplus": (jax.nn.softplus, softplus),
    "softplus 2": (derived(jax.nn.softplus, 2), lambda x: logistic(x) * logistic(-x)),
    "softplus 3": (derived(jax.nn.softplus, 3), lambda x: -logistic(x) * logistic(-x) * tame(mp.tanh)(x / 2)),
    "log_ndtr": (special.log_ndtr, log_ndtr),
    "log_ndtr 1": (derived(special.log_ndtr, 1), hazard),
    "log_ndtr 2": (derived(special.log_ndtr, 2), log_ndtr_curvature),
    "leaky": (lambda x: jnp.where(x > 0.5, jnp.sqrt(x), x / 8), lambda x: mp.sqrt(x) if x > 0.5 else x / 8),
}


def power(x, y):
    if x == 0 or (x < 0 and y != mp.floor(y)):
        return x**y if x == 0 else None
    size = tame(mp.exp)(y * mp.log(abs(x)))
    return -size if x < 0 and int(y) % 2 else size


BINARY = {
    "add": (operator.add, lambda x, y: mp.fadd(x, y, exact=True)),
    "sub": (operator.sub, lambda x, y: mp.fsub(x, y, exact=True)),
    "mul": (operator.mul, operator.mul),
    "div": (operator.truediv, operator.truediv),
    "rem": (lax.rem, lambda x, y: mp.mpf(math.fmod(x, y))),
    "max": (lax.max, max),
    "min": (lax.min, min),
    "pow": (lax.pow, power),
    "atan2": (lax.atan2, mp.atan2),
    "logaddexp": (jnp.logaddexp, lambda x, y: max(x, y) + softplus(-abs(x - y))),
    **{
        test.__name__: (test, lambda x, y, test=test: mp.mpf(int(test(x, y))))
        for test in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    },
}
