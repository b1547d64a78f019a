"""Bad input is refused with a message that names its cause."""

import numpy as np
import pandas as pd
import pytest

import montecert as mc
from montecert.cli import main
from montecert.exact import _routes

TABLE = pd.DataFrame(
    {
        "y": [0, 1, 0, 1, 1, 0],
        "dist": [1.5, 2.0, 3.5, 0.5, 4.0, 2.5],
        "gap": [1.0, 2.0, np.nan, 0.5, 4.0, 2.5],
        "half": [0, 1, 2, 2.5, 1, 0],
        "minus": [0, -1, 2, 3, 1, 0],
        "coded": [1, 2, 1, 2, 2, 1],
        "word": ["a", "b", "a", "b", "B", "a"],
        "typo": ["1.5", "2", "3", "4o", "5", "6"],
        "endless": [1, 2, 3, np.inf, 1, 2],
        "day": ["05/01/2024", "06/01/2024", "01/02/2024"] * 2,
        "sigma": [1, 2, 3, 4, 5, 7],
    }
)
BERNOULLI, POISSON = {"family": "bernoulli"}, {"family": "poisson"}


@pytest.mark.parametrize(
    ("formula", "options", "parts"),
    [
        ("y ~ dsit", {}, ["'dsit'", "Did you mean 'dist'"]),
        ("y ~ gap", {}, ["'gap'", "row 3", "missing", "--drop-missing"]),
        ("half ~ dist", POISSON, ["'half'", "row 4", "2.5", "whole"]),
        ("minus ~ dist", POISSON, ["'minus'", "row 2", "-1", "negative"]),
        ("coded ~ dist", BERNOULLI, ["'coded'", "row 2", "1/2", "coded[2]"]),
        ("word ~ dist", BERNOULLI, ["'word'", "row 5", "'B'"]),
        ("word ~ dist", {}, ["'word'", "row 1", "bernoulli"]),
        ("p(coded, y) ~ dist", {"family": "binomial"}, ["'coded'", "row 1", "more successes"]),
        ("coded ~ dist", {"family": "binomial"}, ["p(successes, trials)"]),
        ("se(dist, minus) ~ 1", {}, ["'minus'", "row 1", "positive"]),
        ("se(dist, sigma) ~ 1", POISSON, ["gaussian"]),
        ("y ~ typo", {}, ["'typo'", "row 4", "'4o'"]),
        ("y ~ endless", {}, ["'endless'", "row 4", "inf"]),
        ("y ~ log(half)", {}, ["'log(half)'", "row 1", "-inf"]),
        ("y ~ log(word)", {}, ["'word'", "labels"]),
        ("y ~ I(word == 'c')", {}, ["'c'"]),
        ("y ~ sigma", {}, ["named 'sigma'"]),
        ("y ~ dist half", {}, ["no operator", "'dist'", "'half'"]),
        ("y ~ dist +", {}, ["lacks a term"]),
        ("y ~ dist^2", {}, ["I(dist^2)"]),
        ("y dist", {}, ["~"]),
        ("y ~ day", {}, ["'day'", "dates", "C(day)"]),
        ("y | se(dist) ~ 1", {}, ["se(y, error)"]),
        ("y ~ y", {}, ["both sides"]),
        ("y ~ lgo(dist)", {}, ["'lgo'", "'log'"]),
        ("y ~ bs(dist, df=1)", {}, ["df", "from 3"]),
        ("y ~ 0", BERNOULLI, ["nothing to estimate"]),
        ("y ~ dist", {"priors": {"dits": "normal(0, 1)"}}, ["'dits'", "Did you mean 'dist'"]),
        ("y ~ dist", BERNOULLI | {"priors": {"sigma": "half-normal(1)"}}, ["'sigma'", "no parameter"]),
        ("y ~ (1|word)", {"priors": {"1|word": "normal(0, 1)"}}, ["Did you mean '1|word_sigma'"]),
        ("y ~ dist", {"priors": {"dist": "normal(0, -1)"}}, ["sd -1"]),
        ("y ~ dist", {"priors": {"dist": "normal(1)"}}, ["normal(mean, sd)"]),
        ("y ~ dist", {"priors": {"sigma": "flat"}}, ["not one for a scale"]),
        ("y ~ dist + I(2 * dist)", {"priors": {"*": "flat"}}, ["collinear", "improper"]),
        ("y ~ coded", BERNOULLI | {"priors": {"*": "flat"}}, ["separated", "improper"]),
        ("y ~ word", POISSON | {"priors": {"*": "flat"}}, ["separated", "improper"]),
        ("y ~ dist", {"family": "bernouli"}, ["'bernouli'", "'bernoulli'"]),
        ("y ~ dist", {"link": "probit"}, ["no link 'probit'"]),
        ("y ~ dist", {"method": "nuts"}, ["no method 'nuts'"]),
        ("y ~ dist", {"draws": 0}, ["draws", "0"]),
        ("y ~ dist", {"draws": 10**12}, ["limit"]),
        ("y ~ dist", {"confidence": 95}, ["confidence", "95"]),
        ("y ~ dist", {"seed": -1}, ["seed"]),
        ("y ~ dist", {"separator": ";"}, ["path"]),
        ("y ~ " + " * ".join(f"I(dist + {at})" for at in range(40)), {}, ["limit"]),
    ],
)
def test_the_message_names_the_cause(formula, options, parts):
    with pytest.raises(mc.InputError) as caught:
        mc.fit(formula, TABLE, **options)
    assert [part for part in parts if part not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ (dist||word)", BERNOULLI, "outside the gaussian family exact sampling covers one"),
        ("y ~ (dist|word)", {}, "correlation"),
        ("dist ~ half", {"family": "gamma"}, "the gamma family has none"),
        ("y ~ (dist||word) + (1|coded)", {}, "4 unknown scales"),
        ("y ~ coded", {}, "fit the outcome exactly"),
        ("y ~ dist", {"method": "transport"}, "does not apply"),
        ("y ~ dist", BERNOULLI | {"budget": 1e-9}, "budget"),
    ],
)
def test_a_model_with_no_exact_route_is_refused_with_the_cause(formula, options, cause):
    with pytest.raises(mc.NoExactRouteError, match=cause):
        mc.fit(formula, TABLE, **{"method": "exact"} | options)


def test_dropping_missing_rows_counts_them_and_leaves_the_table_alone():
    table = TABLE.copy()
    dropped = mc.fit("y ~ gap", table, drop_missing=True, seed=1)
    np.testing.assert_array_equal(dropped.draws["gap"], mc.fit("y ~ gap", TABLE.dropna(), seed=1).draws["gap"])
    assert (dropped.rows, dropped.notes) == (5, ("Dropped 1 of 6 rows for missing values.",))
    pd.testing.assert_frame_equal(table, TABLE)


def test_a_factor_with_too_many_levels_is_refused():
    with pytest.raises(mc.InputError, match=r"4,999 of them from 'name'.*\(1\|group\)"):
        mc.fit("y ~ name", {"y": np.arange(5000), "name": [f"person {at}" for at in range(5000)]})


def test_a_crossed_model_past_the_budget_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(_routes, "BoxEnvelope", type("Unbuilt", (), {"method": "variance-boxes"}))
    generator = np.random.default_rng(1)
    table = {name: generator.integers(900, size=5000) for name in ("y", "a", "b")}
    with pytest.raises(mc.NoExactRouteError, match="would need at least"):
        mc.fit("y ~ (1|a) + (1|b)", table, method="exact")


def test_swapped_arguments_are_named(election, election_path, capsys):
    for table in election, election_path, str(election_path):
        with pytest.raises(mc.InputError, match="the formula first"):
            mc.fit(table, "vote ~ age")
    assert main(["fit", "vote ~ age", str(election_path)]) == 2
    assert "the table first" in capsys.readouterr().err
