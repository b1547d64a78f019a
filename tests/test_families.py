"""Every family has the density that it should, and refuses what it cannot fit."""

import subprocess
import sys

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from formula_oracle import FAMILIES, TRUTH, assert_agrees, check_density, outcome_of, predictors, simulate
from quadrature import integrate
from scipy import special, stats

import montecert as mc
from montecert.models import _likeness
from montecert.models._shapes import Absolute, Probit, Softplus
from montecert.models.regression import build_regression

TABLE = predictors(60)
NEW = ["negative-binomial", "student-t", "gamma", "beta", "categorical", "ordinal"]


def table_for(family, link=None, table=TABLE):
    return table.assign(y=simulate(family, link, 0.2 + 0.6 * table.x - 0.4 * (table.f == "b")))


def pointwise(formula, table, family, values):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(build_regression(formula, table, family=family).observed().log_likelihood)(values))


def density_of(formula, table, **options):
    with jax.enable_x64(True):
        return build_regression(formula, table, **options).density()


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_the_density_matches_scipy(family, link):
    check_density(f"{outcome_of(family)} ~ x + f + offset(o)", table_for(family, link), family=family, link=link)


@pytest.mark.parametrize(
    ("family", "priors"),
    [
        ("gaussian", {"sigma": "log-normal(0, 1)"}),
        ("poisson", {}),
        ("negative-binomial", {"alpha": "inverse-gamma(2, 3)"}),
        ("student-t", {"sigma": "half-cauchy(2)", "nu": "exponential(0.1)"}),
        ("ordinal", {"threshold[1]": "normal(1, 1)"}),
    ],
)
def test_repeated_rows_and_chosen_priors(family, priors):
    table = pd.concat([table_for(family)[:25]] * 3)
    priors = priors | {"*": "student-t(3, 1, 2)", "f": "laplace(0.1, 1)"}
    description = check_density("y ~ x + f", table, family=family, priors=priors)
    assert description.priors.items() >= {(name, text) for name, text in priors.items() if name not in ("*", "f")}


def test_known_errors():
    check_density("se(y, error) ~ x", table_for("gaussian").assign(error=TABLE.o + 0.5))


@pytest.mark.parametrize("shape", [Softplus(), Softplus().coarse, Probit(), Absolute()])
def test_shapes_agree_on_jax_arrays(shape):
    points = np.array([-800, -31, -30, -29, -3, -1e-9, 0, 2, 40, 800])
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(shape.value)))(points)
    np.testing.assert_allclose(values, shape.value(points), rtol=1e-12, atol=1e-15)
    smooth = shape.smooth | (points != 0)
    np.testing.assert_allclose(np.asarray(slopes)[smooth], shape.slope(points)[smooth], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("family", ["negative-binomial", "gamma", "beta"])
def test_extreme_precisions_keep_their_digits(family):
    for precision in [1e-8, 1e9, 1e30] if family == "negative-binomial" else [1e-8, 1e9]:
        values = [0, 1, 7, 10**9] if family == "negative-binomial" else [0.3, 0.30001, 1e-30]
        level = special.logit(0.3) if family == "beta" else np.log(0.3)
        found = pointwise("y ~ 1", {"y": values}, family, np.array([level, precision]))
        with mpmath.workdps(80):
            size, mean, expected = mpmath.mpf(precision), mpmath.exp(level), []
            for value in map(mpmath.mpf, values):
                if family == "gamma":
                    chance = (
                        (size * value / mean) ** size * mpmath.exp(-size * value / mean) / mpmath.gamma(size) / value
                    )
                elif family == "beta":
                    first, second = size * mean / (1 + mean), size / (1 + mean)
                    chance = value ** (first - 1) * (1 - value) ** (second - 1) / mpmath.beta(first, second)
                else:
                    chance = mpmath.binomial(value + size - 1, value) * mean**value * size**size
                    chance /= (mean + size) ** (value + size)
                expected.append(float(mpmath.log(chance)))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-6 if family == "beta" else 1e-9)


def test_names_follow_bambi():
    table = TABLE.assign(y=np.array(["a", "b", "c"])[table_for("categorical").y])
    named = list(build_regression("y ~ x + f", table, family="categorical").description.priors)
    assert named == ["Intercept[b]", "Intercept[c]", "x[b]", "x[c]", "f[b, b]", "f[b, c]"]
    for formula in ("y ~ f", "y ~ 0 + f"):
        named = list(build_regression(formula, table_for("ordinal"), family="cumulative").description.priors)
        assert named == ["threshold[0]", "threshold[1]", "threshold[2]", "f[b]"]
    for spelling, family in [("t", "student-t"), ("negativebinomial", "negative-binomial")]:
        assert build_regression("y ~ x", table_for(family), family=spelling).description.family == family


def test_every_way_to_state_an_order_gives_the_same_model(tmp_path):
    order, codes = ["none", "some", "unused", "most", "all"], table_for("ordinal").y
    words = TABLE.assign(y=np.array(["none", "some", "most", "all"])[codes])
    words.to_csv(tmp_path / "words.csv", index=False)
    values = np.array([-1, 0, 0.5, 0.3])
    expected = pointwise("y ~ x", TABLE.assign(y=5 * codes), "ordinal", values)
    for formula, table in [
        (f"ordered(y, {order}) ~ x", tmp_path / "words.csv"),
        ("y ~ x", words.assign(y=pd.Categorical(words.y, order, ordered=True))),
    ]:
        np.testing.assert_allclose(pointwise(formula, table, "ordinal", values), expected)
        (note,) = build_regression(formula, table, family="ordinal").description.notes
        assert "'none' < 'some' < 'most' < 'all'" in note
        assert "leaves out 'unused'" in note


BAD = pd.DataFrame({"y": [0.5, 0.25, 0.0, 1.5], "word": ["low", "high", "mid", "low"], "x": [1, 2, 4, 3], "one": 1})
BAD["kind"] = BAD.word.astype("category")


@pytest.mark.parametrize(
    ("formula", "family", "priors", "parts"),
    [
        ("y ~ x", "negative-binomial", {}, ["'y'", "row 1", "0.5", "whole"]),
        ("y ~ x", "gamma", {}, ["'y'", "has 0 in row 3", "positive"]),
        ("y ~ x", "beta", {}, ["'y'", "has 0 in row 3", "1 more", "between 0 and 1"]),
        ("word ~ x", "student-t", {}, ["'word'", "row 1", "'low'", "needs numbers"]),
        ("word ~ x", "ordinal", {}, ["'word'", "ordered(word, ['high', 'low', 'mid'])"]),
        ("kind ~ x", "ordinal", {}, ["'kind'", "order cannot be guessed"]),
        ("ordered(word, ['low', 'high']) ~ x", "ordinal", {}, ["'word'", "row 3", "'mid'"]),
        ("ordered(word, ['low', 'low']) ~ x", "ordinal", {}, ["'low' more than once"]),
        ("ordered(word) ~ x", "ordinal", {}, ["like ordered(y, ["]),
        ("ordered(word, ['low']) ~ x", "gaussian", {}, ["needs the ordinal family"]),
        ("one ~ x", "categorical", {}, ["'one'", "only the level '1'"]),
        ("y ~ x", "ordinal", {"Intercept": "flat"}, ["'Intercept'", "no parameter"]),
        ("y ~ x", "ordinal", {"threshold[0]": "normal(0, 1)"}, ["'threshold[1]' too"]),
        ("x ~ y", "gamma", {"alpha": "normal(0, 1)"}, ["'alpha'", "not one for a scale"]),
    ],
)
def test_bad_input_is_named(formula, family, priors, parts):
    with pytest.raises(mc.InputError) as caught:
        build_regression(formula, BAD, family=family, priors=priors)
    assert [part for part in parts if part not in str(caught.value)] == []


@pytest.mark.parametrize("family", NEW)
def test_flat_priors_are_refused_only_when_the_posterior_is_improper(family):
    table, options = table_for(family), {"family": family, "priors": {"*": "flat"}}
    assert "flat" in build_regression("y ~ x + f + (1|g)", table, **options).description.priors.values()
    with pytest.raises(mc.InputError, match=r"'x.*'I\(2 \* x\).* are collinear.*improper"):
        build_regression("y ~ x + I(2 * x)", table, **options)
    if family in ("negative-binomial", "categorical", "ordinal"):
        table = table.assign(rare=(table.y == 0) & (table.g < 3))
        with pytest.raises(mc.InputError, match=r"separated \(predicted perfectly\) by 'rare.*improper"):
            build_regression("y ~ x + rare", table, **options)
        assert "separated" in build_regression("y ~ x + rare", table, family=family).description.notes[-1]


@pytest.mark.parametrize(
    ("formula", "family", "values"),
    [
        ("y ~ x", "gaussian", 3 + 2 * TABLE.x),
        ("y ~ 1", "gaussian", 0.0),
        ("y ~ x + (1|g)", "gaussian", TABLE.x + TABLE.g**2),
        ("y ~ (x|g)", "gaussian", TABLE.x * TABLE.g),
        ("y ~ (1|g) + (1|h)", "gaussian", np.sqrt(TABLE.g) + TABLE.h**2),
        ("y ~ x + (1|x)", "gaussian", 3 + 2 * TABLE.x),
        ("y ~ x", "student-t", 3 + 2 * TABLE.x),
        ("y ~ x", "student-t", np.where(TABLE.g < 4, 3, TABLE.z)),
        ("y ~ x", "student-t", np.where(TABLE.g < 5, 3 + TABLE.x, TABLE.z)),
        ("y ~ x", "gamma", np.exp(TABLE.x)),
        ("y ~ x", "beta", 0.25),
    ],
)
def test_an_exact_fit_is_bad_input_for_the_chains_too(formula, family, values):
    with pytest.raises(mc.InputError, match="exactly") as caught:
        density_of(formula, TABLE.assign(y=values), family=family)
    assert not isinstance(caught.value, mc.NoExactRouteError)


@pytest.mark.parametrize(
    ("formula", "family", "values", "cause"),
    [
        ("se(y, 0.3) ~ 1", "gaussian", 4e14 + TABLE.z, "constant subtracted"),
        ("p(y, 9e14) ~ 1", "binomial", 3e14 + TABLE.g, "too large for float64"),
    ],
)
def test_models_beyond_float64_are_refused(formula, family, values, cause):
    with pytest.raises(mc.InputError, match=cause) as caught:
        density_of(formula, TABLE.assign(y=values), family=family)
    assert not isinstance(caught.value, mc.NoExactRouteError)


@pytest.mark.parametrize("family", ["categorical", "ordinal"])
def test_thinning_a_large_table_changes_only_the_start(family, monkeypatch):
    monkeypatch.setattr(_likeness, "_AMPLE_CELLS", 400)
    notes = check_density("y ~ x + f", table_for(family), family=family).notes
    assert [note for note in notes if "prior decides" in note] == []


def test_the_exact_form_of_a_model_needs_no_jax():
    script = (
        "import sys, montecert as mc\n"
        "mc.fit('y ~ x', {'y': [0, 1, 1, 0], 'x': [1, 2, 3, 4]}, family='bernoulli', link='probit', draws=10)\n"
        "print('jax' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "False\n"
    )


@pytest.mark.parametrize("family", NEW)
def test_chains_recover_the_truth(family):
    table, counts = table_for(family, table=predictors(1000)), family == "negative-binomial"
    posterior = mc.fit("y ~ x + f", table, family=family, method="mcmc" if counts else "auto", seed=1)
    truth = {"Intercept": 0.2, "x": 0.6, "f[b]": -0.4, **TRUTH}
    truth |= {f"threshold[{at}]": value - 0.2 for at, value in enumerate(TRUTH["threshold"])}
    truth |= {"Intercept[1]": 0.2, "Intercept[2]": -0.2, "x[1]": 0.6, "x[2]": -0.6, "f[b, 1]": -0.4, "f[b, 2]": 0.4}
    assert (posterior.grade, posterior.reliable) == ("estimated", True)
    assert counts or any(f"the {family} family has none" in note for note in posterior.notes)
    for name, row in posterior.summary().iterrows():
        assert abs(row["mean"] - truth[name]) < 3.5 * row["sd"], name


def test_counts_that_are_nearly_poisson_match_quadrature():
    counts = np.random.default_rng(1).poisson(20, 15)
    priors = {"Intercept": "normal(2, 3)", "alpha": "log-normal(8, 3)"}
    posterior = mc.fit("y ~ 1", {"y": counts}, family="negative-binomial", priors=priors, method="mcmc", seed=1)

    def log_density(level, log_alpha):
        law = stats.nbinom(np.exp(log_alpha), special.expit(log_alpha - level))
        return sum(map(law.logpmf, counts)) + stats.norm.logpdf(level, 2, 3) + stats.norm.logpdf(log_alpha, 8, 3)

    exact = integrate(log_density, {"level": np.linspace(2, 4, 200), "log_alpha": np.linspace(-1, 22, 200)})
    for name, draws in [("level", posterior.draws["Intercept"]), ("log_alpha", np.log(posterior.draws["alpha"]))]:
        assert draws.mean() == pytest.approx(exact.mean(name), abs=0.12 * exact.sd(name))
        assert draws.std() == pytest.approx(exact.sd(name), rel=0.1)


@pytest.mark.parametrize(
    ("family", "level", "priors"),
    [("gaussian", 1e8, {"sigma": "log-normal(1, 0.2)"}), ("poisson", 0, {"x": "laplace(0, 0.1)"})],
)
def test_chains_agree_with_the_exact_routes(family, level, priors):
    table = table_for(family)
    assert_agrees("y ~ x + f", table.assign(y=table.y + level), family=family, priors=priors)


def test_tied_outcomes_leave_the_default_student_t_posterior_proper():
    values = np.round(np.random.default_rng(7).normal(size=200))
    posterior = mc.fit("y ~ 1", {"y": values}, family="student-t", seed=1)
    assert posterior.reliable
    assert posterior.priors["nu"] == "gamma(2, 0.1) above 1"
    assert posterior.draws["sigma"].mean() == pytest.approx(values.std(), rel=0.15)
