"""Rows are merged and padded so that refits share a compilation, and the padding counts for nothing."""

import jax
import numpy as np
import pandas as pd
import pytest
from formula_oracle import FAMILIES, outcome_of, predictors, simulate

import montecert as mc
from montecert.models.regression import build_regression


def repeated(family, link, distinct, rows=60):
    table = predictors(distinct, groups=3)
    table = table.assign(
        y=simulate(family, link, 0.8 + 0.3 * table.x), side=np.resize(["none", "right", "left"], distinct)
    )
    return pd.concat([table] * 4)[:rows].assign(w=np.linspace(0.2, 3, rows))


@pytest.mark.parametrize(
    ("family", "link", "outcome"),
    [
        *(pytest.param(*one, outcome_of(one[0]), marks=pytest.mark.slow) for one in FAMILIES[1:]),
        ("gaussian", None, "censored(y, side)"),
        pytest.param("poisson", None, "censored(y, side)", marks=pytest.mark.slow),
    ],
)
def test_the_total_is_the_sum_of_the_weighted_rows(family, link, outcome):
    table = repeated(family, link, 19)
    regression = build_regression(f"weighted({outcome}, w) ~ x + offset(o) + (1|g)", table, family=family, link=link)
    with jax.enable_x64(True):
        density, observed = regression.density(), regression.observed()

        @jax.jit
        def gap(position):
            return density.terms(position)["y"] - observed.log_likelihood(density.values(position)).sum()

        steps = np.random.default_rng(0).uniform(-0.7, 0.7, (3, len(density.start)))
        assert np.ptp([gap(density.start + step) for step in steps]) < 1e-8


@pytest.mark.parametrize("family", ["poisson", pytest.param("gamma", marks=pytest.mark.slow)])
def test_another_number_of_distinct_rows_is_not_compiled(family, monkeypatch):
    options = {"family": family, "method": "mcmc", "seed": 1}
    first = mc.fit("y ~ x", repeated(family, None, 19), **options)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    second = mc.fit("y ~ x", table := repeated(family, None, 22), **options)
    assert (first.reliable, second.reliable) == (True, True)
    means = np.exp(second.draws["Intercept"][..., None] + second.draws["x"][..., None] * table.x.to_numpy())
    assert means.mean() == pytest.approx(table.y.mean(), rel=0.03)


@pytest.mark.parametrize(
    ("family", "outcome"),
    [
        ("bernoulli", "y"),
        pytest.param("student-t", "y", marks=pytest.mark.slow),
        pytest.param("gaussian", "censored(y, side)", marks=pytest.mark.slow),
    ],
)
def test_a_few_more_rows_are_not_compiled(family, outcome, monkeypatch):
    table = predictors(200, groups=3)
    table = table.assign(
        y=simulate(family, None, 0.8 + 0.3 * table.x), side=np.resize(["none", "none", "right"], len(table))
    )
    options = {"family": family, "method": "mcmc", "seed": 1}
    mc.fit(f"{outcome} ~ x", table[:196], **options)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    assert mc.fit(f"{outcome} ~ x", table, **options).reliable
