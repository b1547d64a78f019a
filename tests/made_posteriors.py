"""Posteriors whose draws are made up, so that predictions are checked without running a sampler."""

import numpy as np
from formula_oracle import TRUTH, outcome_of, predictors, simulate

import montecert as mc
from montecert.models.regression import build_regression
from montecert.results import Draws, ExactRun


def table_of(family="gaussian", link=None, rows=60):
    table = predictors(rows)
    return table.assign(y=simulate(family, link, 0.5 * table.x))


def made(right, family="gaussian", link=None, *, table=None, left=None, count=8, spread=0.3, fixed=(), **options):
    """Coefficients and effects are normal, with no spread if they are `fixed`. A family's own take their TRUTH."""
    table = table_of(family, link) if table is None else table
    formula = f"{left or outcome_of(family)} ~ {right}"
    description = build_regression(formula, table, family=family, link=link, **options).description
    size, random = sum(len(one.scalars) for one in description.variables), np.random.default_rng(3)
    values = random.normal(0, 0.3, (size, 1)) + random.normal(0, spread, (size, count))
    for one in description.variables:
        default = TRUTH.get(one.name, 0.4 if one.role == "scale" else None)
        if (value := dict(fixed).get(one.name, default)) is not None:
            values[one.span] = np.reshape(value, (-1, 1))
    run = ExactRun("made", 0, 0.95, (mc.Hypothesis("made up", mc.Status.DECLARED),), count, 0.0, 0.0, 1.0)
    return mc.Posterior(Draws(values, description.variables), description, run)
