"""Terms of no known form, each a function of one affine form, whose convexity intervals must prove."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

from montecert.errors import NoExactRouteError
from montecert.models import Ridge
from montecert.rounding import Floats, Integers
from montecert.structure._atoms import Kind
from montecert.structure._line import Line
from montecert.structure._terms import Terms

# A function of the affine form's value and of the row's parameters.
Function = Callable[[Any, Sequence[Any]], Any]

_FUNCTIONS: dict[Kind, Callable[..., Any]] = {
    Kind.EXP: jnp.exp,
    Kind.SCALED: lambda factor, exponent: factor * jnp.exp(exponent),
    Kind.SQUARE: jnp.square,
    Kind.ABSOLUTE: jnp.abs,
    Kind.SOFTPLUS: jax.nn.softplus,
    Kind.LOGISTIC: jax.nn.sigmoid,
    Kind.NORMAL_CDF: ndtr,
    Kind.PROBIT: lambda argument: -log_ndtr(argument),
    Kind.STUDENT: lambda argument: jnp.log1p(jnp.square(argument)),
    Kind.PRODUCT: jnp.multiply,
}
_MOST_PARTS, _MOST_FORMS = 200, 6


class _OtherFormError(Exception):
    """The rows are not one function of one affine form each."""


def _root(value: Any, _: Sequence[Any], /) -> Any:
    return value


class _Rebuilder:
    """Writes rows that were made alike as one JAX function of their `root` and their `parameters`."""

    def __init__(self, terms: Terms) -> None:
        self._atoms, self._parts = terms.atoms, 0
        self.root: Line | None = None
        self.parameters: list[Floats] = []

    def _number(self, values: Floats) -> Function:
        if (values == values[0]).all():
            return lambda *_: float(values[0])
        place = len(self.parameters)
        self.parameters.append(values)
        return lambda _, parameters: parameters[place]

    def line(self, line: Line) -> Function:
        """The function that gives these entries."""
        if line.fixed.all():
            return self._number(line.offset)
        if line.fixed.any() or (parts := self._parts + 1) > _MOST_PARTS:
            raise _OtherFormError
        self._parts = parts
        inner: Function
        if self._atoms.table["linear"][line.atom].all():
            # The first affine form met becomes the variable, so that its data stay out of the function.
            self.root = line if self.root is None else self.root
            if not np.array_equal(line.atom, self.root.atom):
                raise _OtherFormError
            ratio = line.slope / self.root.slope
            inner, slopes, offsets = _root, ratio, line.offset - ratio * self.root.offset
        elif parts > 1 and self._atoms.table["guarded"][line.atom].any():
            raise _OtherFormError
        else:
            inner, slopes, offsets = self._atom(line.atom), line.slope, line.offset
        slope, offset = self._number(slopes), self._number(offsets)
        scaled: Function = inner if (slopes == 1).all() else lambda *point: slope(*point) * inner(*point)
        return (lambda *point: scaled(*point) + offset(*point)) if offsets.any() else scaled

    def _atom(self, atoms: Integers) -> Function:
        blocks = self._atoms.table["block"][atoms]
        block = self._atoms.blocks[blocks[0]]
        if (blocks != blocks[0]).any():
            raise _OtherFormError
        if block.kind == Kind.SUM:
            members = block.members[atoms - block.span.start]
            if len(set(np.diff(members.indptr))) > 1:
                raise _OtherFormError
            matrix = Line.of(members.indices).times(members.data).moved(lambda part: part.reshape(len(atoms), -1))
            parts = [self.line(matrix[:, at]) for at in range(matrix.atom.shape[1])]
            return lambda *point: sum((part(*point) for part in parts[1:]), parts[0](*point))
        if (function := block.function if block.kind == Kind.OTHER else _FUNCTIONS.get(block.kind)) is None:
            raise _OtherFormError
        operands = [self.line(self._atoms.operand(Line.of(atoms), at)) for at in range(block.arity)]
        return lambda *point: function(*(operand(*point) for operand in operands))


def unknown_ridges(terms: Terms, energies: Line) -> list[Ridge]:
    """A proved convex ridge for each set of these energies that one step made."""
    blocks, forms = terms.atoms.table["block"][energies.atom], list[Any]()
    for block in np.unique(blocks):
        rows, builder = energies[blocks == block], _Rebuilder(terms)
        try:
            function = builder.line(rows)
        except _OtherFormError:
            raise terms.blame.refusal(int(rows.atom[0])) from None
        if builder.root is None or len(forms) == _MOST_FORMS:
            raise terms.blame.refusal(int(rows.atom[0]))
        forms.append((int(rows.atom[0]), function, terms.affine(builder.root), builder.root.offset, builder.parameters))
    ridges = []
    for atom, function, matrix, offset, parameters in forms:
        # This loads the interval engine.
        from montecert.models.terms import convex_term

        def energy(value: Any, *numbers: Any, function: Function = function) -> Any:
            return function(value, numbers)

        try:
            ridges.append(convex_term(energy, matrix.toarray(), offset, tuple(parameters)))
        except NoExactRouteError as error:
            culprit = terms.blame.culprit(atom)
            raise terms.blame.refusal(culprit, f"gives a term that is not proved concave: {error}") from None
    return ridges
