"""What a `Posterior` makes of Markov chains, here chains whose law is known."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import arviz
import numpy as np
import pytest
from autoregression import autoregression
from chain_posterior import chain_posterior
from scipy import stats

import montecert as mc
from montecert.results import Mode, Pointwise
from montecert.variables import Axis, Variable, numbered

VARIABLES = (Variable("mu", "parameter", 6), Variable("L", "deterministic", 0, numbered((2, 3))))


@pytest.fixture
def values():
    values = autoregression(np.random.default_rng(1), 0.3, (7, 8, 300)) + np.arange(7)[:, None, None]
    values[1] = 1
    return values


@pytest.fixture
def posterior(values):
    return chain_posterior(values, VARIABLES)


def test_lookups(posterior, values):
    draws = posterior.draws
    assert (list(draws), draws.count, draws["L"].shape) == (["mu", "L"], 2400, (8, 300, 2, 3))
    np.testing.assert_array_equal(draws["mu"], values[6])
    for found in (draws["L"][..., 1, 0], draws["L[1, 0]"], draws["L[1,0]"]):
        np.testing.assert_array_equal(found, values[3])
    assert not draws["L"].flags.writeable
    with pytest.raises(mc.InputError, match=r"such as 'L\[0, 0\]'"):
        posterior.mean("L")


def test_events_name_parts_of_arrays(posterior, values):
    events = "L[1, 0] > mu - 3", "L[1,0]>mu-3", lambda draws: draws["L"][..., 1, 0] > draws["mu"] - 3
    ((lower, upper),) = {(one.lower, one.upper) for one in map(posterior.probability, events)}
    assert lower < (values[3] > values[6] - 3).mean() < upper < lower + 0.07


def test_the_summary(posterior, values):
    row, one = posterior.summary().loc["mu"], values[6]
    assert list(row.index) == [
        *("mean", "sd", "q05", "q50", "q95", "ess", "q05_error", "q50_error", "q95_error"),
        *("ess_bulk", "ess_tail", "r_hat", "mcse"),
    ]
    expected = [one.mean(), one.std(ddof=1), np.quantile(one, 0.05), arviz.ess(one), arviz.rhat(one)]
    assert row[["mean", "sd", "q05", "ess_bulk", "r_hat"]].tolist() == pytest.approx(np.array(expected))
    assert posterior.diagnostics.loc["mu", "rhat"] == row["r_hat"]
    assert posterior.diagnostics.query("structural").index.tolist() == ["L[0, 1]"]


def test_facts_and_json(posterior):
    assert (posterior.method, posterior.grade, posterior.reliable, posterior.rows) == ("mcmc", "estimated", True, None)
    assert posterior.timings == {"warm_up_seconds": 0.25, "sampling_seconds": 0.5}
    result = json.loads(json.dumps(posterior.to_dict(), allow_nan=False))
    assert [result[key] for key in ("chains", "draws", "divergences", "modes")] == [8, 2400, 1, []]
    assert [result["parameters"]["L[0, 1]"][key] for key in ("mean", "sd", "ess", "r_hat")] == [1, 0, None, None]
    assert tuple(map(mc.Certificate.from_dict, result["certificates"])) == posterior.certificates
    assert {one.grade for one in posterior.certificates} == {"estimated"}
    constant = [(one.lower, one.upper) for one in posterior.certificates if "L[0, 1]" in one.quantity]
    # It could be the indicator of an event that seldom fails.
    assert constant == [*[(1, 1)] * 3, (pytest.approx(0.995, abs=0.003), 1)]
    assert pickle.loads(pickle.dumps(posterior)).to_dict() == posterior.to_dict()


@pytest.mark.slow
@pytest.mark.parametrize(("correlation", "draws"), [(-0.5, 125), (0, 125), (0.8, 400), (0.95, 1000)])
def test_certificates_cover_the_truth(correlation, draws):
    generator, runs = np.random.default_rng(2), 250
    normal, covered = stats.norm(), []
    for _ in range(runs):
        result = chain_posterior(autoregression(generator, correlation, (1, 16, draws)), confidence=0.9)
        truths = [
            (result.mean("x[0]"), 0),
            (result.quantile("x[0]", 0.5), 0),
            (result.quantile("x[0]", 0.05), normal.ppf(0.05)),
            (result.probability("x[0] > 1"), normal.sf(1)),
            (result.probability("x[0] > 3"), normal.sf(3)),
        ]
        together = zip(result.certificates, [*normal.ppf([0.05, 0.5, 0.95]), 0], strict=True)
        covered.append([one.lower <= truth <= one.upper for one, truth in truths])
        covered[-1].append(all(one.lower <= truth <= one.upper for one, truth in together))
    counts = np.sum(covered, axis=0)
    assert counts.min() >= stats.binom.ppf(0.001, runs, 0.9)
    # Nor are the intervals needlessly wide.
    assert counts[0] <= stats.binom.isf(0.001, runs, 0.9)


def test_an_event_never_seen_is_bounded_by_the_effective_size():
    result = chain_posterior(autoregression(np.random.default_rng(3), 0.9, (1, 16, 2000)))
    never, always = result.probability("x[0] > 100"), result.probability("x[0] < 100")
    expected = -np.log(0.025) / result.summary()["ess"].item()
    assert (never.lower, always.upper) == (0, 1)
    assert [never.upper, 1 - always.lower] == pytest.approx([expected] * 2, rel=0.01)


@pytest.mark.parametrize(("freedom", "is_open"), [(0.7, True), (1, True), (8, False)])
def test_a_mean_is_open_where_a_few_draws_carry_the_variance(freedom, is_open):
    result = chain_posterior(np.abs(np.random.default_rng(4).standard_t(freedom, (5, 8, 500))))
    assert [np.isinf(result.mean(name).upper) for name in result.draws.names] == [is_open] * 5


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mean_without_a_variance_is_covered(sign):
    result = chain_posterior(sign * np.random.default_rng(6).pareto(1.5, (200, 8, 500)))
    means = [result.mean(name) for name in result.draws.names]
    assert sum(not one.lower <= 2 * sign <= one.upper for one in means) <= 10
    assert sum(one.upper - one.lower < 2 for one in means) > 30


def test_a_far_light_mode_is_not_taken_for_a_heavy_tail():
    generator = np.random.default_rng(7)
    values = generator.normal(size=(1, 8, 500)) + 100 * (generator.random((8, 500)) < 0.01)
    mean = chain_posterior(values).mean("x[0]")
    assert mean.upper - mean.lower == pytest.approx(4 * values.std() / np.sqrt(4000), rel=0.1)


def test_the_mean_of_an_indicator_is_a_probability():
    normal = np.random.default_rng(5).normal(size=(8, 500))
    result = chain_posterior(np.array([normal, normal > 5, normal > 3]))
    for name, level in (("x[1]", 5), ("x[2]", 3)):
        assert 0 <= result.mean(name).lower < stats.norm.sf(level) < result.mean(name).upper < 0.005


@pytest.mark.parametrize(("shift", "factor"), [(1e8, 0.5), (0, 1e-200), (0, 1e200)])
def test_extreme_scales(values, shift, factor):
    plain, moved = chain_posterior(values[:1]), chain_posterior(shift + factor * values[:1])
    for first, second in zip(plain.certificates, moved.certificates, strict=True):
        assert (second.upper - shift) / factor == pytest.approx(first.upper, abs=1e-6)
    assert moved.summary()["sd"].item() / factor == pytest.approx(values[0].std(ddof=1))
    assert float(moved.report().splitlines()[1].split()[2]) / factor == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_draws_that_are_not_finite(values, bad):
    values[6, 2, 5], values[0] = bad, bad
    result = chain_posterior(values, VARIABLES)
    for certificate in (result.mean("mu"), result.quantile("mu", 0.5), *result.certificates[:6]):
        assert (certificate.lower, certificate.upper) == (-np.inf, np.inf)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["parameters"]["mu"]["mean"] is None
    assert "Note: Some draws are NaN or infinite" in repr(result)
    event = result.probability("mu > 6")
    assert (event.upper - event.lower == 1) == np.isnan(bad)


@pytest.mark.parametrize("frozen", [np.s_[6, 0], np.s_[:]])
def test_an_unreliable_run_says_so_everywhere(values, frozen):
    values[frozen] = 9
    result = chain_posterior(values, VARIABLES)
    assert all("NOT RELIABLE" in str(one) for one in (*result.certificates, result.probability("mu > 0")))
    lines = result.report().splitlines()
    assert lines[0] == lines[-1]
    assert lines[0].startswith("NOT RELIABLE")
    assert result.to_dict()["reliable"] is False
    assert result.to_arviz()["posterior"].attrs["reliable"] == "false"


def test_the_report():
    values = np.random.default_rng(4).normal(size=(50, 8, 200))
    values[49] = values[49] > 0.5
    modes = tuple(Mode(weight, {f"x[{at}]": at * shift for at in range(50)}) for weight, shift in ((0.9, 1), (0.1, 0)))
    result = chain_posterior(values, modes=modes)
    short, full = result.report(), result.report(effects=True)
    row = result.summary().loc["x[0]"]
    assert short.splitlines()[1].split()[-2:] == [f"{row['ess']:,.0f}", f"{row['r_hat']:.3f}"]
    assert "(46 more values of x are not shown.)" in short
    assert ("x[20]" in short, "x[20]" in full, "not shown" in full) == (False, True, False)
    assert full.splitlines()[50].split()[:2] == ["x[49]", f"{values[49].mean():.2f}"]
    assert ["90%", "49"] in [line.split()[:2] for line in short.splitlines()]
    assert short.endswith("Diagnostics passed. Computation estimated; model fit not checked.")


def test_refusals(posterior, election):
    exact = mc.fit("income ~ age", election, seed=1)
    for refused in (posterior.log_evidence, lambda: exact.bayes_factor(posterior)):
        with pytest.raises(mc.InputError, match="needs the model"):
            refused()
    with pytest.raises(mc.InputError, match="exact draws"):
        _ = posterior.acceptance
    with pytest.raises(mc.InputError, match="log_likelihood=True"):
        _ = posterior.log_likelihood
    with pytest.raises(mc.InputError, match="Only MCMC"):
        _ = exact.diagnostics


def test_arviz_computes_loo():
    generator = np.random.default_rng(5)
    outcomes = generator.normal(size=(10, 3))
    means = outcomes.mean() + generator.normal(size=(1, 4, 500)) / np.sqrt(30)
    terms = stats.norm.logpdf(outcomes.reshape(-1, 1), means.reshape(1, -1))
    variables = (Variable("y", "deterministic", 0, (Axis(tuple("abcdefghij"), "site"), Axis((0, 1, 2)))),)
    result = chain_posterior(means, pointwise=Pointwise(terms, variables, {"y": outcomes}))
    np.testing.assert_array_equal(result.log_likelihood["y"][..., 1, 2], terms[5].reshape(4, 500))
    data = result.to_arviz()
    assert data["observed_data"]["y"].sel(site="b").values.tolist() == outcomes[1].tolist()
    assert (data["sample_stats"]["diverging"].sum(), data["sample_stats"]["lp"].shape) == (1, (4, 500))
    loo = arviz.loo(data)
    expected = stats.norm.logpdf(outcomes, (outcomes.sum() - outcomes) / 29, np.sqrt(1 + 1 / 29)).sum()
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(expected, abs=0.1)


def test_names_that_clash_reach_arviz():
    group, other = Axis(("a", "b"), "group"), Axis((7, 8), "group")
    layout = {
        "chain": (),
        "chain_": (),
        "a/b": (Axis((("u", 1), ("v", 2)), "c/d"),),
        "group": (group,),
        "square": (group, group),
        "rival": (other, Axis((0, 1), "draw")),
        "lp": numbered((1, 2)),
        "empty": numbered((0,)),
    }
    variables = []
    for name, axes in layout.items():
        variables.append(Variable(name, "parameter", variables[-1].span.stop if variables else 0, axes))
    result = chain_posterior(np.random.default_rng(6).normal(size=(16, 4, 200)), tuple(variables))
    found = result.to_arviz()["posterior"]
    assert {name: array.dims[2:] for name, array in found.data_vars.items()} == {
        "chain__": (),
        "chain_": (),
        "a\N{DIVISION SLASH}b": ("c\N{DIVISION SLASH}d",),
        "group": ("group_",),
        "square": ("group_", "group__"),
        "rival": ("group___", "draw_"),
        "lp": ("lp_dim_0", "lp_dim_1"),
        "empty": ("empty_dim",),
    }
    np.testing.assert_array_equal(found["chain__"], result.draws["chain"])
    np.testing.assert_array_equal(found["square"].sel(group_="b", group__="a"), result.draws["square[b, a]"])


def test_a_result_loads_nothing_heavy_until_it_is_needed():
    code = """
import sys
import numpy as np
from chain_posterior import chain_posterior

heavy = {"jax", "pandas", "xarray", "formulae", "scipy", "montecert.models", "montecert.exact"}
posterior = chain_posterior(np.random.default_rng(1).normal(size=(2, 16, 125)))
print(posterior.draws["x"].shape, posterior.reliable, posterior.grade, heavy & set(sys.modules))
posterior.report(), posterior.to_dict()
print(heavy & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout == "(16, 125, 2) True estimated set()\n{'scipy'}\n", done.stderr
