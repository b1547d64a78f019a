"""Any formula, prior or event gives a sound result or an InputError."""

import numpy as np
import pandas as pd
import pytest
from fuzzing import examples, mutated, result_or_refusal
from hypothesis import given
from hypothesis import strategies as st

import montecert as mc
from montecert.formulas import FormulaText
from montecert.models.prediction import Model
from montecert.models.regression import build_regression
from montecert.tables import FileFormat

GENERATOR = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "y": GENERATOR.uniform(0.1, 0.9, 24),
        "x": GENERATOR.uniform(1, 5, 24),
        "z": GENERATOR.normal(size=24),
        "f": np.tile(["b", "a", "c"], 8),
        "g": np.repeat(["none", "right"], 12),
        "n": np.tile([10, 2, 3, 1], 6),
        "k": np.tile([0, 1, 1, 0, 1, 0], 4),
        "my day": pd.date_range("2024-01-01", periods=24),
    }
)
NUMBERS = st.sampled_from(f"0 1 2 3 -1 0.5 1e-99 1e99 1e200 1e999 1e-320 007 1_0 0x1f 1j {10**400}".split())
FRAGMENTS = st.sampled_from([*"()[]{}`'\"~+-*/:^|&!.,=<>\\#% \n\0", "", "**", "||", "1if", "None", "²"]) | st.text(
    max_size=2
)


def written(forms, *parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


def expressions(names):
    forms = [f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "/", "^", "<", ">=", "==", "!=", "&", "|")]
    forms += ["-{}", "({})", "!{}", "log({})", "exp({})", "np.sqrt({})", "scale({})", "center({})"]
    return st.recursive(names | names | NUMBERS, lambda inner: written(forms, inner, inner), max_leaves=3)


COLUMNS = st.sampled_from(["x", "z", "f", "g", "n", "k", "`my day`"])
EXPRESSIONS = COLUMNS | expressions(COLUMNS | st.just("'a'"))
OPTIONS = NUMBERS | st.sampled_from(["'a'", "TRUE", "[2, 3]", "[]", "[[2], 3]", "['b', 'a', 'c']", "{1}", "x"])
CALLS = ["I({0})", "{{{0}}}", "log({0})", "scale({0})", "offset({0})", "C({0})", "C({0}, ref={1})", "poly({0}, {1})"]
CALLS += ["poly({0}, 9, raw={1})", "bs({0}, df={1})", "bs({0}, knots={1})", "bs({0}, 5, degree={1})", "{0}[{1}]"]
LEAVES = COLUMNS | written(CALLS, EXPRESSIONS, OPTIONS)
OPERATORS = ["{} + {}", "{} - {}", "{}:{}", "({})*({})", "({})/({})", "({} + {})^2"]
TERMS = st.recursive(LEAVES | st.just("."), lambda inner: written(OPERATORS, inner, inner), max_leaves=3)
SIDES = written(["{}", "0 + {}", "{} - 1", "{} + (1|{})", "({}|{})", "x + (0 + {}||{})"], TERMS, TERMS)
OUTCOMES = {
    "gaussian": ["y", "log({0})", "se(y, {0})", "weighted(y, {0})", "censored({0}, g)", "censored(y, {0}, g)"],
    "bernoulli": ["k", "g", "{0}", "{0}[{1}]", "weighted(k, {0})"],
    "binomial": ["p(k, n)", "p({0}, {1})", "cbind(k, {0})"],
    "poisson": ["n", "I({0})"],
    "negative-binomial": ["n", "weighted(n, {0})"],
    "gamma": ["y", "exp({0})"],
    "beta": ["y"],
    "categorical": ["f", "C({0}, ref={1})"],
    "ordinal": ["n", "{0}", "ordered({0}, {1})", "ordered(f, levels={1})"],
}


@st.composite
def models(draw):
    family = draw(st.sampled_from(list(OUTCOMES)))
    formula = written(["{} ~ {}"], written(OUTCOMES[family], EXPRESSIONS, OPTIONS), SIDES)
    return draw(formula | mutated(formula, FRAGMENTS)), family


@examples(80)
@given(models())
def test_a_formula_gives_a_model_that_reads_its_own_rows_again(model):
    formula, family = model
    description = None
    with result_or_refusal():
        description = build_regression(formula, TABLE, family=family).description
    if description is not None:
        fitted, rows = Model(description), TABLE.iloc[description.kept.positions]
        kept, again = (fitted.design(fitted.read(data, FileFormat())) for data in (None, rows))
        assert np.isfinite(kept.matrix).all()
        np.testing.assert_array_equal(kept.matrix, again.matrix)


@examples(50)
@given(st.text(max_size=30) | st.lists(FRAGMENTS | COLUMNS, max_size=12).map(lambda parts: "y ~ " + "".join(parts)))
def test_any_text_as_a_formula(text):
    with result_or_refusal():
        assert set(FormulaText(text).expand(list(TABLE)).columns) <= {*TABLE, *FormulaText(text).columns}


LAWS = "normal student-t cauchy laplace flat HalfNormal half_student_t exponential gamma inverse-gamma log-normal lkj"
ARGUMENTS = st.lists(NUMBERS | st.sampled_from(["1", "2.5", "nan", "1e100", "1e-100"]), max_size=3).map(", ".join)
PRIORS = mutated(written(["{}({})", " {} ( {} ) ", "{}"], st.sampled_from(LAWS.split()), ARGUMENTS), FRAGMENTS)


@examples(60)
@given(st.sampled_from(["*", "Intercept", "f", "f[b]", "sigma", "x|g_sigma", "g_correlation", 3]), PRIORS | st.text())
def test_an_applied_prior_reads_back_as_itself(name, text):
    def applied(given):
        return build_regression("y ~ f + (x|g)", TABLE, priors=given).description.priors

    first = None
    with result_or_refusal():
        first = applied({name: text})
    if first is not None:
        shown = first[{"*": "f[b]", "f": "f[b]"}.get(name, name)]
        assert applied({name: shown}) == first


@pytest.fixture(scope="module")
def posterior():
    return mc.fit("y ~ x + I(x^2) + f + (1|g)", TABLE, draws=50, seed=1)


NAMES = st.sampled_from(["x", "f[b]", "f", "`f[c]`", "1|g[none]", "1|g_sigma", "I(x ** 2)", "I(x^2)", "parameter7(x)"])
EVENTS = written(["{} < {}", "{} > 0 & {} < 1", "{}"], expressions(NAMES), expressions(NAMES))


@examples(100)
@given(mutated(EVENTS, FRAGMENTS) | st.text(max_size=20))
def test_an_event_gives_a_probability(posterior, text):
    with result_or_refusal():
        found = posterior.probability(text)
        assert 0 <= found.lower <= found.upper <= 1


@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        ("y ~ x", "normal" + " " * 100_000 + "?"),
        ("y ~ " + "x * " * 10_000 + "x", "flat"),
        ("y ~ (((" + "+".join(f"I(x+{at})" for at in range(10)) + ")^9)^9)^9:(1)", "flat"),
        ("y ~ I(" + "-" * 40_000 + "x)", "flat"),
        ("y ~ I(" + "x+" * 400 + "x)", "flat"),
    ],
    ids=range(5),
)
def test_long_text_is_settled_quickly(formula, prior):
    with result_or_refusal():
        assert build_regression(formula, TABLE, priors={"*": prior}).description.rows == len(TABLE)
