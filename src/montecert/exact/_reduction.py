"""The sufficient statistics of a Gaussian model, in coordinates that keep their digits."""

import math

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupTerm, orthonormalise
from montecert.rounding import MOST_ROUNDING, UNIT, Floats, Integers, triangular_factor


def local_terms(model: GaussianModel) -> list[int]:
    """The positions of the terms that share the grouping factor with the most levels."""
    if not model.terms:
        return []
    largest = max(model.terms, key=lambda term: term.levels)
    return [at for at, term in enumerate(model.terms) if np.array_equal(term.index, largest.index)]


def _least_squares(matrix: Floats, values: Floats) -> Floats:
    """The fit of columns that once had length 1, without the directions in which they are mere rounding."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray((values @ left) / np.where(sizes > 1e-12, sizes, np.inf) @ right)


class Reduction:
    """Each level's data splits into a summary along its local terms (`between`) and the rest (`within`).

    Columns are the dense effects and, last, the outcome. The effects equal `centre + basis @ coordinates`.
    """

    loadings: Floats
    between: Floats

    def __init__(self, model: GaussianModel) -> None:
        if model.noise and model.observations < min(len(model.outcome), model.effects):
            raise NoExactRouteError("the weights add up to less than the number of coefficients and effects")
        local = local_terms(model)
        first_term = 1 if model.noise else 0
        fixed = len(model.priors)
        starts = fixed + np.cumsum([0, *(term.levels for term in model.terms)])
        self.local_axes = [first_term + at for at in local]
        self.local_positions = [slice(starts[at], starts[at + 1]) for at in local]
        self.local_effects = sum(model.terms[at].levels for at in local)
        dense = [at for at in range(len(model.terms)) if at not in local]
        self.dense_positions = np.concatenate([np.arange(fixed), *(np.arange(*starts[at : at + 2]) for at in dense)])
        self.size = len(self.dense_positions)
        triangle = self._summarise(model, [model.terms[at] for at in local], [model.terms[at] for at in dense])

        # Rounding moves the residuals by the last digits of the outcome and of each term of the fit.
        rows, total = model.observations, float(np.linalg.norm(model.outcome))
        lengths = np.sqrt((triangle**2).sum(axis=0) + (self.between**2).sum(axis=(0, 2)))[:-1]
        fit = _least_squares(triangle[:, :-1] / np.where(lengths > 0, lengths, 1.0), triangle[:, -1])
        blur = UNIT * (total + float(np.abs(fit).sum()))
        self.residual_squares = max(0.0, abs(float(triangle[-1, -1])) * (1 - 1e-6) - 1000 * blur) ** 2
        spread = float(model.outcome.std()) or total / math.sqrt(rows) or 1.0
        noise = math.sqrt(self.residual_squares / rows) or 1e-3 * spread
        guesses = [noise] if model.noise else []
        guesses += [spread / (2 * math.sqrt(np.mean(term.values**2)) or 1.0) for term in model.terms]

        # A prior is one more row of the regression, whose outcome is the prior's location.
        identity = np.eye(self.size + 1)
        penalties = {
            at: identity[at] + prior.location * identity[-1]
            for at, prior in enumerate(model.priors)
            if prior.law != "flat"
        }
        mixed = [at for at, prior in enumerate(model.priors) if prior.mixing]
        normal = [at for at in penalties if at not in mixed]
        prior_rows = np.array([penalties[at] / model.priors[at].scale for at in normal]).reshape(-1, self.size + 1)
        axes = []
        for at in dense:
            columns = np.searchsorted(self.dense_positions, np.arange(*starts[at : at + 2]))
            axes.append((first_term + at, columns, identity[columns]))
        for at in mixed:
            axes.append((len(guesses), np.array([at]), penalties[at][None]))
            guesses.append(model.priors[at].scale)
        self.guess = 2 * np.log(np.array(guesses))

        noise = noise if model.noise else 1.0
        sizes = np.sqrt(noise**2 + np.einsum("rtl,t->rl", self.loadings**2, np.exp(self.guess[self.local_axes])))
        others = [(self.between / sizes[:, None]).transpose(0, 2, 1).reshape(-1, self.size + 1), prior_rows]
        others += [penalty / guesses[axis] for axis, _, penalty in axes]
        plain = [at for at in range(fixed) if at not in mixed]
        change = self._coordinates(triangle / noise, np.vstack(others), plain, mixed, [axis[1] for axis in axes])
        self.basis, self.centre = change[:-1, :-1], -change[:-1, -1]
        # That much, in units of the noise, is also its likely effect on a log weight.
        self.rounding = 4 * (blur + UNIT * float(lengths @ np.abs(self.centre))) / noise
        # The errors of a row's copies do not average out, and the log weight is a difference of terms this large.
        self.rounding *= math.sqrt(max(1.0, rows / len(model.outcome)))
        self.rounding += 4 * UNIT * rows * (1 + abs(math.log(noise)))
        if not self.rounding < MOST_ROUNDING:
            raise NoExactRouteError(
                "the residuals are too small beside the outcome for float64: the model fits almost exactly, "
                "or the outcome is far from zero and needs a constant subtracted"
            )

        def moved_gram(matrix: Floats) -> Floats:
            return (matrix @ change).T @ (matrix @ change)

        self.between = change.T @ self.between
        self.within, self.prior = moved_gram(triangle), moved_gram(prior_rows)
        self.dense_axes = [(axis, columns, moved_gram(penalty)) for axis, columns, penalty in axes]
        self.log_constant = model.log_constant + float(np.linalg.slogdet(self.basis)[1])
        self.log_constant -= (rows - fixed + len(penalties)) * math.log(2 * math.pi) / 2
        self.log_constant -= sum(math.log(model.priors[at].scale) for at in normal)

    def _summarise(self, model: GaussianModel, local: list[GroupTerm], dense: list[GroupTerm]) -> Floats:
        """Set `loadings` and `between`, and give the triangular factor of what is left within levels."""
        index, levels = (local[0].index, local[0].levels) if local else (np.zeros(0, np.intp), 0)
        units, self.loadings = orthonormalise([term.values for term in local], index, levels)
        self.between = np.zeros((len(local), self.size + 1, self.loadings.shape[2]))
        for summary, unit, term in zip(self.between, units, local, strict=True):
            parts = [np.bincount(term.index, unit * column, term.levels)[None] for column in model.design.T]
            for other in dense:
                pairs = other.index * term.levels + term.index
                parts.append(
                    np.bincount(pairs, unit * other.values, other.levels * term.levels).reshape(other.levels, -1)
                )
            summary[:] = np.vstack([*parts, np.bincount(term.index, unit * model.outcome, term.levels)])

        def remainder(rows: slice) -> Floats:
            indicators = [
                (term.index[rows, None] == np.arange(term.levels)) * term.values[rows, None] for term in dense
            ]
            piece = np.hstack([model.design[rows], *indicators, model.outcome[rows, None]])
            for summary, unit, term in zip(self.between, units, local, strict=True):
                piece -= unit[rows, None] * summary.T[term.index[rows]]
            return piece

        pieces = (remainder(slice(start, start + 4096)) for start in range(0, len(model.outcome), 4096))
        return triangular_factor(pieces, self.size + 1)

    def _coordinates(
        self, within: Floats, others: Floats, plain: list[int], mixed: list[int], blocks: list[Integers]
    ) -> Floats:
        """A change of columns that whitens the plain coefficients and takes a rough fit off the outcome."""
        stack = np.vstack([within, others])
        change = np.eye(self.size + 1)
        fixed, count = plain + mixed, len(plain)
        units, triangle = np.linalg.qr(stack[:, fixed])
        if not (np.abs(np.diag(triangle)) > 1e-11 * np.linalg.norm(triangle, axis=0)).all():
            raise NoExactRouteError("the predictors are too nearly collinear for priors this wide")
        # Rotating so that the within part is diagonal keeps it apart from the rest at every noise level.
        rotation = np.linalg.svd(units[: len(within), :count])[2].T
        inverse = np.linalg.inv(triangle[:count, :count])
        change[np.ix_(plain, plain)] = inverse @ rotation
        for block in blocks:
            # Effects that share a variance may rotate too, which sets apart the sums that only their prior fixes.
            shared = units[:, :count].T @ stack[:, block]
            rest = stack[:, block] - units[:, :count] @ shared
            turn = np.linalg.svd(rest, full_matrices=False)[2].T
            change[np.ix_(block, block)] = turn
            change[np.array(plain, np.intp)[:, None], block] = -inverse @ shared @ turn
        change[fixed, -1] = -np.linalg.solve(triangle, units.T @ stack[:, -1])
        return change
