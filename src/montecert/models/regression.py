"""From a table and a formula to a model that every route can sample."""

import hashlib
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from montecert.formulas import (
    DATES,
    Design,
    FormulaText,
    drop_weightless,
    needed_columns,
    quantities,
    read_outcome,
    with_intercept,
)
from montecert.models import Target
from montecert.models._description import Description
from montecert.models._families import choose_family
from montecert.models._identification import Identification, refuse_flat_priors
from montecert.models._layout import centre_predictors, lay_out
from montecert.models._likeness import likeness_of
from montecert.models._parts import Parts
from montecert.models._prior_choice import PriorChoice
from montecert.models._rows import Rows
from montecert.models._target import exact_target
from montecert.models.prediction import keep_rows, recipe_of
from montecert.tables import Data, FileFormat, Table, load_table, recorded_table, table_record

if TYPE_CHECKING:
    from montecert.densities import Density, Observed

__all__ = ["Data", "FileFormat", "Regression", "build_regression", "formula_table", "recorded_table"]


class Regression:
    """A formula model whose input has been checked. Every method but `target` loads JAX, and needs float64 on."""

    def __init__(self, parts: Parts, table_record: Callable[[], dict[str, Any]]) -> None:
        """`table_record` gives the columns that were used, as JSON data for `recorded_table`."""
        self._parts, self.description, self.table_record = parts, parts.description, table_record

    def target(self) -> Target:
        """The posterior as the exact routes need it. If it has no such form, raise `NoExactRouteError`."""
        return exact_target(self._parts)

    def density(self) -> Density:
        """The posterior as the chains need it. If it is improper or beyond float64, raise `InputError`."""
        from montecert.models._density import density

        return density(self._parts)

    def log_constant(self) -> tuple[float, float]:
        """Bounds on the constant that `density` leaves out of its logarithm. Every prior must be proper."""
        from montecert.models._normalising import log_constant

        return log_constant(self._parts)

    def observed(self) -> Observed:
        """The log likelihood of each row, as a function of the reported values."""
        from montecert.models._density import observed

        return observed(self._parts)


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        # Adding 0 makes the two zeros one.
        digest.update(np.add(part, 0, order="C") if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()


def formula_table(formula: str, data: Data | Table, form: FileFormat) -> Table:
    """The columns that a formula reads. A copy can stand for `data`, which a pipe gives only once."""
    text = FormulaText(formula)
    return load_table(data, text.columns, text.label_columns, form, everything=text.has_dot)


def build_regression(
    formula: str,
    data: Data | Table,
    *,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    drop_missing: bool = False,
    form: FileFormat | None = None,
) -> Regression:
    """Check the input, and give the posterior with what is needed to report on it."""
    chosen, link = choose_family(family, link)
    text = FormulaText(formula)
    table = formula_table(formula, data, form or FileFormat())
    expanded = text.expand(table.names)
    record = partial(table_record, copy(table), expanded.columns, text.columns)
    table.quantities = quantities(expanded, chosen.name)
    dropped = table.settle_missing(needed_columns(expanded), drop=drop_missing)
    weightless = drop_weightless(expanded.outcome, table)
    outcome = read_outcome(expanded.outcome, table, chosen.name)
    design = Design(with_intercept(expanded) if outcome.ordered else expanded, table)
    choice = PriorChoice(priors, design, outcome, chosen, link)
    variables, names = lay_out(design, outcome, choice.own), list(choice.coefficients)
    uncentring = centre_predictors(design, outcome) if choice.centred else np.eye(len(names))
    flat = tuple(name for name, prior in choice.coefficients.items() if prior.law == "flat")
    refuse_flat_priors(flat, outcome, link)
    notes = [*filter(None, [outcome.note]), *dict.fromkeys(design.notes)]
    notes += [f"The dates in {name!r} count as days since 1970-01-01." for name in sorted(table.dated)]
    if dropped:
        notes.append(f"Dropped {dropped:,} of {dropped + weightless + len(table):,} rows for missing values.")
    if abs((total := outcome.copies.sum()) - len(table)) > 0.01 * len(table):
        notes.append(
            f"The weights add up to {total:,.6g}, which acts as the sample size; the table has {len(table):,} rows. "
            "Divide survey weights by their mean."
        )
    if weightless:
        notes.append(f"Left out {weightless:,} row(s) of weight 0.")
    likeness = likeness_of(chosen.name, link, design.matrix, design.offset, outcome, whole=bool(flat))
    identification = Identification(likeness, names, uncentring, flat)
    notes += identification.notes + choice.confront(identification.estimates)
    digest = hashlib.sha256(table.positions.tobytes() + (outcome.values + 0.0).tobytes()).hexdigest()
    if outcome.weights is not None or outcome.censoring is not None:
        digest = _digest(digest, outcome.weights, outcome.censoring, outcome.upper)
    groupings = design.groupings
    codes, values = tuple(one.factor.codes for one in groupings), tuple(one.values for one in groupings)
    # Centring and scaling take a shift or a change of unit out of the design.
    learned = {key: one for key, one in design.reading.memory.items() if key != DATES}
    read = design.matrix, design.offset, uncentring, learned, *codes, *values
    whole = keep_rows(design, outcome)
    description = Description(
        formula=formula,
        family=chosen.name,
        link=link,
        rows=len(table),
        variables=variables,
        priors=choice.as_applied(),
        default_priors=tuple(choice.defaults),
        flat_priors=flat,
        outcome_digest=digest,
        data_digest=_digest(variables, *read, *vars(outcome).values()),
        notes=tuple(notes),
        uncentring=uncentring,
        recipe=recipe_of(design, outcome, choice, table.names if text.has_dot else []),
        kept=whole.sample(),
        whole=whole,
    )
    parts = Parts(
        description=description,
        family=chosen,
        link=link,
        outcome=outcome,
        rows=Rows(design.matrix, design.offset, codes, values),
        positions=table.positions,
        effects=tuple(one.name for one in groupings),
        blocks=tuple(design.blocks),
        priors=choice,
        likeness=likeness,
        identification=identification,
    )
    return Regression(parts, record)
