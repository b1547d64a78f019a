"""Comparisons and choices among symbolic scalars."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from montecert.rounding import Mask
from montecert.structure._algebra import Algebra, Rule, cases, numeric
from montecert.structure._atoms import Kind
from montecert.structure._line import Line

_TRUE, _FALSE = numeric(lambda *some: np.ones_like(some[0])), numeric(lambda *some: np.zeros_like(some[0]))


def negation(truth: Line) -> Line:
    """Not."""
    return (-truth).plus(1.0)


def _is(line: Line, number: float) -> Mask:
    return np.asarray(line.fixed & (line.offset == number))


def _where_above(gap: Any, then: Any, otherwise: Any) -> Any:
    return jnp.where(gap > 0, then, otherwise)


def _where_at_least(gap: Any, then: Any, otherwise: Any) -> Any:
    return jnp.where(gap >= 0, then, otherwise)


class Logic(Algebra):
    """Arithmetic with truth values. It is `walled` once a choice has had an infinite branch, taken or not."""

    walled = False

    def _unknown(self, *operands: Line) -> Line:
        return self.make(Kind.OTHER, *operands)

    def _gap(self, left: Line, right: Line) -> Line:
        """left - right, or a number of its sign where a real meets an infinity."""
        infinite = [
            one.fixed & np.isinf(one.offset) & self.real(other) for one, other in ((left, right), (right, left))
        ]
        return cases(
            [left, right],
            (infinite[0], numeric(lambda one, _: np.sign(one))),
            (infinite[1], numeric(lambda _, other: -np.sign(other))),
            (True, lambda one, other: self.add(one, -other)),
        )

    def greater(self, left: Line, right: Line, *, strictly: bool) -> Line:
        """left > right, or left >= right."""
        gap = self._gap(left, right)
        return cases(
            [left, right, gap],
            (left.fixed & right.fixed, numeric(lambda one, other, _: one > other if strictly else one >= other)),
            (self.positive(gap, strictly=strictly), _TRUE),
            (self.positive(-gap, strictly=not strictly), _FALSE),
            (True, lambda *lines: self.make(Kind.POSITIVE, lines[2], function=np.greater if strictly else None)),
        )

    def equal(self, left: Line, right: Line) -> Line:
        """left == right."""
        gap = self._gap(left, right)
        return cases(
            [left, right],
            (left.fixed & right.fixed, numeric(np.equal)),
            (_is(gap, 0), _TRUE),
            (self.positive(gap) | self.positive(-gap), _FALSE),
            (True, self._unknown),
        )

    def finite(self, line: Line) -> Line:
        """Whether it is a real number."""
        return cases([line], (self.real(line), _TRUE), (line.fixed, _FALSE), (True, self._unknown))

    def sign(self, line: Line) -> Line:
        """-1, 0 or 1."""
        return cases(
            [line],
            (line.fixed, numeric(np.sign)),
            (self.positive(line), _TRUE),
            (self.positive(-line), lambda one: -_TRUE(one)),
            (True, self._unknown),
        )

    def both(self, left: Line, right: Line) -> Line:
        """And."""
        return cases(
            [left, right],
            (_is(left, 0) | _is(right, 1), lambda one, _: one),
            (left.fixed | right.fixed, lambda _, other: other),
            (True, lambda *pair: self.make(Kind.BOTH, *pair)),
        )

    def either(self, left: Line, right: Line) -> Line:
        """Or."""
        return negation(self.both(negation(left), negation(right)))

    def every(self, truths: Line) -> Line:
        """Whether all of each row of a matrix hold."""
        count = len(truths)
        truths = Line.joined([truths, Line.constant(np.ones((count, 1)))], np.hstack)
        while (width := truths.atom.shape[1]) > 1:
            half = (width + 1) // 2
            found = self.both(truths[:, :half].moved(np.ravel), truths[:, -half:].moved(np.ravel))
            truths = found.moved(lambda part: part.reshape(count, -1))
        return truths[:, 0]

    def select(self, truth: Line, otherwise: Line, then: Line) -> Line:
        """`then` where `truth` holds."""
        self.walled |= bool(np.isinf(otherwise.offset).any() or np.isinf(then.offset).any())
        walls: list[tuple[Mask, Rule]] = []
        for sign in (1.0, -1.0):
            walls += [
                (_is(otherwise, -sign * np.inf), lambda test, _, kept, sign=sign: self._walled(kept, test, sign)),
                (_is(then, -sign * np.inf), lambda test, kept, _, sign=sign: self._walled(kept, negation(test), sign)),
            ]
        return cases(
            [truth, otherwise, then],
            (_is(truth, 0) | then.equals(otherwise), lambda *lines: lines[1]),
            (truth.fixed, lambda *lines: lines[2]),
            *walls,
            (self.has(truth, Kind.POSITIVE) & (truth.slope > 0), lambda test, *pair: self._by_sign(test, *pair)),
            (self.has(truth, Kind.POSITIVE), lambda test, *pair: self._by_sign(negation(test), *pair[::-1])),
            (True, self._unknown),
        )

    def first_of(self, *operands: Line) -> Line:
        """For truths and then as many choices, the choice of the first truth that holds, or else the first of all."""
        count = len(operands) // 2
        result = operands[count]
        for at in reversed(range(count)):
            result = self.select(operands[at], result, operands[count + at])
        return result

    def product(self, left: Line, right: Line) -> Line:
        """The product, which is a choice where one factor is a truth value, as in the quantile loss t (q - [t < 0])."""

        def chosen(test: Line, other: Line) -> Line:
            ends = (self.tidy(other.times(test.offset + step)) for step in (0.0, test.slope))
            return self.select(Line.of(test.atom), *ends)

        usable = ~left.fixed & ~right.fixed & self.real(left) & self.real(right)
        return cases(
            [left, right],
            (usable & self.has(left, Kind.POSITIVE), chosen),
            (usable & self.has(right, Kind.POSITIVE), lambda one, other: chosen(other, one)),
            (True, self.multiply),
        )

    def _walled(self, kept: Line, truth: Line, sign: float) -> Line:
        return self.add(kept, self.make(Kind.BARRIER, truth).times(sign))

    def _given_positive(self, line: Line, gap: Line) -> Line:
        """The entries, where Phi(c |gap|) is known to be Phi(c gap)."""
        argument = self.operand(line)
        inner = self.operand(argument)
        folded = self.has(line, Kind.NORMAL_CDF) & self.pure(argument, Kind.ABSOLUTE)

        def unfolded(one: Line, size: Line, inside: Line) -> Line:
            return self.normal_cdf(inside.times(size.slope)).times(one.slope).plus(one.offset)

        matches = folded & (inner.equals(gap) | inner.equals(-gap))
        return cases([line, argument, gap], (matches, unfolded), (True, lambda *lines: lines[0]))

    def _by_sign(self, truth: Line, otherwise: Line, then: Line) -> Line:
        """A choice by the sign of a gap, which has a known form if the branches differ by a multiple of it."""
        gap = self.operand(truth)
        otherwise, then = self._given_positive(otherwise, -gap), self._given_positive(then, gap)
        jump = self.add(then, -otherwise)
        strict = np.array([block.function is np.greater for block in self.blocks])[self.table["block"][truth.atom]]

        def kinked(_: Line, low: Line, high: Line, gap: Line, jump: Line) -> Line:
            return self.add(low, high, self.absolute(gap).times(jump.slope / gap.slope)).times(0.5)

        return cases(
            [truth, otherwise, then, gap, jump],
            (then.equals(otherwise), lambda *lines: lines[1]),
            (self.real(gap) & gap.times(jump.slope / gap.slope).equals(jump), kinked),
            (strict, lambda _, low, high, gap, __: self.other(_where_above)(gap, high, low)),
            (True, lambda _, low, high, gap, __: self.other(_where_at_least)(gap, high, low)),
        )
