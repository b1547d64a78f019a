"""A property in exact numbers, and its normal form: boxes of inputs, each with conjunctions of inequalities."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, product
from typing import NamedTuple

from montecert.errors import InputError

MOST_CASES = 10_000
MOST_ENTRIES = 2_000_000


class Variable(NamedTuple):
    """X_i or Y_i."""

    letter: str
    place: int

    def __str__(self) -> str:
        return f"{self.letter}_{self.place}"


@dataclass(frozen=True, eq=False)
class Inequality:
    """The sum of the terms is at most the bound, or below it if strict."""

    terms: dict[Variable, Fraction]
    bound: Fraction
    strict: bool

    def admits(self, total: Fraction) -> bool:
        """Whether this value of the sum satisfies the inequality."""
        return total < self.bound if self.strict else total <= self.bound

    @property
    def bounds_an_input(self) -> bool:
        """Whether it is one side of a box."""
        return len(self.terms) == 1 and next(iter(self.terms)).letter == "X"


class Junction(NamedTuple):
    """All of the parts, or at least one."""

    every: bool
    parts: list[Formula]


type Formula = Inequality | Junction
type Case = tuple[Inequality, ...]


@dataclass(frozen=True)
class Region:
    """The inputs that satisfy all the `sides` are unsafe where all the inequalities of any one case hold.

    `lower` and `upper` are the closure of the sides.
    """

    lower: list[Fraction]
    upper: list[Fraction]
    sides: Case
    cases: list[Case]

    @property
    def free_inputs(self) -> int:
        """How many inputs are not pinned to one value."""
        return sum(low < high for low, high in zip(self.lower, self.upper, strict=True))


@dataclass(frozen=True)
class Property:
    """The unsafe set: the union of the regions. Empty boxes are left out."""

    inputs: int
    outputs: int
    regions: list[Region]


def _count(formula: Formula) -> tuple[int, int]:
    """How many cases the formula expands to, and how many inequalities they hold in all."""
    if isinstance(formula, Inequality):
        return 1, 1
    cases, entries = int(formula.every), 0
    for more_cases, more_entries in map(_count, formula.parts):
        if formula.every:
            cases, entries = cases * more_cases, entries * more_cases + more_entries * cases
        else:
            cases, entries = cases + more_cases, entries + more_entries
        if cases > MOST_CASES:
            raise InputError(f"its 'and's and 'or's expand to more than the limit of {MOST_CASES:,} cases.")
    _check_entries(entries)
    # A false part must not hide the size of the parts beside it, which are expanded too.
    return max(cases, 1), entries


def _check_entries(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise InputError(f"its cases hold more than the limit of {MOST_ENTRIES:,} inequalities in all.")


def _expand(formula: Formula) -> list[Case]:
    if isinstance(formula, Inequality):
        return [(formula,)]
    parts = map(_expand, formula.parts)
    return [tuple(chain(*choice)) for choice in product(*parts)] if formula.every else list(chain(*parts))


def _conjuncts(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, Junction) and (formula.every or len(formula.parts) == 1):
        for part in formula.parts:
            yield from _conjuncts(part)
    else:
        yield formula


def _box(sides: Iterable[Inequality], inputs: int) -> tuple[list[Fraction], list[Fraction]] | None:
    """The closure of the set within the sides, unless that set is empty."""
    # Each end is (value, whether it is attained); a lower end is negated, so that the least is always the tightest.
    ends: dict[tuple[int, bool], tuple[Fraction, bool]] = {}
    for side in sides:
        ((variable, coefficient),) = side.terms.items()
        key, end = (variable.place, coefficient > 0), (side.bound / abs(coefficient), not side.strict)
        ends[key] = min(end, ends.get(key, end))
    for place, above in product(range(inputs), (False, True)):
        if (place, above) not in ends:
            raise InputError(f"X_{place} has no {'upper' if above else 'lower'} bound. Every input needs both.")
    lower, upper = [], []
    for place in range(inputs):
        (low, low_attained), (high, high_attained) = ends[place, False], ends[place, True]
        if -low > high or (-low == high and not (low_attained and high_attained)):
            return None
        lower.append(-low)
        upper.append(high)
    return lower, upper


def normal_form(assertions: list[Formula], inputs: int, outputs: int) -> Property:
    """The property whose unsafe set satisfies all the assertions."""
    # An image's thousands of bounds are common to all cases, and are not copied into each.
    common: list[Inequality] = []
    rest = Junction(True, [])
    for part in _conjuncts(Junction(True, assertions)):
        if isinstance(part, Inequality) and part.bounds_an_input:
            common.append(part)
        else:
            rest.parts.append(part)
    _count(rest)
    groups: dict[Case, list[Case]] = {}
    for case in _expand(rest):
        sides = tuple(one for one in case if one.bounds_an_input)
        groups.setdefault(sides, []).append(tuple(one for one in case if not one.bounds_an_input))
    _check_entries(len(groups) * len(common))
    regions = []
    for sides, cases in groups.items():
        if box := _box(chain(common, sides), inputs):
            regions.append(Region(*box, (*common, *sides), cases))
    return Property(inputs, outputs, regions)


def float_below(number: Fraction) -> float:
    """The greatest float that is at most the number."""
    nearest = float(number)
    return nearest if nearest <= number else math.nextafter(nearest, -math.inf)


def float_above(number: Fraction) -> float:
    """The least float that is at least the number."""
    return 0.0 - float_below(-number)
