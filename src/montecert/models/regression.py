"""From a table and a formula to a `Target` and its description."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from montecert.errors import InputError, NoExactRouteError
from montecert.models import GaussianModel, GroupTerm, RidgeSum, Target, prior_ridges
from montecert.models._description import Description
from montecert.models._design import Design
from montecert.models._formula import FormulaText
from montecert.models._identification import Identification
from montecert.models._likelihoods import binomial_likelihood, poisson_likelihood
from montecert.models._outcomes import Outcome, choose_link, read_outcome
from montecert.models._prior_choice import PriorChoice
from montecert.models._table import Table
from montecert.models._table_file import FileFormat, read_table
from montecert.rounding import Floats
from montecert.variables import Axis, Variable

__all__ = ["Data", "FileFormat", "Regression", "build_regression"]

Data = pd.DataFrame | Mapping[str, object] | str | os.PathLike[str]


@dataclass(frozen=True)
class Regression:
    """A formula model whose input has been checked."""

    description: Description
    _target: Target

    def target(self) -> Target:
        """The posterior in the form that the exact routes need."""
        return self._target


def _load(data: Data, text: FormulaText, form: FileFormat) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), text.columns, text.label_columns, form, everything=text.has_dot)
    if form != FileFormat():
        raise InputError("separator, decimal and encoding apply only when data is the path of a file.")
    if not isinstance(data, pd.DataFrame | Mapping):
        raise InputError(f"data must be a pandas DataFrame, a dict of columns or a path, not {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The columns do not make a table: {error}.") from None
    if not len(frame):
        raise InputError("The table has no rows.")
    return Table(frame)


def _variables(design: Design, choice: PriorChoice) -> tuple[Variable, ...]:
    """The variables in the order they are shown. A point holds coefficients, effects, then scales."""
    coefficients, effects, start = [], [], 0
    for term, members in groupby(design.coefficients, lambda coefficient: coefficient.term):
        labels = [member.label for member in members]
        if None in labels and len(labels) > 1:
            raise InputError(f"Two parameters would be named {term!r}. Rename the column that gives one of them.")
        coefficients.append(Variable(term, "coefficient", start, () if labels == [None] else (Axis(tuple(labels)),)))
        start += len(labels)
    for grouping in design.groupings:
        effects.append(Variable(grouping.name, "effects", start, (Axis(grouping.factor.levels),)))
        start += len(grouping.factor.levels)
    scales = [Variable(name, "scale", start + at) for at, name in enumerate(choice.scales)]
    variables = (*coefficients, *scales, *effects)
    if not variables:
        raise InputError("The formula leaves nothing to estimate.")
    names = Counter(name for variable in variables for name in {variable.name} - set(variable.scalars))
    names.update(name for variable in variables for name in variable.scalars)
    if (repeated := names.most_common(1)[0])[1] > 1:
        raise InputError(f"Two parameters would be named {repeated[0]!r}. Rename the column that gives one of them.")
    return variables


def _gaussian(columns: Floats, errors: Floats, design: Design, choice: PriorChoice) -> GaussianModel:
    """`columns` is the design and then the outcome, with each row divided by its known error."""
    terms = tuple(
        GroupTerm(one.factor.codes, len(one.factor.levels), one.values / errors, choice.scales[f"{one.name}_sigma"])
        for one in design.groupings
    )
    return GaussianModel(
        columns[:, -1],
        columns[:, :-1],
        tuple(choice.coefficients.values()),
        terms,
        choice.scales.get("sigma"),
        -float(np.log(errors).sum()),
    )


def _likelihood(design: Design, outcome: Outcome, link: str) -> RidgeSum:
    if design.groupings:
        raise NoExactRouteError(
            f"No exact route: the group term ({design.groupings[0].name}) is covered only in the gaussian family. "
            "For a few groups, add the column as a factor instead."
        )
    if outcome.trials is None:
        return poisson_likelihood(design.matrix, design.offset, outcome.values)
    return binomial_likelihood(design.matrix, design.offset, outcome.values, outcome.trials, link)


def build_regression(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    drop_missing: bool = False,
    form: FileFormat | None = None,
) -> Regression:
    """Check the input, and give the posterior with what is needed to report on it."""
    link = choose_link(family, link)
    text = FormulaText(formula)
    table = _load(data, text, form or FileFormat())
    table.check_names(table.names, text.columns)
    expanded = text.expand(table.names)
    dropped = table.settle_missing(expanded.columns, drop=drop_missing)
    outcome, design = read_outcome(expanded.outcome, table, family), Design(expanded, table)
    choice = PriorChoice(priors, design, outcome, link)
    variables, names = _variables(design, choice), list(choice.coefficients)

    uncentring = np.eye(len(names))
    if choice.centred:
        means = design.matrix[:, 1:].mean(axis=0)
        constant = np.ptp(design.matrix[:, 1:], axis=0) == 0
        means[constant] = design.matrix[0, 1:][constant]
        design.matrix[:, 1:] -= means
        uncentring[0, 1:] = -means
    flat = tuple(name for name, prior in choice.coefficients.items() if prior.law == "flat")
    notes = [*filter(None, [outcome.note]), *dict.fromkeys(design.notes)]
    if dropped:
        notes.append(f"Dropped {dropped:,} of {dropped + len(table):,} rows for missing values.")
    errors = np.ones_like(outcome.values) if outcome.errors is None else outcome.errors
    likelihood: RidgeSum | Floats
    if family == "gaussian":
        likelihood = np.c_[design.matrix, outcome.values - design.offset] / errors[:, None]
    else:
        likelihood = _likelihood(design, outcome, link)
    identification = Identification(likelihood, names, uncentring, flat)
    notes += identification.notes + choice.confront(identification.estimates)

    target: Target
    if not isinstance(likelihood, RidgeSum):
        target = _gaussian(likelihood, errors, design, choice)
    else:
        ridges = prior_ridges(dict(enumerate(choice.coefficients.values())), len(names))
        peaks = sum(prior.log_peak for prior in choice.coefficients.values())
        target = replace(likelihood, ridges=likelihood.ridges + ridges, log_constant=likelihood.log_constant + peaks)
    digest = hashlib.sha256(table.positions.tobytes() + (outcome.values + 0.0).tobytes()).hexdigest()
    description = Description(
        formula=formula,
        family=family,
        link=link,
        rows=len(table),
        variables=variables,
        priors=choice.as_applied(),
        default_priors=tuple(choice.defaults),
        flat_priors=flat,
        outcome_digest=digest,
        notes=tuple(notes),
        uncentring=uncentring,
    )
    return Regression(description, target)
