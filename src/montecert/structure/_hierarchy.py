"""Terms with unknown scales, as a Gaussian hierarchy or a model of counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from montecert.errors import NoExactRouteError
from montecert.exact import MOST_VARIANCES
from montecert.models import GaussianModel, GroupedModel, GroupTerm, NegativeBinomialModel, ScalePrior
from montecert.rounding import Floats, Integers, Mask
from montecert.structure._atoms import Kind
from montecert.structure._layout import Layout
from montecert.structure._line import Line
from montecert.structure._noise import with_noise
from montecert.structure._ridge_sum import dense
from montecert.structure._scales import LogPrior, Scale, log_prior
from montecert.structure._terms import Rows, Terms

_PRIOR_KINDS = (Kind.SQUARE, Kind.STUDENT, Kind.ABSOLUTE)


@dataclass(frozen=True)
class Hierarchy:
    """A target whose point is some effects e and then `scales`. The other coordinates are matrix e + offset."""

    target: GaussianModel | GroupedModel | NegativeBinomialModel
    matrix: Any
    offset: Floats
    log_determinant: float
    scales: tuple[Scale, ...]


def _standardised(rows: Rows) -> Rows:
    """Normal rows with the energy s^2 / 2 at scale 1, and Laplace rows with |s|."""
    factors = np.where(rows.kind == Kind.SQUARE, np.sqrt(2 * rows.weight), 1.0)
    factors = np.where(rows.kind == Kind.ABSOLUTE, rows.weight, factors)
    return replace(
        rows, matrix=sparse.csr_array(sparse.diags_array(factors) @ rows.matrix), offset=factors * rows.offset
    )


class _Reader:
    def __init__(self, terms: Terms, caps: Floats) -> None:
        self.terms, self.blame, self.caps, rows = terms, terms.blame, caps, terms.rows
        others = Line.of(terms.others)
        if not (counted := terms.atoms.has(others, Kind.NEGATIVE_BINOMIAL)).all():
            raise self.blame.refusal(int(terms.others[counted.argmin()]))
        self.shapes = terms.atoms.operand(others, 1)
        self.shape_coordinates, self.shape_powers = terms.exponent(self.shapes)
        self.is_scale = np.zeros(terms.dimension, bool)
        self.is_scale[
            np.r_[rows.scale[rows.scale >= 0], terms.stretcher[terms.stretcher >= 0], self.shape_coordinates]
        ] = True
        if self.is_scale.sum() > MOST_VARIANCES:
            raise NoExactRouteError(
                f"the model has {self.is_scale.sum():,} unknown scales ({self._names(self.is_scale)}), "
                f"and exact sampling covers {MOST_VARIANCES}"
            )
        if (stretched := self.is_scale & (terms.stretcher >= 0)).any():
            raise NoExactRouteError(f"the scale {self._names(stretched)} is itself multiplied by a scale")
        if (loose := np.isfinite(caps[:, 1]) & ~self.is_scale).any():
            raise NoExactRouteError(f"the support of {self._names(loose)} is bounded")
        own = np.isin(np.arange(len(rows)), rows.owners[self.is_scale[rows.matrix.indices]])
        if (mixed := own & ((rows.lone < 0) | (rows.scale >= 0))).any():
            raise self.blame.refusal(int(rows.atom[mixed.argmax()]), "uses a scale as a coefficient too")
        self.scale_rows, (rest, linear) = rows[own], terms.tilted(rows[~own])
        self.rows = _standardised(rest)
        if (leaning := (linear != 0) & ~self.is_scale).any():
            raise NoExactRouteError(f"a term that is linear in {self._names(leaning)} belongs to no observation")

    def _names(self, coordinates: Mask | Integers) -> str:
        return self.blame.variables(np.arange(self.terms.dimension)[coordinates].tolist())

    def _log_prior(self, scale: Scale) -> LogPrior:
        """The terms of the scale alone, less its share in the constants of normal laws."""
        at = scale.coordinate
        lean = float(self.terms.linear[at] + np.sum(self.rows.scale == at) * scale.power)
        rows = self.scale_rows[self.scale_rows.lone == at]
        return log_prior(scale, rows, lean, self.caps[at], self._names(np.array([at])))

    def _prior(self, scale: Scale) -> ScalePrior:
        found = self._log_prior(scale)
        if not (prior := found.prior()):
            raise found.refusal()
        return prior

    def _normal_scales(self) -> list[Scale]:
        scales = []
        for coordinate in np.flatnonzero(self.is_scale).tolist():
            powers = np.unique(self.rows.power[self.rows.scale == coordinate])
            if len(powers) != 1:
                raise NoExactRouteError(f"{self._names(np.array([coordinate]))} does not act as one standard deviation")
            scales.append(Scale(coordinate, -float(powers[0]) / 2))
        return scales

    def _hierarchy(self, target: Any, layout: Layout, scales: Sequence[Scale]) -> Hierarchy:
        return Hierarchy(target, layout.matrix, layout.offset, layout.log_determinant, tuple(scales))

    def _group_terms(self, layout: Layout, blocks: Sequence[Any], scales: Sequence[Scale]) -> tuple[GroupTerm, ...]:
        names = [self._names(np.array([scale.coordinate])) for scale in scales]
        return layout.terms(blocks, list(map(self._prior, scales)), names)

    def _gaussian_with(self, noise: Scale | None, scales: Sequence[Scale]) -> Hierarchy:
        rows, groups = self.rows, [scale for scale in scales if scale is not noise]
        observed = (rows.kind == Kind.SQUARE) & (rows.scale == (noise.coordinate if noise else -1))
        data = rows[observed]
        if not len(data):
            raise NoExactRouteError("the model has no normal observations")
        layout = Layout(rows[~observed], data.matrix, ~self.is_scale, groups)
        design, offset, blocks = layout.split(data.matrix, data.offset)
        if len(blocks) == 1 and (np.diff(blocks[0].indptr) > 1).any() and blocks[0].shape[1] <= 1000:
            design, offset, blocks = layout.rotated(design, offset, dense(blocks[0]))
        target = GaussianModel(-offset, design, layout.priors, self._group_terms(layout, blocks, groups), None, 0.0)
        target = with_noise(target, self._log_prior(noise)) if noise else target
        return self._hierarchy(target, layout, [noise, *groups] if noise else groups)

    def gaussian(self) -> Hierarchy:
        """Any one scale, or the known one, may be that of the observations. The one with most rows is tried first."""
        scales, normal, failures = self._normal_scales(), self.rows.kind == Kind.SQUARE, []
        for noise in sorted(
            [None, *scales], key=lambda one: -np.sum(normal & (self.rows.scale == (one.coordinate if one else -1)))
        ):
            try:
                return self._gaussian_with(noise, scales)
            except NoExactRouteError as error:
                failures.append(error)
        raise failures[0]

    def grouped(self, observed: Mask) -> Hierarchy:
        """Counts with one group term."""
        data, scales = self.rows[observed], self._normal_scales()
        if len(scales) > 1:
            raise NoExactRouteError(
                f"a model of counts may have one unknown scale, not {len(scales)} ({self._names(self.is_scale)})"
            )
        counts = data.weight if data.kind[0] == Kind.PROBIT else data.tilt
        trials = None if data.kind[0] == Kind.EXP else data.weight
        whole = (counts % 1 == 0) & (counts >= 0) & (True if trials is None else (trials % 1 == 0) & (counts <= trials))
        if not (fits := whole & (data.kind == data.kind[0])).all():
            raise self.blame.refusal(
                int(data.atom[fits.argmin()]),
                "is neither a normal term nor the likelihood of whole counts of one family",
            )
        layout = Layout(self.rows[~observed], data.matrix, ~self.is_scale, scales)
        design, offset, blocks = layout.split(data.matrix, data.offset + (np.log(data.weight) if trials is None else 0))
        (term,) = self._group_terms(layout, blocks, scales)
        if trials is not None:
            # Both links are symmetric, so a row may count its failures instead.
            signs = np.where(term.values < 0, -1.0, 1.0)
            design, offset, counts = (
                design * signs[:, None],
                offset * signs,
                np.where(signs < 0, trials - counts, counts),
            )
            term = replace(term, values=term.values * signs)
        link: Any = {Kind.EXP: "log", Kind.SOFTPLUS: "logit", Kind.PROBIT: "probit"}[Kind(data.kind[0])]
        return self._hierarchy(GroupedModel(link, counts, trials, design, offset, layout.priors, term), layout, scales)

    def negative_binomial(self) -> Hierarchy:
        """Counts with one unknown shape."""
        terms, shapes, powers = self.terms, self.shapes, self.shape_powers
        if (
            self.is_scale.sum() > 1
            or np.r_[self.rows.scale, terms.stretcher].max() >= 0
            or len({*zip(powers, shapes.offset, strict=True)}) > 1
        ):
            raise NoExactRouteError(
                f"a negative binomial may have one unknown shape and no other scale ({self._names(self.is_scale)})"
            )
        if (odd := (terms.weights % 1 != 0) | (terms.weights < 0) | (terms.weights.cumsum() > 1e7)).any():
            raise self.blame.refusal(int(terms.others[odd.argmax()]), "is a weighted likelihood")
        if not (usable := np.isin(self.rows.kind, _PRIOR_KINDS)).all():
            raise self.blame.refusal(
                int(self.rows.atom[usable.argmin()]),
                "is neither a negative binomial nor a normal, Laplace or Student-t prior",
            )
        rows = Line.of(np.repeat(terms.others, terms.weights.astype(np.intp)))
        means, counts = terms.atoms.operand(rows), terms.atoms.operand(rows, 2).offset
        if self.is_scale[(matrix := terms.affine(means)).indices].any():
            raise NoExactRouteError(f"the mean of the counts depends on their shape {self._names(self.is_scale)}")
        scale = Scale(int(self.shape_coordinates[0]), float(powers[0]), float(shapes.offset[0]))
        layout = Layout(self.rows, matrix, ~self.is_scale, [])
        design, offset, _ = layout.split(matrix, means.offset)
        return self._hierarchy(
            NegativeBinomialModel(counts, design, offset, layout.priors, self._prior(scale)), layout, [scale]
        )


def has_scales(terms: Terms) -> bool:
    """Whether some coordinate is the log of a scale or of a shape."""
    counts = terms.atoms.has(Line.of(terms.others), Kind.NEGATIVE_BINOMIAL)
    return bool((terms.rows.scale >= 0).any() or (terms.stretcher >= 0).any() or counts.any())


def hierarchy(terms: Terms, caps: Floats) -> Hierarchy:
    """The target, up to a constant factor. `caps` has a row for each coordinate, with its ends."""
    reader = _Reader(terms, caps)
    if len(terms.others):
        return reader.negative_binomial()
    observed = ~np.isin(reader.rows.kind, _PRIOR_KINDS)
    return reader.grouped(observed) if observed.any() else reader.gaussian()
