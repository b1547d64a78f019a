"""The engine for a small chain of matrices and ReLUs. It is plain NumPy, so it starts with nothing to compile.

docs/networks.md derives the allowance for rounding.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from montecert.certificate import Hypothesis
from montecert.networks._bounds import bound
from montecert.networks._engine import Bounds, Ends, Lines
from montecert.networks._goals import Margins
from montecert.networks._layers import Branch, Layers, joined
from montecert.networks._perceptron import Layer
from montecert.rounding import Floats, sum_error

# More than underflow can take from any one sum here.
_UNDERFLOW = 1e-300
# So many neurons of each branch are bounded in one pass, whose coefficients then stay in the cache.
_TOGETHER = 6


class _Rectifiers(NamedTuple):
    """A layer's ReLUs lie between `lower * z` and `upper * z + intercepts`. A unit coefficient pays the `charges`."""

    lower: Floats
    upper: Floats
    intercepts: Floats
    charges: Floats


def _rectifiers(low: Floats, high: Floats, charges: Floats) -> _Rectifiers:
    chord = np.where(low >= 0, 1.0, np.where(high <= 0, 0.0, high / (high - low)))
    intercepts = np.maximum(np.maximum(low, 0) - chord * low, np.maximum(high, 0) - chord * high)
    return _Rectifiers(((high > -low) | (low >= 0)).astype(np.float64), chord, intercepts, charges)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """One matrix product for all the rows of all the branches."""
    return (rows.reshape(math.prod(rows.shape[:-1]), len(matrix)) @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])


def _dots(rows: Floats, vectors: Floats) -> Floats:
    """Each row times its branch's vector."""
    return np.asarray(np.matvec(rows.swapaxes(0, 1), vectors).T)


def _backward(
    rows: Floats,
    offsets: Floats,
    chain: list[Layer],
    rectifiers: list[_Rectifiers],
    extra: list[Floats] | None = None,
) -> tuple[Floats, Floats, list[Floats]]:
    """Carry coefficients on the last ReLUs' results back to the inputs. Also give those that reached each layer.

    The axes are row, branch and neuron, so that a product with the slopes runs over the last two at once.
    """
    reached = []
    for at, (lower, upper, intercepts, charges) in reversed(list(enumerate(rectifiers))):
        reached.append(rows)
        negative = np.minimum(rows, 0)
        offsets = offsets + _dots(negative, intercepts + 2 * charges) - _dots(rows, charges)
        negative *= upper - lower
        rows = rows * lower
        rows += negative
        if extra:
            rows += extra[at]
            offsets -= _dots(abs(extra[at]), charges)
        offsets += _times(rows, chain[at].biases[:, None])[..., 0]
        rows = _times(rows, chain[at].weights.T)
    return rows, offsets, reached[::-1]


class _Relaxed:
    """A `Relaxed` for a batch of boxes, in which the neurons are `known` to lie between two ends."""

    def __init__(self, engine: Dense, lower: Floats, upper: Floats, known: Ends) -> None:
        self._engine, self._rectifiers = engine, list[_Rectifiers]()
        self._middle, reach = lower / 2 + upper / 2, np.maximum(-lower, upper)
        self._radius = upper / 2 - lower / 2 + engine.error * reach + _UNDERFLOW
        self._underflow = _UNDERFLOW * (1 + reach.sum(axis=1))
        self.undefined, self.neurons = np.zeros(len(lower), bool), (known[0].copy(), known[1].copy())
        lows, highs = map(engine.layers.parts, self.neurons)
        # The layers so far, without the neurons that are off in every branch.
        chain, rectifiers, live = list[Layer](), list[_Rectifiers](), np.arange(lower.shape[1])
        for at, (layer, magnitudes) in enumerate(zip(engine.chain, engine.magnitudes, strict=True)):
            sizes = np.maximum(-lower, upper) @ magnitudes + layer.bias_sizes
            self._charges = engine.error * sizes + _UNDERFLOW
            self._underflow = self._underflow + _UNDERFLOW * sizes.sum(axis=1)
            centre = (lower / 2 + upper / 2) @ layer.weights + layer.biases
            spread = (upper / 2 - lower / 2 + _UNDERFLOW) @ magnitudes + self._charges
            spread[~np.isfinite(abs(centre) + spread)] = np.nan
            self.outputs = np.fmax(centre - spread, -np.inf), np.fmin(centre + spread, np.inf)
            if at < len(lows):
                low, high = lows[at], highs[at]
                low[:], high[:] = np.maximum(low, self.outputs[0]), np.minimum(high, self.outputs[1])
                layer = layer._replace(weights=layer.weights[live])
                if at:
                    self._refine(layer, low, high, chain, rectifiers)
                self._rectifiers.append(_rectifiers(low, high, self._charges))
                live = np.flatnonzero(~(high <= 0).all(axis=0))
                chain.append(layer._replace(weights=layer.weights.take(live, 1), biases=layer.biases[live]))
                rectifiers.append(_Rectifiers(*(part.take(live, 1) for part in self._rectifiers[-1])))
                lower = np.maximum(low, 0)
                upper = np.maximum(high, lower)

    def _refine(
        self, layer: Layer, low: Floats, high: Floats, chain: list[Layer], rectifiers: list[_Rectifiers]
    ) -> None:
        """Narrow the bounds on the open neurons of the layer that follows the chain, in place."""
        opened = (low < 0) & (high > 0)
        order, counts = np.argsort(~opened, axis=1, kind="stable").T, opened.sum(axis=1)
        # With the most open first, each pass takes a leading slice of the branches.
        ranked = np.argsort(-counts, kind="stable")
        rectifiers = [_Rectifiers(*(part.take(ranked, 0) for part in one)) for one in rectifiers]
        for start in range(0, counts.max(), _TOGETHER):
            branches = ranked[: np.count_nonzero(counts > start)]
            at = branches, (chosen := order[start : start + _TOGETHER, branches])
            rows, biases, charges = layer.weights.T[chosen], layer.biases[chosen], self._charges[at]
            rows, offsets = np.concatenate([rows, -rows]), np.concatenate([biases - charges, -biases - charges])
            leading = [_Rectifiers(*(part[: len(branches)] for part in one)) for one in rectifiers]
            rows, offsets, _ = _backward(rows, offsets - self._underflow[branches], chain, leading)
            least = offsets + _dots(rows, self._middle[branches]) - _dots(abs(rows), self._radius[branches])
            least = np.where(np.isfinite(least), least, -np.inf).reshape(2, -1, len(branches))
            low[at], high[at] = np.maximum(low[at], least[0]), np.minimum(high[at], -least[1])

    def _below(self, rows: Floats, extra: Floats, rectifiers: list[_Rectifiers]) -> Lines:
        chain, rows, extra = self._engine.chain, rows.swapaxes(0, 1), extra.swapaxes(0, 1)
        offsets = rows @ chain[-1].biases - _dots(abs(rows), self._charges) - self._underflow
        rows, parts = _times(rows, chain[-1].weights.T), self._engine.layers.parts(extra)
        rows, offsets, reached = _backward(rows, offsets, chain, rectifiers, parts)
        finite = np.isfinite(offsets[..., None] + rows).all(axis=-1, keepdims=True)
        parts = [np.where(finite, rows, 0), np.where(finite, offsets[..., None], -np.inf), joined(np, reached, extra)]
        return Lines(*(part.swapaxes(0, 1) for part in parts))

    def lines(self, rows: Floats, extra: Floats) -> Lines:
        return self._below(rows, extra, self._rectifiers)

    def line(self, row: Floats, extra: Floats, slopes: Floats) -> tuple[Lines, Callable[[Floats], tuple[Any, ...]]]:
        layers, opened = self._engine.layers, (self.neurons[0] < 0) & (self.neurons[1] > 0)
        chosen = zip(self._rectifiers, layers.parts(opened), layers.parts(np.clip(slopes, 0, 1)), strict=True)
        rectifiers = [one._replace(lower=np.where(free, slope, one.lower)) for one, free, slope in chosen]
        lines = Lines(*(part[:, 0] for part in self._below(row[:, None], extra[:, None], rectifiers)))

        def derivatives(values: Floats) -> tuple[Floats, ...]:
            """The point goes forward along the lines that the pass took."""
            neurons, (*hidden, last) = [], self._engine.chain
            for layer, one, weights in zip(hidden, rectifiers, layers.parts(lines.weights), strict=True):
                neurons.append(values := values @ layer.weights + layer.biases)
                values = np.where(weights >= 0, one.lower * values, one.upper * values + one.intercepts)
            inner = joined(np, neurons, extra)
            return values @ last.weights + last.biases, inner, opened * np.maximum(lines.weights, 0) * inner

        return lines, derivatives


class Dense:
    """An `Engine`. Its one large batch spreads the cost of NumPy's calls."""

    batch, batches = 64, 1

    def __init__(self, chain: list[Layer], few_inputs: bool) -> None:
        self.chain, self._few_inputs = chain, few_inputs
        self.magnitudes = [np.abs(layer.weights) for layer in chain]
        self.layers = Layers(("relu",) * (len(chain) - 1), tuple(layer.biases.shape for layer in chain[:-1]))
        longest = max(max(layer.weights.shape) + layer.roundings for layer in chain)
        self.error = 4 * sum_error(longest + 4 * len(chain) + 4)

    def hypotheses(self) -> tuple[Hypothesis, ...]:
        """None."""
        return ()

    def first_bounds(self, lower: Floats, upper: Floats) -> Ends:
        """None are needed, since every branch gets its own."""
        return self.layers.unbounded

    def bound(self, steps: int, margins: Margins, batch: Branch) -> Bounds:
        """With fresh bounds on each branch's neurons."""
        relaxed = _Relaxed(self, batch.lower, batch.upper, (batch.low, batch.high))
        return bound(np, relaxed, self.layers, steps, margins, batch, self._few_inputs)

    def largest(self, margins: Margins, points: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """By one pass forward and one back."""
        (*hidden, last), results = self.chain, [points]
        for layer in hidden:
            results.append(np.maximum(results[-1] @ layer.weights + layer.biases, 0))
        values = margins.at(points, results[-1] @ last.weights + last.biases)
        at = np.arange(len(points)), values.argmax(axis=1)

        def gradients() -> Floats:
            rows: Floats = margins.on_outputs[at] @ last.weights.T
            for layer, result in zip(hidden[::-1], results[:0:-1], strict=True):
                rows = (rows * (result > 0)) @ layer.weights.T
            return rows if margins.on_inputs is None else rows + margins.on_inputs[at]

        return values[at], gradients

    def enclose(self, lower: Floats, upper: Floats) -> Ends:
        """By intervals."""
        low, high = self.layers.unbounded
        outputs = _Relaxed(self, lower[None], upper[None], (low[None], high[None])).outputs
        return outputs[0][0], outputs[1][0]
