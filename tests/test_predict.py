import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from formula_oracle import FAMILIES, TRIALS, TRUTH, outcome_law, predictors
from hypothesis import given, settings
from hypothesis import strategies as st
from made_posteriors import made, table_of
from scipy import stats

import montecert as mc
from montecert.formulas import Design, FormulaText
from montecert.models import Description
from montecert.models.prediction import _model as prediction
from montecert.results import Draws
from montecert.runs._keeping import kept
from montecert.tables import Table

NEW = predictors(7, seed=5)
LINKS = [*FAMILIES, ("bernoulli", "probit"), ("binomial", "logit")]
RICH = "scale(center(x)^2) + bs(x, df=5) + poly(z, 3) + C(h, ref=2)*f + I(f == 'b'):z + offset(center(o))"


def linear_of(posterior, table, draw):
    def values(name):
        return posterior.draws[name][0, draw].reshape(-1, posterior.draws["Intercept"][0, 0].size if wide else 1)

    wide = posterior._description.family == "categorical"
    total = values("Intercept") if "threshold[0]" not in posterior.draws else 0
    total = total + table[["x"]].to_numpy() * (values("x") + values("x|g")[table.g]) + values("1|g")[table.g]
    return (total + (table[["f"]] == "b").to_numpy() * values("f") + table[["o"]].to_numpy()).squeeze()


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_means_and_new_outcomes_follow_each_familys_law(family, link):
    right = "x + f + offset(o) + (x|g)"
    posterior = made(right, family, link)
    means = posterior.posterior_predictive(NEW, kind="mean")[0]
    for draw in (0, 7):
        law = outcome_law(family, link, linear_of(posterior, NEW, draw), TRUTH)
        expected = law if isinstance(law, np.ndarray) else law.mean() / (TRIALS if family == "binomial" else 1)
        np.testing.assert_allclose(means[draw], expected, rtol=1e-10)
    frame = posterior.predict(NEW, interval=0.5)
    np.testing.assert_allclose(frame.filter(like="mean").squeeze(), means.mean(axis=0))
    np.testing.assert_allclose(frame.filter(like="sd").squeeze(), means.std(axis=0, ddof=1))
    np.testing.assert_allclose(frame.filter(like="q75").squeeze(), np.quantile(means, 0.75, axis=0))

    posterior = made(right, family, link, count=6000, spread=0)
    outcomes, frame = posterior.posterior_predictive(NEW)[0], posterior.predict(NEW, kind="outcome")
    law = outcome_law(family, link, linear_of(posterior, NEW, 0), TRUTH)
    if isinstance(law, np.ndarray):
        shares = np.stack([(outcomes == str(level)).mean(axis=0) for level in range(law.shape[1])], axis=1)
        np.testing.assert_allclose(shares, law, atol=0.025)
        np.testing.assert_allclose(frame.filter(like="P("), law)
        assert frame.likeliest.tolist() == list(map(str, law.argmax(axis=1)))
        if family == "ordinal":
            assert frame.q50.tolist() == list(map(str, (law.cumsum(axis=1) >= 0.5).argmax(axis=1)))
        return
    for level in (0.1, 0.5, 0.9):
        np.testing.assert_allclose((outcomes <= law.ppf(level)).mean(axis=0), law.cdf(law.ppf(level)), atol=0.025)
    np.testing.assert_array_equal(frame.q05, np.sort(outcomes, axis=0)[299])


def test_intervals_match_the_conjugate_answer():
    table = table_of().assign(error=0.7)
    posterior = mc.fit("se(y, error) ~ x", table, priors={"*": "flat"}, draws=20_000, seed=0)
    design, new = np.c_[np.ones(60), table.x], pd.DataFrame({"x": [-3.0, 4.0], "error": [0.1, 2.0]}, index=["a", "b"])
    rows = np.c_[np.ones(2), new.x]
    mean = rows @ np.linalg.lstsq(design, table.y)[0]
    variance = 0.49 * np.diag(rows @ np.linalg.inv(design.T @ design) @ rows.T)
    for kind, deviation in (("mean", np.sqrt(variance)), ("outcome", np.sqrt(variance + new.error**2))):
        frame = posterior.predict(new, kind=kind, interval=0.95)
        assert (list(frame), list(frame.index)) == (["mean", "sd", "q2.5", "q50", "q97.5"], ["a", "b"])
        np.testing.assert_allclose((frame["q97.5"] - mean) / deviation, 1.96, atol=0.06)


@pytest.fixture(scope="module")
def rich():
    """It has been through JSON, and comes with its fitted rows' predictors, computed in one piece."""
    posterior, table = made(RICH), table_of()
    fields, arrays = posterior._description.to_data()
    description = Description.from_data(json.loads(json.dumps(fields, allow_nan=False)), arrays)
    design = Design(FormulaText(f"y ~ {RICH}").expand([]), Table(table))
    expected = design.matrix @ posterior.draws.values_by_position[:-1] + design.offset[:, None]
    return mc.Posterior(posterior.draws, description, posterior._run), table, expected


@settings(max_examples=15)
@given(st.lists(st.integers(0, 59), min_size=1, max_size=6))
def test_a_rows_prediction_does_not_depend_on_the_rows_beside_it(rich, rows):
    posterior, table, expected = rich
    found = posterior.posterior_predictive(table.iloc[rows].drop(columns="y"), kind="linear")[0]
    np.testing.assert_allclose(found.T, expected[rows], atol=1e-12)


def test_the_kept_rows_survive_json(rich):
    posterior, table, expected = rich
    np.testing.assert_allclose(posterior.posterior_predictive(kind="mean")[0].T, expected, atol=1e-12)
    assert posterior.observed.tolist() == table.y.tolist()
    np.testing.assert_allclose(posterior.posterior_predictive(kind="mean", draws=4)[0].T, expected[:, ::2], atol=1e-12)


def test_a_spline_goes_on_beyond_its_knots():
    posterior = made("0 + bs(x, df=2, degree=1, intercept=True)", table={"y": [1, 3, 2], "x": [0.0, 1, 2]})
    low, high, far = posterior.predict({"x": [0, 2, 6]})["mean"]
    assert far == pytest.approx(high + 2 * (high - low))


def test_a_dot_a_single_row_and_no_predictor_at_all():
    posterior = made(". - z", table=table_of()[["y", "x", "z", "f"]])
    expected = posterior.draws["Intercept"] + 2 * posterior.draws["x"] + posterior.draws["f[b]"]
    assert posterior.predict({"x": 2, "f": "b"})["mean"].tolist() == pytest.approx([expected.mean()])
    posterior = made("1")
    assert posterior.predict(NEW)["mean"].tolist() == pytest.approx([posterior.draws["Intercept"].mean()] * 7)


def test_trials_are_needed_only_for_outcomes():
    table = table_of("binomial").assign(n=9, m=4)
    posterior = made("x", "binomial", left="p(y, n)", table=table, count=500, fixed={"Intercept": 40})
    assert posterior.predict(NEW).q50.tolist() == [1] * 7
    assert posterior.predict(NEW.assign(n=range(7)), kind="outcome").q50.tolist() == list(range(7))
    assert (posterior.posterior_predictive() == 9).all()
    for rows, message in ((NEW, "no column 'n'"), (NEW.assign(n=1.5), "whole number")):
        with pytest.raises(mc.InputError, match=message):
            posterior.predict(rows, kind="outcome")
    posterior = made("x", "binomial", left="cbind(y, m)", table=table, fixed={"Intercept": 40})
    assert posterior.predict({"x": 0, "y": 2, "m": 5}, kind="outcome").q50.tolist() == [7]


def test_a_new_group_gets_one_fresh_correlated_effect_on_request():
    scales = {"1|g_sigma": 2.0, "x|g_sigma": 0.5, "z|g_sigma": 1.0, "g_correlation": [0.8, -0.3, 0.1]}
    posterior = made("0 + (x + z|g)", count=20_000, fixed=scales)
    new = pd.DataFrame({"x": [0, 1, 0, 0, 0, 0], "z": [0, 0, 1, 0, 0, 0], "g": [*"aaaab", "2"]})
    with pytest.raises(mc.InputError, match=r"'g' has 'a' in row 1 .*new_groups=True"):
        posterior.predict(new)
    values = posterior.posterior_predictive(new, kind="linear", new_groups=True)[0].T
    effects = np.stack([values[0], values[1] - values[0], values[2] - values[0], values[4]])
    np.testing.assert_allclose(effects.std(axis=1), [2, 0.5, 1, 2], rtol=0.02)
    np.testing.assert_allclose(np.corrcoef(effects)[np.triu_indices(4, 1)], [0.8, -0.3, 0, 0.1, 0, 0], atol=0.025)
    np.testing.assert_array_equal(values[3], values[0])
    np.testing.assert_array_equal(values[5], posterior.draws["1|g"][0, :, 2])
    alone = posterior.posterior_predictive(new[4:5], kind="linear", new_groups=True)
    np.testing.assert_array_equal(alone.ravel(), values[4])
    assert not (posterior.posterior_predictive(new[4:5], kind="linear", new_groups=True, seed=1) == alone).any()


def test_nested_groups_and_the_population():
    posterior = made("x + (1|g/f)", "categorical")
    draws, row = posterior.draws, {"x": 0, "g": 1, "f": "b"}
    found = posterior.posterior_predictive(row, kind="linear")[0, :, 0]
    effects = [[draws[f"{name}, {level}]"][0] for level in (1, 2)] for name in ("1|g[1", "1|g:f[1:b")]
    np.testing.assert_allclose(found, draws["Intercept"][0] + np.sum(effects, axis=0).T)
    found = posterior.posterior_predictive({"x": 0}, kind="linear", population=True)[0, :, 0]
    np.testing.assert_allclose(found, draws["Intercept"][0])
    assert list(posterior.predict(row | {"g": 9}, kind="linear", new_groups=True))[::5] == ["mean[1]", "mean[2]"]


def test_a_file_may_spell_levels_otherwise(tmp_path):
    posterior = made("x + C(flag) + (1|g:f)", table=table_of().eval("flag = z > 0"))
    new = table_of().eval("flag = z > 0")[:9]
    respelled = new.assign(g=new.g.astype(float), flag=new.flag.astype(str).str.upper())
    respelled.to_csv(tmp_path / "new.csv", index=False)
    pd.testing.assert_frame_equal(posterior.predict(tmp_path / "new.csv", new_groups=True), posterior.predict(new))


def test_blocks_of_rows_change_no_mean_and_share_no_noise(monkeypatch):
    posterior, new = made("x + f + (x|g)"), predictors(40, groups=9)
    whole = posterior.predict(new, new_groups=True)
    monkeypatch.setattr(prediction, "_CELLS", 16 * 11)
    monkeypatch.setattr(prediction, "_VALUES", 8 * 3)
    pd.testing.assert_frame_equal(posterior.predict(new, new_groups=True), whole)
    assert len(np.unique(posterior.posterior_predictive(new.iloc[[0] * 40]))) == 8 * 40
    with pytest.raises(mc.InputError, match=r"'c' in row 38 \(index 37\)"):
        posterior.predict(new.assign(f=["a"] * 37 + ["c"] * 3), new_groups=True)


def test_many_rows_need_little_memory_and_few_are_kept():
    table = table_of(rows=12_000)
    posterior = made("x + f", table=table, count=2000)
    tracemalloc.start()
    frame = posterior.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(frame) == 12_000
    assert peak < 12_000 * 2000 * 8 / 5
    assert len(observed := posterior.observed) == 10_000
    assert observed.tolist() == table.y[observed.index].tolist()


def test_effects_average_every_fitted_row_and_a_loaded_sample_asks_for_them(tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.exponential(size=(12_000, 3)), columns=["y", "x", "w"])
    posterior = mc.fit("weighted(y, w) ~ I(x**2)", table, draws=20, seed=0)
    (found,) = (effects := posterior.marginal_effects()).draws.values()
    expected = 2 * np.average(table.x, weights=table.w) * posterior.draws["I(x ** 2)"]
    np.testing.assert_allclose(found.ravel(), expected.ravel(), rtol=1e-7)
    assert "the 12,000 fitted rows" in effects.meaning
    posterior.save(tmp_path / "fit.nc")
    loaded = mc.load(tmp_path / "fit.nc")
    with pytest.raises(mc.InputError, match="keeps only 10,000 of its 12,000 rows"):
        loaded.contrast({"x": 1}, {})
    assert "the 12,000 given rows" in loaded.marginal_effects("x", data=table).meaning


def test_editing_the_table_later_changes_nothing():
    columns = {"y": np.arange(5.0) ** 2, "x": np.arange(5.0)}
    posterior = made("x", table=pd.DataFrame(columns, copy=False))
    before = posterior.posterior_predictive()
    columns["x"][:] = 0
    np.testing.assert_array_equal(posterior.posterior_predictive(), before)


def test_a_variable_that_was_not_kept_is_named():
    posterior = made("x + (1|g)")
    variables, rows = kept(posterior.draws.variables, ["x", "Intercept"])
    draws = Draws(posterior.draws.values_by_position[rows], variables)
    part = mc.Posterior(draws, posterior._description, posterior._run)
    pd.testing.assert_frame_equal(part.predict(NEW, population=True), posterior.predict(NEW, population=True))
    with pytest.raises(mc.InputError, match=r"'1\|g', which the run did not keep"):
        part.predict(NEW)
    with pytest.raises(mc.InputError, match="'sigma', which the run did not keep"):
        part.predict(NEW, population=True, kind="outcome")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (NEW.assign(f="B"), {"new_groups": True}, "'f' has 'B' in row 1 .* Did you mean 'b'"),
        (NEW.drop(columns="x"), {}, "no column 'x'"),
        (NEW.assign(x=[1, None, 1, 1, 1, 1, 1]), {}, "row 2 .* a missing value"),
        (NEW.assign(x="many"), {}, "needs numbers"),
        (NEW.assign(o=-1.0), {}, "'log.o.' has nan"),
        (NEW.assign(x=[0, 0, 1e6, 0, 0, 0, 0]), {}, "In row 3 .* overflows"),
        (NEW[:0], {}, "no rows"),
        (None, {}, "needs a table"),
        (NEW, {"kind": "outcomes"}, "Did you mean 'outcome'"),
        (NEW, {"interval": 95}, "between 0 and 1"),
    ],
)
def test_bad_rows_and_options_are_refused(rows, options, message):
    with pytest.raises(mc.InputError, match=message):
        made("x + f + offset(log(o))", "poisson", fixed={"x": 1}).predict(rows, **options)


def test_an_own_model_is_refused_but_has_contrasts():
    formula = made("x + z")
    own = mc.Posterior(formula.draws, None, formula._run)
    for ask in (lambda: own.predict(NEW), own.posterior_predictive, own.prior_predictive, own.marginal_effects):
        with pytest.raises(mc.InputError, match="your own model"):
            ask()
    np.testing.assert_array_equal(own.contrast("x - z").draws["contrast"], own.draws["x"] - own.draws["z"])


def assert_law(values, law):
    assert stats.kstest(np.ravel(values), law.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("normal(1, 2)", stats.norm(1, 2)),
        ("laplace(1, 2)", stats.laplace(1, 2)),
        ("student-t(3, 1, 2)", stats.t(3, 1, 2)),
        ("cauchy(1, 2)", stats.cauchy(1, 2)),
    ],
)
def test_prior_draws_have_the_users_law(text, law):
    assert_law(made("0 + x", priors={"x": text}).prior_predictive({"x": 1}, kind="mean", draws=5000), law)


def test_the_default_intercept_is_drawn_at_the_predictors_means():
    table = table_of().eval("x = x + 100")
    posterior = made("x", table=table, priors={"sigma": "half-normal(3)"})
    mean, deviation = map(float, posterior.priors["Intercept"][7:].split(")")[0].split(","))
    row = {"x": table.x.mean()}
    means = posterior.prior_predictive(row, kind="mean", draws=20_000)
    assert_law(means, stats.norm(mean, deviation))
    assert (posterior.prior_predictive(row, draws=20_000) - means).std() == pytest.approx(3, rel=0.04)


def test_prior_correlations_are_lkj_and_nu_keeps_its_floor():
    posterior = made("x + (x + z + o|g)", "student-t", priors={"g_correlation": "lkj(1.5)"})
    model = prediction.Model(posterior._description)
    blocks = model.design(model.fitted).blocks
    values = prediction.prior_draws(model.description, blocks, 5000, np.random.default_rng(0))
    for pair in values["g_correlation"]:
        assert_law(pair, stats.beta(2.5, 2.5, -1, 2))
    law = stats.gamma(2, 0, 10)
    assert_law(law.sf(values["nu"]) / law.sf(1), stats.uniform())
    assert values["nu"].min() > 1


def test_prior_thresholds_increase():
    table = {"y": [0, 1, 2, 1], "x": [0.0, 1, 2, 3]}
    priors = {"threshold[0]": "normal(0, 1)", "threshold[1]": "normal(1, 1)"}
    chances = made("1", "ordinal", "probit", table=table, priors=priors, fixed={"threshold": [0, 1]}).prior_predictive(
        {"x": 0}, kind="mean", draws=4000
    )[0, :, 0]
    gaps = stats.norm.isf(chances[:, 2]) - stats.norm.ppf(chances[:, 0])
    assert_law(gaps, stats.truncnorm(-(0.5**0.5), np.inf, 1, 2**0.5))
    priors["threshold[1]"] = "normal(-30, 1)"
    with pytest.raises(mc.InputError, match="in order too seldom"):
        made("1", "ordinal", table=table, priors=priors, fixed={"threshold": [0, 1]}).prior_predictive()


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_default_priors_give_outcomes_in_the_support(family, link):
    posterior = made("x + f + (x|g)", family, link)
    outcomes = posterior.prior_predictive(draws=200)
    assert outcomes.shape == (1, 200, 60)
    if family in ("categorical", "ordinal"):
        assert set(outcomes.flat) == set(posterior.observed)
    else:
        low, high = outcome_law(family, link, 0.0, TRUTH).support()
        assert low <= outcomes.min() < outcomes.max() <= high


def test_a_flat_prior_and_too_many_draws_are_refused():
    posterior = made("x", priors={"x": "flat"})
    with pytest.raises(mc.InputError, match="'x' has a flat prior"):
        posterior.prior_predictive()
    with pytest.raises(mc.InputError, match="has 8 draws"):
        posterior.posterior_predictive(draws=9)
    with pytest.raises(mc.InputError, match="pass the limit"):
        made("x").prior_predictive(draws=10**7)
