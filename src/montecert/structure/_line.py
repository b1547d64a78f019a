"""Symbolic scalars, held in arrays. Every entry of a traced array is slope * atom + offset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from montecert.rounding import Floats, Integers, Mask


@dataclass(frozen=True)
class Line:
    """An array of slope * atom + offset. Atom 0, with slope 0, stands for none."""

    atom: Integers
    slope: Floats
    offset: Floats

    @classmethod
    def constant(cls, values: Any) -> Line:
        """Plain numbers."""
        values = np.asarray(values, np.float64)
        return cls(np.broadcast_to(np.intp(0), values.shape), np.broadcast_to(0.0, values.shape), values)

    @classmethod
    def of(cls, atoms: Integers) -> Line:
        """The atoms themselves."""
        return cls(atoms, np.ones(atoms.shape), np.zeros(atoms.shape))

    @classmethod
    def joined(cls, lines: Iterable[Line], join: Callable[[Any], Any] = np.concatenate) -> Line:
        """Several arrays as one."""
        return cls(*(join(parts) for parts in zip(*(line.parts for line in lines), strict=True)))

    @property
    def parts(self) -> tuple[Integers, Floats, Floats]:
        """The three arrays."""
        return self.atom, self.slope, self.offset

    @property
    def fixed(self) -> Mask:
        """Which entries are plain numbers."""
        return np.asarray(self.atom == 0)

    def __len__(self) -> int:
        return len(self.atom)

    def __getitem__(self, index: Any) -> Line:
        return self.moved(lambda part: part[index])

    def __neg__(self) -> Line:
        return self.times(-1.0)

    def moved(self, move: Callable[[Any], Any]) -> Line:
        """The same entries, rearranged as `move` rearranges an array."""
        return Line(*map(move, self.parts))

    def times(self, factors: Floats | float) -> Line:
        """Multiplied by numbers."""
        return Line(self.atom, np.where(self.fixed, 0.0, self.slope * factors), self.offset * factors)

    def plus(self, numbers: Floats | float) -> Line:
        """With numbers added."""
        return Line(self.atom, self.slope, self.offset + numbers)

    def equals(self, other: Line) -> Mask:
        """Which entries are written alike."""
        return np.asarray((self.atom == other.atom) & (self.slope == other.slope) & (self.offset == other.offset))


def distinct(columns: Sequence[Any]) -> tuple[Integers, Integers]:
    """One place of each distinct row of these columns, and the number of each row among those."""
    order = np.lexsort(columns)
    starts = np.ones(len(order), bool)
    starts[1:] = np.any([column[order[1:]] != column[order[:-1]] for column in columns], axis=0)
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(starts) - 1
    return order[starts], numbers
