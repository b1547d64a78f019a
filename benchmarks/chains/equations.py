"""Arithmetic that reads the same on JAX arrays and PyTensor variables."""

STEPS_A_YEAR = 4


def runge_kutta(slope, state):
    """One fourth-order step."""
    step = 1 / STEPS_A_YEAR
    first = slope(state)
    second = slope(state + step / 2 * first)
    third = slope(state + step / 2 * second)
    return state + step / 6 * (first + 2 * second + 2 * third + slope(state + step * third))


def horseshoe(z, scales, u):
    """Coefficients under a regularised horseshoe whose slab has width 2 sqrt(u)."""
    return z * scales / (1 + scales**2 / (4 * u)) ** 0.5
