"""Rules of composition, which prove a term convex on a cell from the ranges of its nodes there.

Unlike a bound on the second derivative, they lose nothing to cancellation and hold on infinite cells.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from montecert.models.terms._expressions import Node
from montecert.rounding import Floats, Mask

Truths = Mask | np.bool_
YES, NO = np.True_, np.False_


class Facts(NamedTuple):
    """What is known of a function on each cell. A `norm` is never negative and has a convex square root."""

    rising: Truths = NO
    falling: Truths = NO
    convex: Truths = NO
    concave: Truths = NO
    norm: Truths = NO
    smooth: Truths = YES
    defined: Truths = YES

    def mirrored(self) -> Facts:
        """The facts of f(-x)."""
        return self._replace(rising=self.falling, falling=self.rising)

    def negated(self) -> Facts:
        """The facts of -f."""
        return self.mirrored()._replace(convex=self.concave, concave=self.convex, norm=NO)


class Known(NamedTuple):
    """A node's facts and range on each cell."""

    facts: Facts
    low: Floats
    high: Floats

    @property
    def steady(self) -> Truths:
        """Whether it is constant."""
        return self.facts.rising & self.facts.falling

    @property
    def size(self) -> Facts:
        """The facts of |f|, where f has one sign."""
        return _choose(self.low >= 0, self.facts, _choose(self.high <= 0, self.facts.negated(), Facts()))


def _choose(mask: Truths, chosen: Facts, other: Facts) -> Facts:
    return Facts._make(np.where(mask, *pair) for pair in zip(chosen, other, strict=True))


def _shared(first: Facts, second: Facts) -> Facts:
    return Facts._make(one & other for one, other in zip(first, second, strict=True))


def _composed(outer: Facts, inner: Facts) -> Facts:
    """The facts of g(f), from those of g on the range of f."""
    straight = inner.convex & inner.concave
    return Facts(
        rising=(outer.rising & inner.rising) | (outer.falling & inner.falling),
        falling=(outer.rising & inner.falling) | (outer.falling & inner.rising),
        convex=outer.convex & (straight | (outer.rising & inner.convex) | (outer.falling & inner.concave)),
        concave=outer.concave & (straight | (outer.rising & inner.concave) | (outer.falling & inner.convex)),
        smooth=outer.smooth & inner.smooth,
        defined=outer.defined & inner.defined,
    )


def _sigmoid(low: Floats, high: Floats) -> Facts:
    return Facts(rising=YES, convex=high <= 0, concave=low >= 0)


def _valley(low: Floats, high: Floats) -> Facts:
    return Facts(rising=low >= 0, falling=high <= 0, convex=YES)


def _absolute(low: Floats, high: Floats) -> Facts:
    straight = (low >= 0) | (high <= 0)
    return _valley(low, high)._replace(concave=straight, smooth=straight)


# The facts of each function of one argument, on the range from low to high.
FUNCTIONS: dict[str, Callable[[Floats, Floats], Facts]] = {
    **dict.fromkeys(["exp", "expm1", "softplus"], lambda low, high: Facts(rising=YES, convex=YES)),
    # Each is the log of an integral of a log-concave function up to its argument.
    **dict.fromkeys(["log_gumbel", "log_softplus", "log_ndtr"], lambda low, high: Facts(rising=YES, concave=YES)),
    **dict.fromkeys(["tanh", "atan", "asinh", "erf", "logistic"], _sigmoid),
    **dict.fromkeys(["sin", "cos"], lambda low, high: Facts()),
    "log": lambda low, high: Facts(rising=YES, concave=YES, defined=low > 0),
    "log1p": lambda low, high: Facts(rising=YES, concave=YES, defined=low > -1),
    "erfc": lambda low, high: _sigmoid(low, high).negated(),
    "sinh": lambda low, high: Facts(rising=YES, convex=low >= 0, concave=high <= 0),
    "cosh": _valley,
    "abs": _absolute,
}


def _power(base: Known, exponent: Known) -> Facts:
    low, high, order = base.low, base.high, exponent.low
    whole, even = order % 1 == 0, order % 2 == 0
    right = Facts(order >= 0, order <= 0, (order >= 1) | (order <= 0), (order >= 0) & (order <= 1))
    left = _choose(even, right.mirrored(), right.mirrored().negated())
    outer = _choose(low >= 0, right, _choose(high <= 0, left, Facts(rising=~even, convex=even)))
    defined = (low > 0) | (whole & (high < 0)) | ((order > 0) & (whole | (low >= 0)))
    outer = outer._replace(smooth=whole | (low > 0), defined=defined & exponent.facts.defined)
    result = _composed(outer, base.facts)
    norm = (order >= 2) & (even | (low >= 0)) & _composed(_absolute(low, high), base.facts).convex
    return result._replace(convex=result.convex | (base.facts.norm & (order >= 0.5)), norm=norm)


def _product(first: Known, second: Known) -> Facts:
    # Convex functions that are never negative, and rise or fall together, have a convex product.
    sizes = _shared(first.size, second.size)
    result = Facts(sizes.rising, sizes.falling, sizes.convex & (sizes.rising | sizes.falling))
    result = _choose((first.low >= 0) == (second.low >= 0), result, result.negated())
    for factor, other in ((first, second), (second, first)):
        scaled = _choose(factor.low >= 0, other.facts, other.facts.negated())
        result = _choose(factor.steady & ((factor.low >= 0) | (factor.high <= 0)), scaled, result)
    both = _shared(first.facts, second.facts)
    return result._replace(smooth=both.smooth, defined=both.defined)


def _soft_maximum(first: Known, second: Known) -> Facts:
    return _shared(first.facts, second.facts)._replace(concave=NO, norm=NO)


def _maximum(first: Known, second: Known) -> Facts:
    kinked = _soft_maximum(first, second)._replace(smooth=NO)
    result = _choose(first.low >= second.high, first.facts, _choose(second.low >= first.high, second.facts, kinked))
    return result._replace(defined=kinked.defined)


def _selection(which: Known, otherwise: Known, then: Known) -> Facts:
    open_ = Facts(smooth=NO, defined=otherwise.facts.defined & then.facts.defined)
    result = _choose(which.low > 0.5, then.facts, _choose(which.high < 0.5, otherwise.facts, open_))
    return result._replace(defined=result.defined & which.facts.defined)


def _test(first: Known, second: Known | None = None) -> Facts:
    return Facts(smooth=NO, defined=first.facts.defined & (second or first).facts.defined)


_OPERATIONS: dict[str, Callable[..., Facts]] = {
    "add": lambda first, second: _shared(first.facts, second.facts),
    "neg": lambda value: value.facts.negated(),
    "mul": _product,
    "power": _power,
    "logaddexp": _soft_maximum,
    "max": _maximum,
    "select": _selection,
    "less": _test,
    "is_nan": _test,
}


def deduce(nodes: Sequence[Node], argument: Node, lows: Floats, highs: Floats) -> Facts:
    """The facts of the last node, from the ranges of them all, which have a row for each cell."""
    known: dict[Node, Known] = {}
    for node, low, high in zip(nodes, lows.T, highs.T, strict=True):
        if node is argument:
            facts = Facts(rising=YES, convex=YES, concave=YES)
        elif node.fixed:
            facts = Facts(defined=np.isfinite(low + high))
        elif node.name in FUNCTIONS:
            inner = known[node.inputs[0]]
            facts = _composed(FUNCTIONS[node.name](inner.low, inner.high), inner.facts)
        else:
            facts = _OPERATIONS[node.name](*(known[one] for one in node.inputs))
        facts = _choose((low == high) | node.fixed, Facts(YES, YES, YES, YES, low >= 0, YES, facts.defined), facts)
        known[node] = Known(Facts._make(fact & facts.defined for fact in facts), low, high)
    return known[nodes[-1]].facts
