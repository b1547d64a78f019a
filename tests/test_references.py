"""Reference posteriors from posteriordb, where a copy is at hand."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from by_chains import by_chains
from chains.functions import FUNCTIONS

import montecert as mc
from montecert.chains import diagnose

FOLDER = Path(os.environ.get("MONTECERT_POSTERIORS", Path(__file__).parents[2] / "shared" / "posteriors"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="MONTECERT_POSTERIORS names no folder of references")


def read(name):
    return pd.read_csv(FOLDER / "data" / f"{name}.csv")


def check(name, draws):
    reference = pd.read_csv(FOLDER / "reference" / f"{name}.csv", index_col="parameter")
    assert set(draws) == set(reference.index)
    for parameter, row in reference.iterrows():
        values = pd.Series(draws[parameter].ravel())
        # The references are themselves means of about 10,000 draws.
        assert abs(values.mean() - row["mean"]) < 0.045 * row["sd"], parameter
        assert values.std() == pytest.approx(row["sd"], rel=0.05), parameter
        for level, column in ((0.05, "q05"), (0.5, "q50"), (0.95, "q95")):
            assert abs((values < row[column]).mean() - level) < 0.045 * (level * (1 - level)) ** 0.5, parameter


def test_kidiq():
    priors = {"*": "flat", "sigma": "half-cauchy(2.5)"}
    draws = mc.fit("kid_score ~ mom_hs * mom_iq", read("kidiq"), priors=priors, draws=50_000, seed=1).draws
    names = ["Intercept", "mom_hs", "mom_iq", "mom_hs:mom_iq"]
    check("kidiq", {f"beta[{at}]": draws[name] for at, name in enumerate(names, 1)} | {"sigma": draws["sigma"]})


def test_diamonds():
    table = read("diamonds")
    table = (table - table.mean()).assign(y=table.y)
    priors = {"*": "normal(0, 1)", "Intercept": "student-t(3, 8, 10)", "sigma": "half-student-t(3, 10)"}
    draws = mc.fit("y ~ .", table, priors=priors, draws=50_000, seed=2).draws
    check("diamonds", {f"b[{name[1:]}]" if name[0] == "x" else name: values for name, values in draws.items()})


def test_eight_schools():
    priors = {"Intercept": "normal(0, 5)", "1|school_sigma": "half-cauchy(5)"}
    table = read("eight_schools").assign(school=range(1, 9))
    draws = mc.fit("se(y, sigma) ~ 1 + (1|school)", table, priors=priors, draws=50_000, seed=3).draws
    thetas = {f"theta[{at}]": draws["Intercept"] + draws[f"1|school[{at}]"] for at in range(1, 9)}
    check("eight_schools", thetas | {"mu": draws["Intercept"], "tau": draws["1|school_sigma"]})


def test_kilpisjarvi():
    priors = {
        "Intercept": "normal(9.31290322580645, 100)",
        "x": f"normal(0, {1 / 30})",
        "sigma": "half-normal(1000)",
    }
    draws = mc.fit("y ~ x", read("kilpisjarvi"), priors=priors, draws=50_000, seed=4).draws
    check("kilpisjarvi", {"alpha": draws["Intercept"], "beta": draws["x"], "sigma": draws["sigma"]})


@pytest.mark.parametrize(
    ("name", "draws"),
    [
        *((name, 30_000) for name in ("kidiq", "diamonds", "kilpisjarvi", "ar5", "mixture", "hmm", "gp_poisson")),
        *((name, 49_000) for name in ("eight_schools", "garch", "lynx_hare")),
        ("eight_schools_centred", 120_000),
    ],
)
def test_chains_match_the_reference_at_ten_thousand_effective_draws(name, draws):
    function = FUNCTIONS[name](FOLDER / "data")
    posterior = by_chains(function.log_density, init=function.init, draws=draws, seed=1)
    assert posterior.reliable, posterior.notes
    assert not posterior.modes
    scalars = {}
    for key, values in function.constrain(dict(posterior.draws)).items():
        parts = (
            {key: values}
            if values.ndim == 2
            else {f"{key}[{at}]": one for at, one in enumerate(values.transpose(2, 0, 1), 1)}
        )
        scalars |= parts
    reference = pd.read_csv(FOLDER / "reference" / f"{name.removesuffix('_centred')}.csv", index_col="parameter")
    values = np.array([scalars[parameter] for parameter in reference.index])
    assert diagnose(values).ess.min() >= 10_000
    assert np.abs((values.mean(axis=(1, 2)) - reference["mean"]) / reference["sd"]).max() < 0.05
    assert np.abs(values.std(axis=(1, 2)) / reference["sd"] - 1).max() < 0.05
