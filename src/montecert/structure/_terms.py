"""Break a symbolic log density into terms that each apply one function to an affine form."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from montecert.errors import NoExactRouteError
from montecert.rounding import Floats, Integers, Mask
from montecert.structure._atoms import Atoms, Kind
from montecert.structure._blame import Blame
from montecert.structure._line import Line, distinct

# A linear term in the very argument of one of these stays with it, as a count does with its row.
TILTED = (Kind.SOFTPLUS, Kind.EXP, Kind.ABSOLUTE)
_RIDGES = (*TILTED, Kind.SQUARE, Kind.STUDENT, Kind.PROBIT)
_SLOW = (Kind.SOFTPLUS, Kind.ABSOLUTE, Kind.STUDENT)
_NOT_FINITE = "some of the model's data or constants are not finite"
_PRODUCT = "is a product of parameters, other than a scale times standard scores of its own"


@dataclass(frozen=True)
class Rows:
    """Energies weight F(s) exp(power x[scale]) - tilt s, where F is a `kind` and s = matrix x + offset.

    `scale` is -1 for none. `atom` serves only messages.
    """

    kind: Integers
    atom: Integers
    matrix: Any
    offset: Floats
    weight: Floats
    tilt: Floats
    scale: Integers
    power: Floats

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Mask | Integers) -> Rows:
        return Rows(*(getattr(self, one.name)[rows] for one in fields(self)))

    @property
    def owners(self) -> Integers:
        """The row of each stored entry of the matrix."""
        return np.repeat(np.arange(len(self)), np.diff(self.matrix.indptr))

    @property
    def lone(self) -> Integers:
        """Each row's only coordinate, or -1 if it has another number of them."""
        single = np.diff(self.matrix.indptr) == 1
        return np.where(single, np.r_[self.matrix.indices, 0][self.matrix.indptr[:-1]], -1)


def weights_of(atoms: Atoms, total: Line) -> tuple[Floats, Mask, Mask]:
    """The multiple of each atom in a scalar, which atoms it names at all, and which are arguments of tilted terms.

    Sums are spread over their members, except for those arguments.
    """
    weights, named, kept = np.zeros(atoms.count), np.zeros(atoms.count, bool), np.zeros(atoms.count, bool)
    weights[total.atom], named[total.atom] = total.slope, True
    for block in reversed(atoms.blocks):
        span = block.span
        if block.kind in TILTED:
            arguments = atoms.table["atom"][span, 0][weights[span] != 0]
            kept[arguments] = atoms.table["linear"][arguments]
        elif block.kind == Kind.SUM and (rows := np.flatnonzero(named[span] & ~kept[span])).size:
            members = block.members[rows]
            weights[: members.shape[1]] += weights[span][rows] @ members
            named[members.indices] = True
            weights[span.start + rows], named[span.start + rows] = 0.0, False
    named[0] = False
    return weights, named, kept


class Terms:
    """A log density as `linear` . x, less the energies of `rows`, plus `weights` times the atoms `others`.

    Where the model multiplies a coordinate z by exp(stretch x[stretcher]), as a non-centred one does, x holds that
    product in its place. Constants are left out.
    """

    def __init__(self, atoms: Atoms, total: Line, blame: Blame) -> None:
        self.atoms, self.blame, self.dimension = atoms, blame, atoms.dimension
        self.stretcher, self.stretch = np.full(self.dimension, -1), np.zeros(self.dimension)
        weights, named, kept = weights_of(atoms, total)
        table = atoms.table[: atoms.count]
        if (spoilt := named & (weights == 0) & ~table["real"]).any():
            raise blame.refusal(int(spoilt.argmax()))
        if not (np.isfinite(weights).all() and np.isfinite(total.offset)):
            raise NoExactRouteError(_NOT_FINITE)
        live = np.flatnonzero(weights[1:]) + 1
        kinds, affine = table["kind"][live], table["linear"][table["atom"][live, 0]] & table["real"][live]
        ridge, scaled = np.isin(kinds, _RIDGES) & affine, (kinds == Kind.SCALED) & ~kept[live]
        self.others = live[~(ridge | scaled | kept[live] | (kinds <= Kind.SUM))]
        self.weights = weights[self.others]
        # Cancelling leaves a rounding error, which is harmless only in a term that grows no faster than a line.
        slow = np.isin(table["kind"], _SLOW) & table["linear"][table["atom"][:, 0]]
        if (spoilt := named & (weights == 0) & ~(slow | kept | (table["kind"] <= Kind.SUM))).any():
            if len(self.others):
                raise blame.refusal(int(self.others[-1]))
            raise blame.refusal(int(spoilt.argmax()), "gives a term that cancels, but whose rounding may be huge")
        plain, products = (Line.of(live[chosen]).times(-weights[live[chosen]]) for chosen in (ridge, scaled))
        self._read_rows(plain, products, np.where(kept | (table["kind"] <= Kind.SUM), weights, 0.0))

    def _spread(self, products: Line) -> tuple[Line, Line, Line]:
        """Multiples of t exp(u) as multiples of squares, their exponents, and multiples of exp(u) alone."""
        atoms = self.atoms
        inner, exponents = atoms.operand(products).times(products.slope), atoms.operand(products, 1)
        entries = atoms.expanded(inner).tocoo()
        squares = Line.of(entries.col).times(entries.data)
        fits = atoms.has(squares, Kind.SQUARE) & atoms.table["linear"][atoms.operand(squares).atom]
        if not (real := atoms.real(products)).all():
            raise self.blame.refusal(int(products.atom[real.argmin()]))
        if not (affine := atoms.table["linear"][exponents.atom]).all():
            raise self.blame.refusal(int(exponents.atom[affine.argmin()]))
        if not fits.all():
            at = int(fits.argmin())
            product = int(products.atom[entries.row[at]])
            if atoms.has(squares, Kind.COORDINATE)[at]:
                raise self.blame.refusal(product, _PRODUCT)
            if atoms.has(squares, Kind.SQUARE)[at] or not atoms.has(squares, *_RIDGES)[at]:
                raise self.blame.refusal(int(squares.atom[at]))
            raise self.blame.refusal(product, "gives an unknown scale to a term that is not normal")
        bare = inner.offset != 0
        return squares, exponents[entries.row], atoms.make(Kind.EXP, exponents[bare]).times(inner.offset[bare])

    def _read_rows(self, plain: Line, products: Line, weights: Floats) -> None:
        atoms = self.atoms
        squares, exponents, bare = self._spread(products)
        energies = Line.joined([squares, plain, bare])
        kind, arguments, weight = atoms.table["kind"][energies.atom], atoms.operand(energies), energies.slope.copy()
        scale, power, tilt = np.full(len(kind), -1), np.zeros(len(kind)), np.zeros(len(kind))
        scale[: len(squares)], power[: len(squares)] = self.exponent(exponents)
        weight[: len(squares)] *= np.exp(exponents.offset)
        # softplus(-s) = softplus(s) - s, so that successes and failures share a row.
        flipped = (kind == Kind.SOFTPLUS) & (arguments.slope < 0)
        arguments, tilt[flipped] = arguments.times(np.where(flipped, -1.0, 1.0)), weight[flipped]
        first, numbers = distinct([np.where(kind == Kind.SQUARE, np.arange(len(kind)), -1), *arguments.parts, kind])
        weight, tilt = (np.bincount(numbers, part, len(first)).astype(float) for part in (weight, tilt))
        kind, arguments = kind[first], arguments[first]

        takers = np.flatnonzero(np.isin(kind, TILTED) & atoms.has(arguments, Kind.SUM, Kind.SCALED))
        roots, chosen = np.unique(arguments.atom[takers], return_index=True)
        tilt[takers[chosen]] += weights[roots] / arguments.slope[takers[chosen]]
        weights[roots] = 0.0
        left = np.flatnonzero(weights[1:]) + 1
        entries = atoms.expanded(Line.of(left))
        if (strange := entries.indices[entries.indices > self.dimension]).size:
            raise self.blame.refusal(int(strange[0]), _PRODUCT)
        self.linear = np.asarray(weights[left] @ entries[:, 1 : self.dimension + 1], dtype=np.float64)
        self._plain, matrix = self._stretched(arguments)
        rows = Rows(kind, energies.atom[first], matrix, arguments.offset, weight, tilt, scale[first], power[first])
        self.rows = self._restretched(rows)
        if not all(np.isfinite(part).all() for part in (matrix.data, rows.offset, weight, tilt, self.linear)):
            raise NoExactRouteError(_NOT_FINITE)

    def exponent(self, line: Line) -> tuple[Integers, Floats]:
        """The one coordinate in each entry, which is the log of a scale, and its multiple."""
        matrix = self.atoms.expanded(line)
        sizes = np.diff(matrix.indptr)
        if (sizes != 1).any() or (matrix.indices > self.dimension).any():
            inner = matrix[[int((sizes != 1).argmax())]].indices
            if (strange := matrix.indices[matrix.indices > self.dimension]).size:
                raise self.blame.refusal(int(strange[0]), "sets a scale")
            raise NoExactRouteError(f"one scale depends on several parameters ({self.blame.variables(inner - 1)})")
        return matrix.indices - 1, matrix.data

    def affine(self, line: Line) -> Any:
        """The matrix of entries that are affine in the coordinates, with no product among them."""
        if not np.isfinite([line.slope, line.offset]).all():
            raise NoExactRouteError(_NOT_FINITE)
        if not (fits := self.atoms.table["linear"][line.atom] & self.atoms.real(line)).all():
            raise self.blame.refusal(int(line.atom[fits.argmin()]))
        matrix = self.atoms.expanded(line)
        if (strange := matrix.indices[matrix.indices > self.dimension]).size:
            raise self.blame.refusal(int(strange[0]), _PRODUCT)
        return matrix[:, 1 : self.dimension + 1]

    def _twice(self, coordinates: Integers) -> NoExactRouteError:
        """The error for the first product that multiplies one of these coordinates."""
        entries = self.atoms.expanded(self.atoms.operand(Line.of(self._products))).tocoo()
        return self.blame.refusal(
            int(self._products[entries.row[np.isin(entries.col - 1, coordinates).argmax()]]), _PRODUCT
        )

    def _stretched(self, arguments: Line) -> tuple[Any, Any]:
        """The matrix of the coordinates that enter as they are, and that of all, with products taken as coordinates."""
        matrix, size = self.atoms.expanded(arguments), self.dimension
        plain, products = matrix[:, 1 : size + 1], np.unique(matrix.indices[matrix.indices > size])
        self._products = products
        inner, exponents = self.atoms.operand(Line.of(products)), self.atoms.operand(Line.of(products), 1)
        if inner.offset.any():
            raise self.blame.refusal(int(products[(inner.offset != 0).argmax()]), _PRODUCT)
        if not (affine := self.atoms.table["linear"][exponents.atom]).all():
            raise self.blame.refusal(int(exponents.atom[affine.argmin()]))
        effects, (scales, powers) = self.affine(inner.times(np.exp(exponents.offset))), self.exponent(exponents)
        entries = effects.tocoo()
        self.stretcher[entries.col], self.stretch[entries.col] = scales[entries.row], powers[entries.row]
        same = (self.stretcher[entries.col] == scales[entries.row]) & (self.stretch[entries.col] == powers[entries.row])
        if not same.all() or (self.stretcher[scales] >= 0).any():
            raise self._twice(entries.col[~same] if not same.all() else scales)
        self._multiplied = np.diff(matrix[:, products].indptr) > 0
        return plain, sparse.csr_array(plain + matrix[:, products] @ effects)

    def _restretched(self, rows: Rows) -> Rows:
        """A square of stretched coordinates alone, such as their prior, takes on their scale."""
        entries, moved = self._plain.tocoo(), self.stretcher >= 0
        row, column = entries.row[moved[entries.col]], entries.col[moved[entries.col]]
        stretcher, stretch = np.full(len(rows), -1), np.zeros(len(rows))
        stretcher[row], stretch[row] = self.stretcher[column], self.stretch[column]
        touched = stretcher >= 0
        alike = (stretcher[entries.row] == self.stretcher[entries.col]) & (
            stretch[entries.row] == self.stretch[entries.col]
        )
        fits = (rows.kind == Kind.SQUARE) & (rows.offset == 0) & ~self._multiplied
        fits &= (rows.scale < 0) | (rows.scale == stretcher)
        if not (alike.all() and fits[touched].all()) or self.linear[moved].any():
            misfits = np.r_[entries.col[~alike], column[~fits[row]], np.flatnonzero(moved * self.linear)]
            raise self._twice(misfits)
        # The Jacobian of the stretch.
        np.subtract.at(self.linear, self.stretcher[moved], self.stretch[moved])
        power = rows.power - 2 * stretch
        rows.matrix.eliminate_zeros()
        rows = replace(rows, scale=np.where(power == 0, -1, np.maximum(rows.scale, stretcher)), power=power)
        if (rising := (rows.weight < 0) | ((rows.weight == 0) & (rows.tilt != 0))).any():
            raise self.blame.refusal(int(rows.atom[rising.argmax()]), "enters the log density with the wrong sign")
        return rows[rows.weight > 0]

    def tilted(self, rows: Rows) -> tuple[Rows, Floats]:
        """The rows with the linear terms of their only coordinates, and what is left of `linear`."""
        linear, tilt, lone = self.linear.copy(), rows.tilt.copy(), rows.lone
        takers = np.flatnonzero(np.isin(rows.kind, TILTED) & (lone >= 0))
        # A count's row comes before a prior's.
        takers = takers[np.argsort(rows.kind[takers] == Kind.ABSOLUTE, kind="stable")]
        columns, chosen = np.unique(lone[takers], return_index=True)
        tilt[takers[chosen]] += linear[columns] / rows.matrix.data[rows.matrix.indptr[takers[chosen]]]
        linear[columns] = 0.0
        return replace(rows, tilt=tilt), linear
