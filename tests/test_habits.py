"""What users of R and Bambi write out of habit gives the model that they mean, or is refused."""

import numpy as np
import pandas as pd
import pytest

import montecert as mc
from montecert.models.regression import build_regression

X = np.linspace(1, 5, 60)
TABLE = pd.DataFrame(
    {
        "x": X,
        "y": 30 - X**2 - 8 * np.log(X + 1) + 0.01 * np.sin(40 * X),
        "year": np.tile(np.arange(1990, 2020), 2).astype(str),
        "side": np.tile(["left", "right"], 30),
        "status": "interval",
    }
)


def names(formula, table, **options):
    return list(build_regression(formula, table, **options).description.priors)


@pytest.fixture(scope="module")
def curved():
    return mc.fit("y ~ x + I(x^2) + np.log(x + 1)", TABLE, draws=200, seed=1)


@pytest.mark.parametrize(("term", "name"), [("I(x^2)", "I(x ** 2)"), ("log(x+1)", "np.log(x + 1)")])
def test_a_term_in_an_event_is_its_coefficient_however_it_is_spelled(curved, term, name):
    assert curved.probability(f"{term} < 0").lower > 0.95
    np.testing.assert_array_equal(curved.contrast(f"2 * {term}").draws["contrast"], 2 * curved.draws[name])


@pytest.mark.parametrize("event", ["I(x^3) < 0", "x & sigma > 0", "sigma == 1 | 2", "parameter7(x) > 0", "x > '\\d'"])
def test_an_event_that_would_be_misread_is_refused(curved, event):
    with pytest.raises(mc.InputError):
        curved.probability(event)


def test_numbers_that_were_made_text_are_labels():
    assert names("y ~ year", TABLE)[1:-1] == [f"year[{year}]" for year in range(1991, 2020)]


def test_numbers_that_are_text_by_accident_are_numbers():
    assert names("y ~ year", TABLE.astype(str)) == ["Intercept", "year", "sigma"]
    marked = TABLE.assign(year=["?", "1", "2"] * 20)
    assert names("y ~ year", marked, drop_missing=True) == ["Intercept", "year", "sigma"]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("year ~ x", "gaussian"),
        ("year ~ x", "poisson"),
        ("y ~ year + log(year)", "gaussian"),
        ("y ~ bs(year, df=4)", "gaussian"),
        ("y ~ x + offset(year) + (I(year > 2000)|side)", "gaussian"),
        ("weighted(side, year) ~ x", "bernoulli"),
    ],
)
def test_text_is_numbers_where_only_numbers_will_do(formula, family):
    text, numbers = (build_regression(formula, one, family=family) for one in (TABLE, TABLE.astype({"year": int})))
    assert text.description.data_digest == numbers.description.data_digest


def test_text_stays_labels_where_labels_will_do():
    table = TABLE.assign(log=["1", "2"] * 30)
    assert names("y ~ log + log(x)", table)[1] == "log[2]"
    assert len(names("y ~ I(year == '1991')", table)) == 3
    assert "'2' is 1" in build_regression("log ~ x", table, family="bernoulli").description.notes[0]


def test_new_rows_may_hold_numbers_as_text(curved):
    pd.testing.assert_frame_equal(curved.predict({"x": ["2", "3"]}), curved.predict({"x": [2, 3]}))


def test_one_is_a_success_in_any_order_of_categories():
    table = {"y": pd.Categorical([1, 1, 1, 0], [1, 0])}
    assert mc.fit("y ~ 1", table, family="bernoulli", draws=100, seed=1).observed.tolist() == [1, 1, 1, 0]


def test_a_row_that_holds_a_columns_name_is_not_the_header(tmp_path):
    pd.DataFrame({"y": list("nnyyn")}).to_csv(path := tmp_path / "answers.csv")
    assert build_regression("y ~ 1", path, family="bernoulli").description.rows == 5


def test_a_compared_label_is_not_respelled_in_new_rows():
    posterior = mc.fit("y ~ I(side == 'left')", TABLE, draws=100, seed=1)
    with pytest.raises(mc.InputError, match="'Left' in row 2"):
        posterior.predict({"side": ["right", "Left"]})


def test_rows_without_their_group_are_told_of_the_population():
    posterior = mc.fit("y ~ x + (1|side)", TABLE, draws=100, seed=1)
    with pytest.raises(mc.InputError, match=r"no column 'side'.*population=True"):
        posterior.predict({"x": 1})


def test_weights_that_change_the_sample_size_get_a_note():
    assert "add up to 180," in build_regression("weighted(y, x) ~ 1", TABLE).description.notes[0]
    assert not build_regression("weighted(y, x / 3) ~ 1", TABLE).description.notes


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("censored(log(x), I(x + 1), status) ~ 1", "different scales"),
        ("censored(scale(x), scale(x + 9), status) ~ 1", "different scales"),
        ("I(y * 1e-300) ~ x", "Rescale"),
        ("y ~ I(x == 1 | 2)", "'2' is not true or false"),
        ("y ~ 1 - offset(x)", "subtract an offset"),
        (TABLE, "swapped"),
        ("table.csv", "swapped"),
    ],
)
def test_refusals(formula, cause):
    with pytest.raises(mc.InputError, match=cause):
        mc.fit(formula, TABLE)
