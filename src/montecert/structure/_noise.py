"""Trade terms between the noise scale's prior and the observations, until that prior is a known proper law.

Rows that no parameter fits give sigma^-count exp(-squares / (2 sigma^2)), which may stand on either side.
"""

import math
from dataclasses import replace

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel
from montecert.rounding import Floats, Integers, triangular_factor
from montecert.structure._atoms import Kind
from montecert.structure._line import distinct
from montecert.structure._scales import LogPrior

_MOST_ADDED = 10**7


def _columns(model: GaussianModel) -> Floats:
    return np.column_stack([model.design, *(term.values for term in model.terms), model.outcome])


def _with_rows(model: GaussianModel, columns: Floats, sources: Integers) -> GaussianModel:
    """New rows, each in the groups of its source among the old."""
    fixed = model.design.shape[1]
    terms = tuple(
        replace(term, index=term.index[sources], values=columns[:, fixed + at]) for at, term in enumerate(model.terms)
    )
    return replace(model, outcome=columns[:, -1], design=columns[:, :fixed], terms=terms)


def _given_back(model: GaussianModel, prior: LogPrior) -> GaussianModel:
    """Observations whose mean is known were read as part of the prior. They become rows again."""
    known = (prior.kinds == Kind.EXP) & (prior.slopes == -2)
    squares, rest = 2 * float(prior.weights[known] @ np.exp(prior.offsets[known])), prior.only(~known)
    least = int(known.any())
    for count in (max(math.ceil(1 - rest.lean), least), least):
        if count <= _MOST_ADDED and squares < math.inf and (noise := replace(rest, lean=rest.lean + count).prior()):
            columns = np.pad(_columns(model), [(0, count), (0, 0)])
            columns[len(model.outcome) :, -1] = math.sqrt(squares / max(count, 1))
            sources = np.pad(np.arange(len(model.outcome)), (0, count))
            return replace(_with_rows(model, columns, sources), noise=noise)
    raise prior.refusal()


def _borrowed(model: GaussianModel, prior: LogPrior) -> GaussianModel:
    """An improper power of the scale becomes an inverse gamma law, by taking a few residuals.

    Rotating rows that share all their groups keeps the likelihood, and leaves most of them with a zero design.
    """
    cells = distinct([np.zeros(len(model.outcome)), *(term.index for term in model.terms)])[1]
    inside, columns = cells == np.bincount(cells).argmax(), _columns(model)
    width, count = columns.shape[1] - 1, max(math.floor(prior.lean + 1.5), 1)
    if (spare := int(inside.sum()) - width) < count:
        raise NoExactRouteError(f"{prior.refusal()}, and too few rows are in one group to make up for it")
    triangle = triangular_factor([columns[inside]], width + 1)
    lengths, residual = np.linalg.norm(triangle, axis=0), abs(float(triangle[-1, -1]))
    fit = np.linalg.lstsq(triangle[:, :-1] / np.where(lengths > 0, lengths, 1.0)[:-1], triangle[:, -1])[0]
    if not residual > 1e-9 * (lengths[-1] + np.abs(fit).sum()):
        raise NoExactRouteError(f"{prior.refusal()}, and the model fits some rows almost exactly")
    rotated = np.pad(triangle[:-1], [(0, spare - count), (0, 0)])
    rotated[width:, -1] = residual / math.sqrt(spare)
    energy = Kind.EXP, count * residual**2 / (2 * spare), -2.0, 0.0
    kinds, weights, slopes, offsets = (np.array([number]) for number in energy)
    taken = LogPrior(kinds, weights, slopes, offsets, prior.lean - count, prior.ends, prior.name)
    if not (noise := taken.prior()):
        raise prior.refusal()
    sources = np.r_[np.flatnonzero(~inside), np.flatnonzero(inside)[count:]]
    return replace(_with_rows(model, np.vstack([columns[~inside], rotated]), sources), noise=noise)


def with_noise(model: GaussianModel, prior: LogPrior) -> GaussianModel:
    """The model, whose rows have this unknown scale. Its density is kept up to a constant factor."""
    if noise := prior.prior():
        return replace(model, noise=noise)
    if not math.isfinite(prior.lean):
        raise prior.refusal()
    return _borrowed(model, prior) if prior.is_power else _given_back(model, prior)
