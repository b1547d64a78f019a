"""Symbolic scalars, held in arrays. Every entry of a traced array is slope * atom + offset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np
from scipy import sparse

from montecert.densities import Step
from montecert.rounding import Floats, Integers, Mask


class Kind(IntEnum):
    """What an atom computes from its operands t, u and v."""

    CONSTANT = 0
    COORDINATE = auto()
    SUM = auto()
    EXP = auto()
    # t exp(u)
    SCALED = auto()
    SQUARE = auto()
    ABSOLUTE = auto()
    SOFTPLUS = auto()
    LOGISTIC = auto()
    NORMAL_CDF = auto()
    # -log Phi(t)
    PROBIT = auto()
    # log(1 + t^2)
    STUDENT = auto()
    PRODUCT = auto()
    # The log probability of the count v, with log(mean) = t and log(shape) = u.
    NEGATIVE_BINOMIAL = auto()
    # Truth values are 0 and 1. These are t > 0 (or t >= 0), and t and u.
    POSITIVE = auto()
    BOTH = auto()
    # 0 where t holds, and -inf elsewhere.
    BARRIER = auto()
    # Any other function of the operands, and a result whose operands are not tracked.
    OTHER = auto()
    OPAQUE = auto()


_RANGES = {
    **dict.fromkeys((Kind.EXP, Kind.SQUARE, Kind.ABSOLUTE, Kind.SOFTPLUS, Kind.PROBIT, Kind.STUDENT), (0, np.inf)),
    **dict.fromkeys((Kind.LOGISTIC, Kind.NORMAL_CDF), (0, 1)),
}
_REACH_ZERO = (Kind.SQUARE, Kind.ABSOLUTE, Kind.STUDENT)
_RECORD = np.dtype(
    [
        *[("kind", np.int8), ("block", np.int32), ("low", float), ("high", float), ("real", bool), ("linear", bool)],
        *[("atom", np.intp, 3), ("slope", float, 3), ("offset", float, 3)],
    ]
)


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


@dataclass(frozen=True)
class Block:
    """Atoms of one kind, made together. Sums have a row of `members` each, and other functions a `function`."""

    kind: Kind
    span: slice
    step: Step | None
    arity: int = 0
    members: Any = None
    function: Callable[..., Any] | None = None


def distinct(columns: Sequence[Any]) -> tuple[Integers, Integers]:
    """One place of each distinct row of these columns, and the number of each row among those."""
    order = np.lexsort(columns)
    starts = np.ones(len(order), bool)
    starts[1:] = np.any([column[order[1:]] != column[order[:-1]] for column in columns], axis=0)
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(starts) - 1
    return order[starts], numbers


class Atoms:
    """All atoms of one reading, each after its operands. Atoms 1 to `dimension` are the coordinates.

    An atom is `real` if it is known to be a real number at every position. It is `linear` if it is affine in the
    coordinates, some of which may be multiplied by exponentials.
    """

    def __init__(self, dimension: int) -> None:
        self.dimension, self.count = dimension, 0
        self.table = np.zeros(1024, _RECORD)
        self.blocks: list[Block] = []
        # The step being read, which new atoms remember for messages.
        self.step: Step | None = None
        self._made: dict[Any, int] = {}
        for kind, count in ((Kind.CONSTANT, 1), (Kind.COORDINATE, dimension)):
            records = self._extend(kind, count)
            records["real"] = records["linear"] = True

    def _extend(self, kind: Kind, count: int, **details: Any) -> Any:
        span = slice(self.count, self.count + count)
        if span.stop > len(self.table):
            self.table = np.concatenate([self.table[: self.count], np.zeros(span.stop + count, _RECORD)])
        records, self.count = self.table[span], span.stop
        records["kind"], records["block"] = kind, len(self.blocks)
        records["low"], records["high"] = _RANGES.get(kind, (-np.inf, np.inf))
        self.blocks.append(Block(kind, span, self.step, **details))
        return records

    def _record(self, records: Any, operands: Sequence[Line]) -> None:
        for at, operand in enumerate(operands):
            records["atom"][:, at], records["slope"][:, at], records["offset"][:, at] = operand.parts

    def make(self, kind: Kind, *operands: Line, function: Callable[..., Any] | None = None) -> Line:
        """New atoms. The same function of the same operands gives the same ones, so that they can cancel."""
        columns = [part for operand in operands for part in operand.parts]
        # Equal squares stay apart, since a normal law's rows are counted.
        first, numbers = distinct(columns) if kind != Kind.SQUARE else (np.arange(len(operands[0])),) * 2
        key = kind, function, *((column[first] + 0).tobytes() for column in columns)
        if key not in self._made:
            self._made[key], operands = self.count, tuple(operand[first] for operand in operands)
            records = self._extend(kind, len(first), arity=len(operands), function=function)
            self._record(records, operands)
            if kind < Kind.BARRIER:
                records["real"] = np.all([self.real(operand) for operand in operands], axis=0)
            if kind == Kind.SCALED:
                records["linear"] = self.table["linear"][operands[0].atom]
        return Line.of(self._made[key] + numbers)

    def opaque(self, count: int) -> Line:
        """Values of which nothing is known."""
        self._extend(Kind.OPAQUE, count)
        return Line.of(np.arange(self.count - count, self.count))

    def sums(self, terms: Line) -> Line:
        """The sum of each row of a matrix."""
        (count, width), present = terms.atom.shape, ~self.tidy(terms).fixed
        starts = np.r_[0, np.cumsum(present.sum(axis=1))]
        members = sparse.csr_array((terms.slope[present], terms.atom[present], starts), shape=(count, self.count))
        members.sum_duplicates()
        # An undefined term spoils a sum even if it cancels.
        if self.table["real"][members.indices].all():
            members.eliminate_zeros()
        sizes = np.diff(members.indptr)
        result = Line(np.zeros(count, np.intp), np.zeros(count), terms.offset.sum(axis=1))
        places = members.indptr[:-1][sizes == 1]
        result.atom[sizes == 1], result.slope[sizes == 1] = members.indices[places], members.data[places]
        if (several := sizes > 1).any():
            members = members[several]
            key = Kind.SUM, *(part.tobytes() for part in (members.indptr, members.indices, members.data))
            if key not in self._made:
                self._made[key] = self.count
                records = self._extend(Kind.SUM, members.shape[0], members=members)
                for flag, holds in (("real", np.isfinite(members.data)), ("linear", True)):
                    holds = holds & self.table[flag][members.indices]
                    records[flag] = np.logical_and.reduceat(holds, members.indptr[:-1])
                if width == 2:
                    pair = Line(terms.atom, terms.slope, np.zeros((count, 2)))[several]
                    self._record(records, [pair[:, 0], pair[:, 1]])
            result.atom[several], result.slope[several] = self._made[key] + np.arange(members.shape[0]), 1.0
        return result

    def tidy(self, line: Line) -> Line:
        """Without the real atoms whose slope is 0."""
        return Line(np.where((line.slope == 0) & self.table["real"][line.atom], 0, line.atom), line.slope, line.offset)

    def operand(self, line: Line, place: int = 0) -> Line:
        """An operand of each entry's atom."""
        return Line(*(self.table[field][line.atom, place] for field in ("atom", "slope", "offset")))

    def has(self, line: Line, *kinds: Kind) -> Mask:
        """Which entries' atoms are of these kinds."""
        return np.isin(self.table["kind"][line.atom], kinds)

    def real(self, line: Line) -> Mask:
        """Which entries are known to be real numbers at every position."""
        return np.asarray(self.table["real"][line.atom] & np.isfinite(line.slope) & np.isfinite(line.offset))

    def positive(self, line: Line, *, strictly: bool = True) -> Mask:
        """Which entries are known to be above 0, or at least 0, at every position."""
        end = np.where(line.slope > 0, self.table["low"][line.atom], self.table["high"][line.atom])
        least = np.where(line.fixed, 0.0, line.slope * end) + line.offset
        reached = (line.slope == 0) | self.has(line, *_REACH_ZERO)
        return np.asarray(self.real(line) & ((least > 0) | ((least == 0) & ~(reached & strictly))))

    def expanded(self, line: Line) -> Any:
        """A sparse matrix with a row for each entry, less its offset, and a column for each atom that is no sum."""
        size, rows = self.count, np.flatnonzero(~line.fixed)
        matrix = sparse.csr_array((line.slope[rows], (rows, line.atom[rows])), shape=(len(line), size))
        while (sums := self.table["kind"][matrix.indices] == Kind.SUM).any():
            block = self.blocks[self.table["block"][matrix.indices[sums].max()]]
            members = block.members
            wide = sparse.csr_array((members.data, members.indices, members.indptr), shape=(members.shape[0], size))
            inner = matrix[:, block.span] @ wide
            matrix.data[(matrix.indices >= block.span.start) & (matrix.indices < block.span.stop)] = 0
            matrix = matrix + inner
            matrix.eliminate_zeros()
        return matrix
