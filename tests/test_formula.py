"""Formulas give the columns, names and priors that they should."""

import numpy as np
import pandas as pd
import pytest

import montecert as mc
from montecert.formulas import Design, FormulaText
from montecert.models.regression import build_regression
from montecert.tables import Table

GENERATOR = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "y": GENERATOR.normal(size=60),
        "x": GENERATOR.uniform(1, 5, 60),
        "z": GENERATOR.normal(size=60),
        "f": np.tile(["b", "a", "c"], 20),
        "g": np.repeat(["u", "v"], 30),
        "n": np.tile([10, 2, 2, 1], 15),
        "my col": GENERATOR.normal(size=60),
    }
)
X, Z, F, G = TABLE.x, TABLE.z, TABLE.f, TABLE.g


def design_of(formula, table=TABLE):
    text = FormulaText(formula)
    return Design(text.expand(list(table)), Table(table))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x * z", {"Intercept": 1, "x": X, "z": Z, "x:z": X * Z}),
        ("y ~ (x + z)^2 - 1", {"x": X, "z": Z, "x:z": X * Z}),
        ("y ~ 0 + (x + z) / (n:`my col`)", {"x": X, "z": Z, "x:z:n:my col": X * Z * TABLE.n * TABLE["my col"]}),
        ("y ~ 0 + (x + z + n)^3 - (n + z + x)^2", {"x:z:n": X * Z * TABLE.n}),
        ("y ~ x + -1", {"x": X}),
        ("y ~ -1 + x", {"x": X}),
        ("y ~ f", {"Intercept": 1, "f[b]": F == "b", "f[c]": F == "c"}),
        ("y ~ 0 + g + f", {"g[u]": G == "u", "g[v]": G == "v", "f[b]": F == "b", "f[c]": F == "c"}),
        ("y ~ C(f, ref='c')", {"Intercept": 1, "C(f, ref='c')[a]": F == "a", "C(f, ref='c')[b]": F == "b"}),
        ("y ~ C(n)", {"Intercept": 1, "C(n)[2]": TABLE.n == 2, "C(n)[10]": TABLE.n == 10}),
        ("y ~ x * g", {"Intercept": 1, "x": X, "g[v]": G == "v", "x:g[v]": X * (G == "v")}),
        ("y ~ g / x", {"Intercept": 1, "g[v]": G == "v", "g:x[u]": X * (G == "u"), "g:x[v]": X * (G == "v")}),
        (
            "y ~ 0 + log(x) + np.sqrt(x) + I(z^2 / 2)",
            {"log(x)": np.log(X), "np.sqrt(x)": X**0.5, "I(z ** 2 / 2)": Z**2 / 2},
        ),
        (
            "y ~ 0 + scale(x) + center(z)",
            {"scale(x)": (X - X.mean()) / X.std(ddof=0), "center(z)": Z - Z.mean()},
        ),
        ("y ~ 0 + I(x > 2 & f == 'a')", {"I(x > 2 and f == 'a')": (X > 2) & (F == "a")}),
        ("y ~ 0 + `my col`", {"my col": TABLE["my col"]}),
        ("y ~ . - f - g - n", {"Intercept": 1, "x": X, "z": Z, "my col": TABLE["my col"]}),
        ("y ~ 0 + poly(x, 2, raw=True)", {"poly(x, 2, raw=True)[0]": X, "poly(x, 2, raw=True)[1]": X**2}),
    ],
)
def test_columns_and_names(formula, expected):
    design = design_of(formula)
    assert list(map(str, design.coefficients)) == list(expected)
    for column, values in zip(design.matrix.T, expected.values(), strict=True):
        np.testing.assert_allclose(column, np.broadcast_to(values, 60).astype(float), atol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ f * g", "y ~ f:g", "y ~ 0 + f:g", "y ~ f / g", "y ~ f:g + g + f"])
def test_every_coding_of_two_factors_spans_their_six_cells(formula):
    matrix = design_of(formula).matrix
    assert matrix.shape[1] == np.linalg.matrix_rank(matrix) == 6


def test_a_spline_spans_the_truncated_powers():
    matrix = design_of("y ~ bs(x, df=4)").matrix
    powers = np.c_[np.vander(X, 4), np.maximum(X - X.median(), 0) ** 3]
    assert matrix.shape[1] == 5
    np.testing.assert_allclose(matrix @ np.linalg.lstsq(matrix, powers)[0], powers, atol=1e-9)


def test_orthogonal_polynomials_are_those_of_r():
    matrix = design_of("y ~ 0 + poly(x, 2)", pd.DataFrame({"y": 0, "x": [1, 2, 3]})).matrix
    np.testing.assert_allclose(matrix.T, [np.array([-1, 0, 1]) / 2**0.5, np.array([1, -2, 1]) / 6**0.5], atol=1e-12)


def test_offsets_add_up():
    np.testing.assert_allclose(design_of("y ~ offset(log(x)) + offset(z)").offset, np.log(X) + Z)


def test_group_terms_are_index_vectors():
    groupings = design_of("y ~ (x||f) + (1|g/f)").groupings
    assert [one.name for one in groupings] == ["1|f", "x|f", "1|g", "1|g:f"]
    assert list(np.array(groupings[3].factor.levels)[groupings[3].factor.codes]) == list(G + ":" + F)
    np.testing.assert_array_equal(groupings[1].values, X)


def test_a_categorical_keeps_its_order_of_levels():
    table = TABLE.assign(f=pd.Categorical(F, ["c", "unused", "b", "a"]))
    assert list(map(str, design_of("y ~ f", table).coefficients)) == ["Intercept", "f[b]", "f[a]"]


@pytest.mark.parametrize(
    ("outcome", "levels", "one"),
    [
        ("y", ["no", "yes"], "yes"),
        ("y", ["no", "Yes"], "Yes"),
        ("y", ["b", "a"], "b"),
        ("y[a]", ["b", "a"], "a"),
        ("y[2]", [1, 2], "2"),
    ],
)
def test_the_output_says_which_level_is_one(outcome, levels, one):
    values = [level for level in levels for _ in range(90 if str(level) == one else 10)]
    posterior = mc.fit(f"{outcome} ~ 1", {"y": values}, family="bernoulli", seed=1)
    assert f"{one!r} is 1" in posterior.notes[0]
    assert posterior.draws["Intercept"].mean() == pytest.approx(np.log(9), abs=0.1)


def test_priors_go_by_name_then_term_then_star():
    priors = {
        "f[b]": "normal(1, 2)",
        "f": "laplace(0, 1)",
        "*": "cauchy(0, 3)",
        "1|g_sigma": "exponential(2)",
    }
    assert build_regression("y ~ x + f + (1|g)", TABLE, priors=priors).description.priors == {
        "Intercept": "cauchy(0, 3)",
        "x": "cauchy(0, 3)",
        "f[b]": "normal(1, 2)",
        "f[c]": "laplace(0, 1)",
        "sigma": f"half-normal({2.5 * TABLE.y.std(ddof=0):.4g})",
        "1|g_sigma": "exponential(2)",
    }


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_default_priors_without_an_intercept_do_not_shrink_a_large_level(family):
    table = TABLE.assign(y=np.round(5000 + 20 * TABLE.y))
    level = mc.fit("y ~ 0 + f", table, family=family, seed=1).draws["f[a]"].mean()
    assert (np.exp(level) if family == "poisson" else level) == pytest.approx(table.y[F == "a"].mean(), abs=1.5)


@pytest.mark.parametrize(
    "term",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, x)",
        "I(x.tofile({path!r}))",
        "bs(x, df=open({path!r}, 'w'))",
        "{{[open({path!r}, 'w') for a in x]}}",
        "I((lambda: open({path!r}, 'w'))())",
    ],
)
def test_a_formula_cannot_run_code(tmp_path, term):
    with pytest.raises(mc.InputError):
        mc.fit("y ~ " + term.format(path=str(tmp_path / "made")), TABLE)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_default_priors_do_not_flatten_a_raw_polynomial(family):
    year = np.arange(1900, 2000.0)
    curve = 1 + ((year - 1940) / 45) ** 2
    generator = np.random.default_rng(2)
    table = {
        "year": year,
        "y": generator.poisson(np.exp(curve)) if family == "poisson" else generator.normal(curve, 0.1),
    }
    default, flat = (
        mc.fit("y ~ year + I(year^2)", table, family=family, priors=priors, seed=1) for priors in (None, {"*": "flat"})
    )
    square = flat.draws["I(year ** 2)"]
    assert default.draws["I(year ** 2)"].mean() == pytest.approx(square.mean(), abs=0.15 * square.std())
    assert "widened" in default.notes[0]


def test_a_chosen_prior_that_the_data_contradict_is_kept_with_a_note():
    posterior = mc.fit("y ~ x", TABLE.assign(y=TABLE.y + 40), priors={"*": "normal(0, 1)"}, seed=1)
    assert posterior.priors["Intercept"] == "normal(0, 1)"
    assert [note[:46] for note in posterior.notes] == ["The prior for 'Intercept' conflicts with the d"]


def test_a_separation_note_names_only_the_separated_level():
    table = {"y": [0, 1] * 50 + [0] * 5, "f": ["a"] * 50 + ["b"] * 50 + ["c"] * 5}
    assert "perfectly) by 'f[c]', so" in mc.fit("y ~ f", table, family="bernoulli", seed=1).notes[0]


@pytest.mark.parametrize("terms", ["0 + . - x7", "0 + {} - x7", "0 + {} + x1:x2 - x7 - x1:x2"])
def test_a_thousand_terms(terms):
    table = pd.DataFrame(np.random.default_rng(3).normal(size=(5, 999))).add_prefix("x")
    design = design_of("y ~ " + terms.format(" + ".join(table)), table.copy().assign(y=1))
    np.testing.assert_array_equal(design.matrix, table.drop(columns="x7"))
