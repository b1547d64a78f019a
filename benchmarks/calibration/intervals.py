"""Enclosures against mpmath, and verdicts on networks whose greatest output is known by construction.

An enclosure's width is in multiples of the spread of the true values at the points tried, or of one rounding.
"""

import itertools
import tempfile
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import mpmath as mp
import numpy as np
from jax.scipy import special, stats

import montecert as mc
from benchmarks.onnx_models import box_property, perceptron, saved
from montecert.intervals import engine_hypothesis

from .study import Claim, Study, Verdict

DERIVATIVES = ("value", "gradient", "Hessian")
# A finer margin may end in unknown or timeout, and gets a second.
_DECIDABLE = 1e-6
_WEIGHTS = np.random.default_rng(0).normal(size=(4, 2))


class Problem(NamedTuple):
    """`function(library, x)` is written for `jax.numpy` and mpmath alike. Boxes lie around the `places`."""

    name: str
    function: Callable
    places: tuple[float, ...]
    bits: int = 300
    inputs: int = 1
    dtype: type = np.float64


def _network(library, x):
    if library is jnp:
        return special.logsumexp(jnp.tanh(_WEIGHTS @ x))
    return mp.log(sum(mp.exp(mp.tanh(mp.fdot(row, x))) for row in _WEIGHTS.tolist()))


def _tails(library, x):
    if library is jnp:
        return special.log_ndtr(-x[0]) + special.gammaln(x[0])
    return mp.log(mp.ncdf(-x[0])) + mp.loggamma(x[0])


def _truncated(library, x):
    if library is jnp:
        return special.erfcx(x[0]) + stats.truncnorm.logpdf(1.0, -x[0], np.inf, x[0])
    return mp.exp(x[0] ** 2) * mp.erfc(x[0]) + mp.log(mp.npdf(1 - x[0]) / mp.ncdf(x[0]))


def _cancelling(library, x):
    return (library.exp(x[0]) - 1 - x[0]) + ((x[0] + 2**30) - 2**30)


PROBLEMS = [
    Problem("Cancellation", _cancelling, (1e-17, -1e-8, 1e-3, 1)),
    Problem(
        "Overflow", lambda m, x: m.exp(x[0]) * m.exp(-x[0] / 2) * m.sin(x[0]), (-1400, -700, 300, 700, 709.78, 1000)
    ),
    Problem("Subnormal numbers", lambda m, x: 1e300 * (x[0] * m.tanh(x[0]) + x[0]), (1e-320, -2e-308, 1e-160), 1500),
    Problem("Poles", lambda m, x: m.tan(x[0]) + 1 / (x[0] - 1), (1 + 1e-12, 1.001, 1.57, np.pi / 2, 1e15)),
    Problem("Normal tail and log gamma", _tails, (1e-9, 1.46, 4, 38, 1e6), 150),
    Problem("Scaled tail and truncated normal", _truncated, (-12, -1, 1e-9, 3, 50), 150),
    Problem("A tanh network of two inputs", _network, (0.01, 1, -30), inputs=2),
    Problem("Cancellation in float32", _cancelling, (1e-40, -1e-4, 1, 88.7), dtype=np.float32),
]


@cache
def _enclosure(problem, method, derivative):
    function, like = partial(problem.function, jnp), np.zeros(problem.inputs)
    return mc.enclosure(function, like, derivative=derivative, method=method, dtype=problem.dtype)


def _truths(problem, point, derivative):
    """The entries of a derivative at a point, in row-major order."""
    entries = itertools.product(range(problem.inputs), repeat=derivative)
    orders = [[entry.count(axis) for axis in range(problem.inputs)] for entry in entries]
    with mp.workprec(problem.bits):
        return [mp.diff(lambda *x: problem.function(mp, x), list(map(mp.mpf, point)), order) for order in orders]


def _enclose(problem, seed):
    generator = np.random.default_rng(seed)
    centre = np.full(problem.inputs, problem.places[seed % len(problem.places)], np.float64)
    radii = np.abs(centre) * 10.0 ** generator.uniform(-17, -0.3, (2, problem.inputs))
    lower, upper = centre - radii[0], centre + radii[1]
    inside = np.clip(lower + generator.random((2, problem.inputs)) * (upper - lower), lower, upper)
    points, claims = [*itertools.product(*zip(lower, upper, strict=True)), centre, *inside], {}
    for derivative, name in enumerate(DERIVATIVES):
        truths = list(zip(*(_truths(problem, point, derivative) for point in points), strict=True))
        for method in ("interval", "crown"):
            found, listed = _enclosure(problem, method, derivative)(lower, upper), []
            for low, high, values in zip(np.ravel(found.lower), np.ravel(found.upper), truths, strict=True):
                certificate = mc.Certificate(name, low, high, 1, method, (engine_hypothesis(problem.dtype),))
                least, most = min(values), max(values)
                unit = max(most - least, abs(most) * float(np.finfo(problem.dtype).eps), 1e-300)
                listed += [Claim(certificate, value, float(min(unit, 1e300))) for value in (least, most)]
            claims[f"{name}, {method}"] = listed
    return claims


def _peak(generator, inputs, scale):
    """Layers that give max(0, 1/4 - |M (x - c)|_1), with large terms that cancel. All their numbers are exact."""
    mixing, centre = generator.integers(-3, 4, (3, inputs)), generator.integers(-7, 8, inputs) / 8
    rows = np.vstack([mixing, -mixing, [scale * mixing[0]] * 2])
    second = np.array([[-1] * 6 + [1, -1]]).T
    return [(rows.T, -rows @ centre), (second, [0.25]), ([[1]], [0])]


def _decided(model, text, reached, timeout=60):
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name) / "p.vnnlib").write_text(text)
        result = mc.verify(saved(model, Path(name)), path, timeout=timeout)
    if result.certificate:
        return {"verdict": Verdict((result.verdict == "sat") == reached, 1, result.certificate.grade)}
    return None


def _sliver(seed):
    """Every input is unsafe. The ends of the box round to one float, and cross for an odd seed."""
    ends, reached = ["0.1", f"0.1{'0' * (20 + seed % 8)}1"], seed % 2 == 0
    lower, upper = ends if reached else ends[::-1]
    return _decided(perceptron([([[1]], [0])]), box_property([lower], [upper], 1, "(>= Y_0 0)"), reached)


def _verify(inputs, scale, curved, margin, seed):
    """The unsafe level lies the margin below the greatest output for an even seed, and above it for an odd one."""
    model, reached = perceptron(_peak(np.random.default_rng(seed // 2), inputs, scale)), seed % 2 == 0
    peak = Decimal("0.25")
    if curved:
        last = model.graph.node[-1]
        last.output[0] = "height"
        model.graph.node.add(op_type="Tanh", input=["height"], output=["y"])
        with mp.workdps(40):
            peak = Decimal(str(mp.tanh(0.25)))
    level = peak + Decimal(-margin if reached else margin)
    text = box_property([-1] * inputs, [1] * inputs, 1, f"(>= Y_0 {level})")
    return _decided(model, text, reached, timeout=60 if margin >= _DECIDABLE else 1)


_NETWORKS = {
    "3 inputs": (3, 1, False),
    "20 inputs": (20, 1, False),
    "terms of 1e3 that cancel": (3, 2**10, False),
    "tanh": (3, 1, True),
}

STUDIES = [
    *(Study(problem.name, partial(_enclose, problem), 40) for problem in PROBLEMS),
    *(
        Study(
            f"verify: {name}, margin {margin:g}", partial(_verify, *network, margin), 4, may_decline=margin < _DECIDABLE
        )
        for name, network in _NETWORKS.items()
        for margin in (0.1, 1e-6, 1e-11, 2e-16)
    ),
    Study("verify: an input set that is empty, or nearly so", _sliver, 4),
]
