"""The compiled step of branch and bound: linear bounds on a batch of branches, with tuned slopes and multipliers."""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._program import Program
from montecert.intervals.linear import Relaxation, relax
from montecert.networks._goals import Margins
from montecert.networks._windows import Array

_CURVES = {
    "relu": lambda value: jnp.maximum(value, 0.0),
    "sigmoid": lax.logistic,
    "tanh": lax.tanh,
    "sin": lax.sin,
    "cos": lax.cos,
    "square": lax.square,
}
import os

T = lambda name, default: type(default)(os.environ.get(name, default))
_PROBES = T("PR", 8)


class Branch(NamedTuple):
    """The inputs of a box at which every neuron lies between `low` and `high`. Fields may have a batch axis.

    `sides` is 1 where a split set a neuron's `high`, and -1 where one set its `low`. The fields after it are the
    parent's tuned values. They only start the search, and any values give a valid bound.
    """

    goal: Array
    lower: Array
    upper: Array
    low: Array
    high: Array
    sides: Array
    slopes: Array
    multipliers: Array
    mixture: Array


class Bounds(NamedTuple):
    """What a step learns about a branch.

    `coefficients @ x + offsets` lies below `mixtures @ on_outputs @ y`, as that product was rounded. The first row
    also has `multipliers * sides` times the neurons added. `sizes` bounds the outputs' absolute values.
    """

    branch: Branch
    mixtures: Array
    coefficients: Array
    offsets: Array
    sizes: Array
    undefined: Array
    input_scores: Array
    neuron_scores: Array
    cuts: Array


class Layers(NamedTuple):
    """The kinds and shapes of the nonlinear steps' inputs. A branch holds them as one vector of neurons."""

    kinds: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def sizes(self) -> list[int]:
        """The number of neurons in each."""
        return [int(np.prod(shape)) for shape in self.shapes]

    def split(self, neurons: Array, kinds: Any = None) -> list[Array]:
        """One array for each layer, with the same leading axes, or None if the layer is not of these kinds."""
        return [
            neurons[..., end - size : end].reshape(*neurons.shape[:-1], *shape) if not kinds or kind in kinds else None
            for kind, shape, size, end in zip(self.kinds, self.shapes, self.sizes, accumulate(self.sizes), strict=True)
        ]


def _joined(arrays: list[Array]) -> Array:
    return jnp.concatenate([jnp.ravel(array) for array in arrays]) if arrays else jnp.zeros(0)


def _layers(relaxation: Relaxation) -> Layers:
    return Layers(relaxation.kinds, tuple(low.shape for low, _ in relaxation.inner))


def _ends(relaxation: Relaxation) -> tuple[Array, Array]:
    return _joined([low for low, _ in relaxation.inner]), _joined([high for _, high in relaxation.inner])


_LAYERS: dict[Program, Layers] = {}


def layers_of(program: Program, constants: Any) -> Layers:
    """The layers that the program's relaxation has."""

    def record(constants: Any, point: Array) -> None:
        _LAYERS[program] = _layers(relax(program, constants, point, point, refine=False))

    if program not in _LAYERS:
        jax.eval_shape(record, constants, np.zeros(program.inputs[0].shape))
    return _LAYERS[program]


@partial(jax.jit, static_argnums=0)
def neuron_bounds(program: Program, constants: Any, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Bounds on all neurons over one box."""
    return _ends(relax(program, constants, lower, upper))


def _gaps(kind: str, low: Array, high: Array) -> tuple[Array, Array]:
    """Where to split each neuron, and about how far its curve strays from its chord."""
    if kind not in _CURVES:
        return jnp.zeros_like(low), jnp.zeros_like(low)
    curve, middle = _CURVES[kind], low / 2 + high / 2

    def gap(point: Array) -> Array:
        return jnp.abs(curve(low) + (curve(high) - curve(low)) * (point - low) / (high - low) - curve(point))

    if kind == "relu":
        cuts, gaps = jnp.zeros_like(low), gap(0.0)
    else:
        cuts, gaps = middle, jnp.maximum(gap(0.7 * low + 0.3 * high), gap(0.3 * low + 0.7 * high))
    return cuts, jnp.where((low < cuts) & (cuts < high) & jnp.isfinite(gaps), gaps, 0.0)


def _tune(relaxation: Relaxation, margins: Margins, branch: Branch, steps: Array, splits_neurons: bool) -> Any:
    """Raise the bound of a mixture of the margins by Adam. Gives the best values met, and what they gave."""
    layers = _layers(relaxation)
    ends = jnp.where(branch.sides > 0, branch.high, jnp.where(branch.sides < 0, branch.low, 0.0))

    def attempt(values: tuple[Array, ...]) -> tuple[Array, Any]:
        slopes, multipliers, mixture = values
        extra = multipliers * branch.sides
        linear = relaxation.below(
            mixture[None] @ margins.on_outputs,
            slopes=layers.split(slopes[None], ["relu"]),
            extra=layers.split(extra[None], _CURVES) if splits_neurons else None,
        )
        weights = [
            weight if kind in _CURVES else jnp.zeros(size)
            for weight, kind, size in zip(linear.weights, layers.kinds, layers.sizes, strict=True)
        ]
        tilt = linear.coefficients[0] + (0 if margins.on_inputs is None else mixture @ margins.on_inputs)
        height = linear.offset[0] + tilt @ jnp.where(tilt > 0, branch.lower, branch.upper)
        # Dividing keeps the gradient in the mixture from rewarding its scale.
        height = (height - extra @ ends - mixture @ margins.thresholds) / mixture.sum()
        return height, (linear.coefficients, linear.offset, _joined(weights))

    def step(count: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        values, means, squares, highest, best = state
        (height, result), gradients = jax.value_and_grad(attempt, has_aux=True)(values)
        best = jax.tree.map(partial(jnp.where, (count == 0) | (height > highest)), (values, result), best)
        gradients = jax.tree.map(lambda one: jnp.where(jnp.isfinite(one), one, 0.0), gradients)
        means = jax.tree.map(lambda mean, one: 0.7 * mean + 0.3 * one, means, gradients)
        squares = jax.tree.map(lambda square, one: 0.99 * square + 0.01 * one**2, squares, gradients)
        rate = T("DECAY", 0.1) ** (count / steps) * jnp.sqrt(1 - 0.99 ** (count + 1.0)) / (1 - 0.7 ** (count + 1.0))
        moves = jax.tree.map(lambda mean, square: rate * mean / (jnp.sqrt(square) + 1e-150), means, squares)
        # A multiplier has the units of its neuron's coefficient.
        units = jnp.abs(result[2]) + jnp.abs(result[2]).sum() / max(1, sum(layers.sizes))
        mixture = values[2] * jnp.exp(T("RL", 1.0) * moves[2])
        values = (
            jnp.clip(values[0] + T("RS", 0.4) * moves[0], 0.0, 1.0),
            jnp.maximum(values[1] + T("RM", 0.2) * units * moves[1], 0.0),
            jnp.maximum(mixture / mixture.sum(), T("FLOOR", 0.002)),
        )
        return values, means, squares, jnp.fmax(height, highest), best

    slopes = jnp.where(jnp.isnan(branch.slopes), branch.high > -branch.low, branch.slopes)
    values = slopes, branch.multipliers, branch.mixture
    zeros = jax.tree.map(jnp.zeros_like, values)
    nothing = jnp.zeros((1, len(branch.lower))), jnp.full(1, -jnp.inf), jnp.zeros_like(slopes)
    values, result = lax.fori_loop(0, steps, step, (values, zeros, zeros, jnp.float64(-jnp.inf), (values, nothing)))[-1]
    return *values, *result


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
@partial(jax.vmap, in_axes=(None, None, None, None, None, None, 0, 0))
def bound(
    program: Program,
    layers: Layers,
    refine: bool,
    splits_neurons: bool,
    constants: Any,
    steps: int,
    margins: Margins,
    branch: Branch,
) -> Bounds:
    """Bound the margins on each branch of a batch, after tightening its neurons' bounds if asked to `refine`."""
    known = list(zip(layers.split(branch.low), layers.split(branch.high), strict=True))
    relaxation = relax(program, constants, branch.lower, branch.upper, known=known, refine=refine)
    low, high = _ends(relaxation)
    branch = branch._replace(low=low, high=high)
    slopes, multipliers, mixture, coefficients, offsets, weights = _tune(
        relaxation, margins, branch, steps, splits_neurons
    )
    branch = branch._replace(slopes=slopes, multipliers=multipliers, mixture=mixture)
    pairs = [_gaps(kind, *ends) for kind, ends in zip(layers.kinds, relaxation.inner, strict=True)]
    cuts, gaps = (_joined([pair[side] for pair in pairs]) for side in (0, 1))
    scores = gaps * jnp.maximum(-weights, T("POS", 0.3) * weights)
    mixtures, input_scores = mixture[None], jnp.abs(coefficients[0])
    if not splits_neurons:
        # Each margin is also bounded alone. Further rows, with random signs on the neurons that cost the most,
        # measure how much each input adds to their ranges.
        width = len(mixture)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (width + _PROBES, len(low)))
        signs[:width] = 0
        extra = signs * jnp.where(scores > 0, scores / (high - low), 0.0)[None]
        each = relaxation.below(jnp.pad(margins.on_outputs, ((0, _PROBES), (0, 0))), extra=layers.split(extra, _CURVES))
        mixtures = jnp.concatenate([mixtures, jnp.eye(width)])
        coefficients = jnp.concatenate([coefficients, each.coefficients[:width]])
        offsets = jnp.concatenate([offsets, each.offset[:width]])
        input_scores = jnp.abs(each.coefficients[width:]).mean(axis=0) + T("CO", 0.0) * input_scores
    sizes = jnp.maximum(-relaxation.output[0], relaxation.output[1])
    return Bounds(branch, mixtures, coefficients, offsets, sizes, relaxation.undefined, input_scores, scores, cuts)
