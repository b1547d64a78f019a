"""`Posterior.save` and `montecert.load`. The files in `saved/` must open in every release: never remake them."""

import dataclasses
import errno
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import arviz
import h5netcdf
import numpy as np
import pandas as pd
import pytest
from autoregression import autoregression
from chain_posterior import chain_posterior
from hypothesis import given, settings
from hypothesis import strategies as st

import montecert as mc
from montecert.results import Draws, ExactRun, Mode, Pointwise, ScoreRun
from montecert.variables import Axis, Variable, numbered

SAVED = Path(__file__).with_name("saved")
NEW_ROW = {"x": [0.3], "z": [1.0], "f": ["b"], "g": ["r"]}


def assert_same(first, second):
    """Every field, whatever fields there are, so that one which is not stored is noticed."""
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, Mapping):
        assert list(first) == list(second)
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif isinstance(first, np.ndarray | float):
        np.testing.assert_array_equal(first, second, strict=True)
    elif first is not None:
        assert first == second


def round_trip(posterior, folder):
    posterior.save(folder / "result.nc", overwrite=True)
    loaded = mc.load(folder / "result.nc")
    for name in ("_run", "_description", "_pointwise", "certificates", "versions", "data_digest"):
        assert_same(getattr(posterior, name), getattr(loaded, name))
    assert posterior.draws.names == loaded.draws.names
    assert posterior.draws.values_by_position.tobytes() == loaded.draws.values_by_position.tobytes()
    # Certificates that are worked out again agree with the stored ones.
    del loaded.certificates
    assert (loaded.to_dict(), repr(loaded)) == (posterior.to_dict(), repr(posterior))
    return loaded


@pytest.mark.parametrize("options", [{"log_likelihood": True}, {"precision": 0.3}, {"keep": ["age"]}])
def test_an_exact_fit_gives_the_same_answers(election, tmp_path, options):
    table = election[:150]
    posterior = mc.fit("vote ~ age + party", table, family="bernoulli", draws=200, seed=2**70, **options)
    loaded = round_trip(posterior, tmp_path)
    assert loaded.probability("age < 0") == posterior.probability("age < 0")
    assert loaded.log_evidence() == posterior.log_evidence()
    assert loaded.summary().equals(posterior.summary())
    if "keep" not in options:
        assert loaded.predict(table[:5]).equals(posterior.predict(table[:5]))
        assert loaded.marginal_effects().to_dict() == posterior.marginal_effects().to_dict()


def test_an_own_model_carries_a_digest_of_its_data(tmp_path):
    first, second = (
        mc.sample(lambda x, centre=centre: -((x - centre) ** 2).sum() / 2, init=np.zeros(2), draws=100, seed=0)
        for centre in (np.ones(2), np.arange(2.0))
    )
    assert round_trip(first, tmp_path).data_digest not in (None, second.data_digest)


@pytest.mark.parametrize("kind", ["exact", "mcmc"])
def test_every_field_of_a_run_is_stored(tmp_path, kind):
    old = mc.load(SAVED / f"{kind}_v1.nc")
    changes = {"stopped": "interrupted", "precision": 0.1, "flat_priors": ("x",), "notes": ("a note",)}
    if kind == "exact":
        changes |= {"sequential": True, "log_concave": frozenset("x")}
    else:
        changes["modes"] = Mode(0.6, {"sigma": 1.0}), Mode(0.4, {"sigma": np.inf})
    run = dataclasses.replace(old._run, **changes)
    assert [one.name for one in dataclasses.fields(run) if getattr(run, one.name) is one.default] == []
    assert round_trip(mc.Posterior(old.draws, old._description, run), tmp_path).interrupted


@pytest.mark.parametrize(
    "options",
    [{}, {"smoothness": 1}, {"method": "picard"}, {"method": "langevin", "total_variation": None, "wasserstein": 0.5}],
)
def test_plans_are_stored(tmp_path, options):
    plan = mc.plan_score(**{"strong_convexity": 1, "smoothness": 2, "dimension": 2} | options)
    old = mc.load(SAVED / "score_v1.nc")
    posterior = mc.Posterior(old.draws, None, ScoreRun(plan, 1, 0.9, 50, 1.0, frozenset(["x[0]"]), ()))
    assert round_trip(posterior, tmp_path).plan == plan


def test_the_fields_of_plans_are_those_of_version_1():
    """They are stored under their own names, so a change needs a way to read the old ones."""
    options = {"strong_convexity": 1, "smoothness": 2, "dimension": 2, "wasserstein": 0.5}
    picard, langevin = (mc.plan_score(method=method, **options) for method in ("picard", "langevin"))
    assert (list(vars(picard))[6:], list(vars(langevin))[6:]) == (["stages"], ["noise", "jitter"])
    assert picard.stages[0]._fields == ("pull", "condition", "length", "phases", "accuracy")


def test_awkward_names_labels_and_values(tmp_path):
    days = Axis(tuple(pd.date_range("2020-01-01", periods=2)), "day")
    mixed = Axis((("a", 1), None, 2**70, "\0\ud800"), "draw")
    variables = (
        Variable("a/b", "parameter", 0, (days, days)),
        Variable("chain", "parameter", 4, (mixed,)),
        Variable("empty", "deterministic", 8, numbered((0,))),
        *(Variable(name, "parameter", 8 + at) for at, name in enumerate([".", "", "day", "lp", "\0"])),
    )
    values = autoregression(np.random.default_rng(1), 0.3, (13, 4, 30))
    values[0, 0, :3], values[1] = (np.nan, np.inf, -0.0), 1
    observed = (Variable("y/n", "deterministic", 0, numbered((2,))),)
    pointwise = Pointwise(values[2:4].reshape(2, -1), observed, {"y/n": np.array([True, False])})
    posterior = chain_posterior(values, variables, pointwise=pointwise)
    assert round_trip(posterior, tmp_path).draws.variables[0] == variables[0]
    opened = arviz.from_netcdf(tmp_path / "result.nc")
    assert list(opened.posterior.data_vars) == list(posterior.to_arviz().posterior.data_vars)
    assert opened.observed_data["y\N{DIVISION SLASH}n"].dtype == bool


@settings(max_examples=8)
@given(st.text(), st.lists(st.text() | st.integers(), min_size=1, max_size=3, unique_by=str), st.floats())
def test_any_name_and_number_is_kept(tmp_path_factory, name, labels, number):
    variables = (Variable(name, "parameter", 0, (Axis(tuple(labels), name),)),)
    values = np.tile(np.append(np.arange(9.0), 0 if np.isnan(number) else number), (len(labels), 1))
    run = ExactRun("made", 0, 0.95, (mc.Hypothesis(name, mc.Status.DECLARED),), 10, 0.0, 0.0, 1.0)
    loaded = round_trip(mc.Posterior(Draws(values, variables), None, run), tmp_path_factory.mktemp("any"))
    assert loaded.draws.variables == variables


def test_version_1_files_open():
    mcmc, exact, score = (mc.load(SAVED / f"{kind}_v1.nc") for kind in ("mcmc", "exact", "score"))
    assert (mcmc.seed, mcmc.draws.chains, mcmc.divergences, mcmc.reliable) == (1, 4, 1, False)
    assert (mcmc.versions["montecert"], mcmc.priors["g_correlation"]) == ("0.1.0", "lkj(2)")
    assert (mcmc.certificates[1].quantity, mcmc.certificates[1].lower) == ("q50[Intercept]", -0.7907836356275788)
    found = [
        mcmc.summary().loc["z|g[s]", "mean"],
        mcmc.predict(NEW_ROW)["mean"].item(),
        mcmc.log_evidence().lower,
        exact.predict(NEW_ROW)["q95"].item(),
        exact.mean("sigma").upper,
        score.quantile("x[0]", 0.5, confidence=1 - 0.05 / 8).lower,
    ]
    expected = [-1.298789374881, 2.246938526818, -111.630522202555, 0.492305108691, 2.722540570374, -0.138130005877]
    assert found == pytest.approx(expected, rel=1e-9)
    assert (exact.grade, exact.log_likelihood["y"].shape, score.plan.steps) == ("proved", (1, 100, 20), 63)


def test_arviz_opens_a_saved_file(tmp_path):
    posterior = mc.load(SAVED / "mcmc_v1.nc")
    posterior.save(tmp_path / "result.nc")
    opened, direct = arviz.from_netcdf(tmp_path / "result.nc"), posterior.to_arviz()
    for group in ("posterior", "sample_stats"):
        assert opened[group].dataset.identical(direct[group].dataset)
    record = json.loads(opened.attrs["record"])
    assert (record["seed"], record["priors"], len(record["data_digest"])) == (1, posterior.priors, 64)


def test_a_file_is_replaced_only_when_asked_and_only_whole(tmp_path, monkeypatch):
    posterior, path = mc.load(SAVED / "score_v1.nc"), tmp_path / "result.nc"
    path.write_text("mine")
    with pytest.raises(mc.InputError, match="overwrite=True"):
        posterior.save(path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for target in (path, tmp_path / "new.nc"):
        with pytest.raises(mc.InputError, match="No space left"):
            posterior.save(target, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "mine")


def test_bad_paths_are_explained(tmp_path):
    posterior = mc.load(SAVED / "score_v1.nc")
    for path, words in [(tmp_path, "is a folder"), (tmp_path / "no" / "x.nc", "Cannot write"), (3, "not int")]:
        with pytest.raises(mc.InputError, match=words):
            posterior.save(path)
    for path, words in [(tmp_path, "holds no run"), (tmp_path / "x.nc", "No such file"), (None, "not NoneType")]:
        with pytest.raises(mc.InputError, match=words):
            mc.load(path)
    (tmp_path / "run.json").touch()
    with pytest.raises(mc.InputError, match="montecert resume"):
        mc.load(tmp_path)


def test_changed_newer_and_foreign_files_are_refused(tmp_path):
    original = SAVED / "score_v1.nc"

    def refused(words, change):
        with h5netcdf.File(path := original.copy(tmp_path / "result.nc"), "a") as file:
            change(file)
        with pytest.raises(mc.InputError, match=words):
            mc.load(path)

    refused("has changed", lambda file: file["posterior/x"].__setitem__((0, 0, 0), 9))
    refused("has changed", lambda file: file.attrs.update(record=file.attrs["record"].replace("declared", "checked")))
    refused("format version 2.*Upgrade", lambda file: file.attrs.update(version=2))
    mc.load(original).to_arviz().to_netcdf(foreign := tmp_path / "foreign.nc")
    others = foreign.read_bytes(), SAVED.with_name("risk_model_v1.nc").read_bytes()
    for content in (b"", b"x,y\n1,2\n", original.read_bytes()[:-500], *others):
        foreign.write_bytes(content)
        with pytest.raises(mc.InputError, match="not a posterior saved by montecert, or it is damaged"):
            mc.load(foreign)


def test_a_block_of_zeros_is_refused_or_harmless(tmp_path):
    content, path = (SAVED / "score_v1.nc").read_bytes(), tmp_path / "result.nc"
    whole, refusals = mc.load(SAVED / "score_v1.nc").to_dict(), 0
    for start in range(0, len(content) - 300, 300):
        path.write_bytes(content[:start] + bytes(300) + content[start + 300 :])
        try:
            assert mc.load(path).to_dict() == whole
        except mc.InputError:
            refusals += 1
    assert refusals > 15


def test_loading_and_saving_import_nothing_heavy(tmp_path):
    code = "import sys, montecert; montecert.load(sys.argv[1]).save(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, SAVED / "mcmc_v1.nc", tmp_path / "copy.nc"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "pandas", "xarray"} & set(loaded)
