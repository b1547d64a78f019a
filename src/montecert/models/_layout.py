"""The names of a formula's parameters, and their places in a point: coefficients, effects, scales, correlations."""

from collections import Counter
from itertools import combinations, groupby

import numpy as np

from montecert.errors import InputError
from montecert.formulas import MOST_COEFFICIENTS, Coefficient, Design, Outcome
from montecert.rounding import Floats
from montecert.variables import Axis, Role, Variable


def coefficient_names(design: Design, outcome: Outcome) -> list[tuple[Coefficient, int]]:
    """Each coefficient, with its column in the design. Thresholds take the place of the intercept."""
    named = [(coefficient, at) for at, coefficient in enumerate(design.coefficients)]
    if outcome.ordered:
        return [(Coefficient("threshold", str(at)), 0) for at in range(outcome.thresholds)] + named[1:]
    if not outcome.categories:
        return named
    if (count := len(named) * len(outcome.categories)) > MOST_COEFFICIENTS:
        raise InputError(
            f"The formula gives {count:,} coefficients, {len(named):,} for each of {len(outcome.categories)} "
            f"categories. The limit is {MOST_COEFFICIENTS:,}."
        )
    return [
        (Coefficient(one.term, level if one.label is None else f"{one.label}, {level}"), at)
        for one, at in named
        for level in outcome.categories
    ]


def centre_predictors(design: Design, outcome: Outcome) -> Floats:
    """Centre the design in place. The named coefficients are the returned matrix times the new ones."""
    means = np.average(design.matrix[:, 1:], axis=0, weights=outcome.weights)
    constant = np.ptp(design.matrix[:, 1:], axis=0) == 0
    means[constant] = design.matrix[0, 1:][constant]
    design.matrix[:, 1:] -= means
    intercepts = outcome.thresholds or 1
    uncentring = np.eye(intercepts + len(means))
    # The predictor is subtracted from a threshold.
    uncentring[:intercepts, intercepts:] = means if outcome.ordered else -means
    return np.asarray(np.kron(uncentring, np.eye(len(outcome.categories) or 1)), dtype=np.float64)


def _shapes(design: Design, outcome: Outcome, own: tuple[str, ...]) -> list[tuple[str, Role, tuple[Axis, ...]]]:
    last = (Axis(outcome.categories),) if outcome.categories else ()
    shapes: list[tuple[str, Role, tuple[Axis, ...]]] = []
    if outcome.ordered:
        shapes.append(("threshold", "coefficient", (Axis(tuple(map(str, range(outcome.thresholds)))),)))
    for term, members in groupby(design.coefficients[outcome.ordered :], lambda coefficient: coefficient.term):
        labels = tuple(member.label for member in members)
        if None in labels and len(labels) > 1:
            raise InputError(f"Two parameters would be named {term!r}. Rename the column that gives one of them.")
        shapes.append((term, "coefficient", last if labels == (None,) else (Axis(labels), *last)))
    shapes += [(one.name, "effects", (Axis(one.factor.levels), *last)) for one in design.groupings]
    shapes += [(name, "scale", ()) for name in own]
    shapes += [(f"{one.name}_sigma", "scale", last) for one in design.groupings]
    pairs: dict[str, list[str]] = {}
    for block in design.blocks:
        slopes = [design.groupings[at].slope for at in block.members]
        pairs.setdefault(block.correlation, []).extend(map(", ".join, combinations(slopes, 2)))
    return shapes + [(name, "scale", (Axis(tuple(labels)), *last)) for name, labels in pairs.items() if labels]


def lay_out(design: Design, outcome: Outcome, own: tuple[str, ...]) -> tuple[Variable, ...]:
    """The variables in the order they are shown. `own` names the family's parameters."""
    variables: list[Variable] = []
    for name, role, axes in _shapes(design, outcome, own):
        variables.append(Variable(name, role, variables[-1].span.stop if variables else 0, axes))
    if not variables:
        raise InputError("The formula leaves nothing to estimate.")
    names = Counter(name for variable in variables for name in {variable.name} - set(variable.scalars))
    names.update(name for variable in variables for name in variable.scalars)
    if (repeated := names.most_common(1)[0])[1] > 1:
        raise InputError(f"Two parameters would be named {repeated[0]!r}. Rename the column that gives one of them.")
    return tuple(sorted(variables, key=lambda variable: variable.role == "effects"))
