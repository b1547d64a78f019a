"""A fitted formula's predictions in every draw, made for a few rows at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce

import numpy as np
from threadpoolctl import threadpool_limits

from montecert.errors import InputError
from montecert.formulas import Design, FormulaText, with_intercept
from montecert.models._description import Description
from montecert.models._families import choose_family
from montecert.models._rows import Rows
from montecert.models.prediction._linear import Linear, Lookup, stream
from montecert.models.prediction._new_rows import Inputs, fitted_inputs, read_inputs
from montecert.models.prediction._predictors import Predictors
from montecert.models.prediction._prior_draws import prior_draws
from montecert.models.prediction._responses import Response
from montecert.pools import cores
from montecert.rounding import Floats
from montecert.tables import AbsentColumnError, Data, FileFormat

# The cells of a design that are made at once, and the values that one thread holds.
_CELLS, _VALUES = 2**21, 2**18
_MOST_THREADS = 8
# A slope's step is divided by the first, at most so many times, until the slope changes by less than the last.
_SHRINK, _MOST_SHRINKS, _SETTLED = 8, 12, 1e-6


class Model:
    """A formula as it was fitted. For the `population`, it loses its group terms."""

    def __init__(self, description: Description, *, population: bool = False) -> None:
        formula = FormulaText(description.formula).expand(description.recipe.names)
        if population:
            formula = replace(formula, groups=(), correlated=())
        self.description = description
        self._formula = with_intercept(formula) if description.family == "ordinal" else formula
        self.fitted = fitted_inputs(description.kept, formula.outcome)
        self.predictors = Predictors(formula, description)

    def read(self, data: Data | None, form: FileFormat, *, outcomes: bool = False, but: Collection[str] = ()) -> Inputs:
        """New rows, or for None those that were kept. They need every predictor `but` some."""
        if data is None:
            return self.fitted
        names = [name for name in self.predictors.columns if name not in but]
        try:
            inputs = read_inputs(data, self.description, names, form, self._formula.outcome if outcomes else None)
        except AbsentColumnError as error:
            if any(error.name in leaf.columns for _, grouping in self._formula.groups for leaf in grouping):
                raise InputError(f"{error} To predict without groups, say population=True (--population).") from None
            raise
        self.predictors.check_compared(inputs)
        return inputs

    def averaged(self, data: Data | None, but: Collection[str] = ()) -> Inputs:
        """The rows to average over: new ones, or for None all that were fitted."""
        if data is not None:
            return self.read(data, FileFormat(), but=but)
        # On many rows, a sample's error can pass the posterior's own spread, and no certificate would allow for it.
        if (whole := self.description.whole) is None:
            raise InputError(
                f"A saved result keeps only {len(self.fitted):,} of its {self.description.rows:,} rows. Pass the rows "
                "to average over, such as the table that you fitted, as data=. They count equally, without weights."
            )
        return fitted_inputs(whole, self._formula.outcome)

    def design(self, inputs: Inputs) -> Design:
        """The rows' design, with the levels, knots and scales of the fit."""
        return Design(self._formula, inputs, self.description.recipe.memory)

    def posterior(self, lookup: Lookup, count: int, seed: int, *, new_groups: bool) -> Prediction:
        """Predictions from these draws."""
        design = self.design(self.fitted[:1])
        effects = (one for one in self.description.variables if one.role == "effects")
        levels = {one.name: list(map(str, one.axes[0].labels)) for one in effects}
        linear = Linear(self.description, design, lookup, count, levels, seed if new_groups else None)
        return Prediction(self, linear, lookup, seed)

    def prior(self, count: int, seed: int) -> Prediction:
        """Predictions from the prior, for which every group is new."""
        design = self.design(self.fitted[:1])
        with np.errstate(all="ignore"):
            values = prior_draws(self.description, design.blocks, count, stream(seed, 1))
        levels = {one.name: () for one in design.groupings}
        lookup = values.__getitem__
        return Prediction(self, Linear(self.description, design, lookup, count, levels, seed), lookup, seed)


class Prediction:
    """A model with draws of its parameters. `kind` is "linear", "mean" or "outcome"."""

    def __init__(self, model: Model, linear: Linear, lookup: Lookup, seed: int) -> None:
        self._model, self._linear, self._lookup, self._seed = model, linear, lookup, seed
        self._description = description = model.description
        width = len(description.uncentring) + sum(one.role == "effects" for one in description.variables)
        self._stride = _CELLS // max(16, width)
        self._step = max(1, _VALUES // (linear.shape[1] * (len(description.recipe.levels) or 1)))

    def categories(self, kind: str) -> list[str]:
        """The outcome's levels that have a value each, if any."""
        levels = self._description.recipe.levels
        if kind == "linear" and self._description.family == "categorical":
            return levels[1:]
        return levels if kind == "mean" else []

    def is_linear(self, kind: str) -> bool:
        """Whether the values are the linear predictor itself."""
        return kind == "linear" or (kind == "mean" and self._description.link == "identity")

    def _response(self, kind: str) -> Response:
        family, link = choose_family(self._description.family, self._description.link)
        names = ["threshold"] if family.name == "ordinal" and kind != "linear" else []
        if kind == "outcome" and "errors" not in self._description.kept.outcome:
            names += family.parameters
        return Response(family.name, link, {name: self._lookup(name) for name in names})

    def _parts(self, inputs: Inputs) -> Iterator[tuple[int, Inputs]]:
        for start in range(0, len(inputs), self._stride):
            yield start, inputs[start : start + self._stride]

    def _spread[T, U](self, work: Callable[[slice], T], size: int, gather: Callable[[Iterator[T]], U]) -> U:
        """Gather the work's results for each run of rows, in order."""

        def quietly(start: int) -> T:
            with np.errstate(all="ignore"):
                return work(slice(start, min(start + self._step, size)))

        threads = min(cores(), _MOST_THREADS)
        # The threads inside BLAS would fight ours.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            return gather(pool.map(quietly, range(0, size, self._step), buffersize=2 * threads))

    def values(self, inputs: Inputs, kind: str, summarise: Callable[[Floats], Floats], width: int) -> Floats:
        """Each row's values, shaped (row, category, `width`). `summarise` makes that last axis from the draws."""
        response, found = self._response(kind), np.empty((len(inputs), len(self.categories(kind)) or 1, width))

        def work(part: Inputs, first: int, rows: Rows, names: list[Sequence[str]], run: slice) -> None:
            values = self._linear.at(rows[run], names)
            if kind == "outcome":
                given = {role: column[run] for role, column in part.given.items()}
                values = response.outcomes(values, given, stream(self._seed, 2, first + run.start))
            found[first:][run] = summarise(response.mean(values) if kind == "mean" else values)

        for first, part in self._parts(inputs):
            self._spread(partial(work, part, first, *self._linear.rows(self._model.design(part))), len(part), list)
        return found

    def _rows(self, inputs: Inputs) -> Rows:
        return self._linear.rows(self._model.design(inputs))[0]

    def _total(self, kind: str, rows: Rows, changes: Rows | None, weights: Floats | None) -> Floats:
        """The sum over rows of the values, or of their slopes."""
        if self.is_linear(kind):
            return self._linear.summed(changes or rows if weights is None else (changes or rows).times(weights))
        response = self._response(kind)

        def work(run: slice) -> Floats:
            linear = self._linear.at(rows[run], ())
            values = response.slope(linear, self._linear.at(changes[run], ())) if changes else response.mean(linear)
            return np.asarray(values.sum(axis=0) if weights is None else np.tensordot(weights[run], values, 1))

        return np.asarray(self._spread(work, len(rows.offset), partial(reduce, np.add)))

    def average(self, inputs: Inputs, kind: str) -> Floats:
        """The values' average over rows of fitted groups, shaped (category, draw)."""
        totals = (
            self._total(kind, self._rows(part), None, part.given.get("weights")) for _, part in self._parts(inputs)
        )
        return np.asarray(sum(totals) / len(inputs))

    def _slopes(self, inputs: Inputs, name: str) -> Rows:
        """The design's derivative, by central differences. A row's step shrinks while it matters, as in log(x + 1)."""
        shares, last, slopes = np.ones(len(inputs)), np.array(np.inf), None
        for _ in range(_MOST_SHRINKS):
            ends = self._model.predictors.either_side(name, inputs.numeric[name], shares)
            try:
                low, high = (self._rows(inputs.changed({name: end}, {})) for end in ends)
            except InputError:
                shares /= _SHRINK
                continue
            values, step = tuple(map(np.subtract, high.values, low.values, strict=True)), ends[1] - ends[0]
            slopes = Rows(high.design - low.design, high.offset - low.offset, high.codes, values).times(1 / step)
            found, sizes = (np.column_stack([one.design, one.offset, *one.values]) for one in (slopes, high))
            allowed = _SETTLED * np.abs(found).max(axis=0) + 1e-14 * np.abs(sizes) / step[:, None]
            if not (moving := (np.abs(found - last) > allowed).any(axis=1)).any():
                break
            shares[moving], last = shares[moving] / _SHRINK, found
        if slopes is None:
            raise InputError(
                f"The formula has no slope in {name!r} in some row, as at a root of 0. Ask for a contrast."
            )
        return slopes

    def average_slope(self, inputs: Inputs, kind: str, name: str) -> Floats:
        """The same for the values' derivative in a numeric column."""
        totals = (
            self._total(kind, self._rows(part), self._slopes(part, name), part.given.get("weights"))
            for _, part in self._parts(inputs)
        )
        return np.asarray(sum(totals) / len(inputs))
