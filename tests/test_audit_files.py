"""Reading other tools' draws."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import example, given, settings
from hypothesis import strategies as st

import montecert as mc
from montecert.auditing._sources import submitted
from montecert.variables import Axis, Variable, numbered

VARIABLES = [Variable("mu", "parameter", 0), Variable("w", "parameter", 1, numbered((2, 3)))]
VALUES = np.random.default_rng(0).normal(size=(7, 2, 6)).round(4)
ARRAYS = {"mu": VALUES[0], "w": np.moveaxis(VALUES[1:], 0, -1).reshape(2, 6, 2, 3)}
# Stan counts from 1, and its first index moves fastest.
HEADER = "lp__,divergent__,mu,w.1.1,w.2.1,w.1.2,w.2.2,w.1.3,w.2.3,extra.1"
ADAPTED = "# Adaptation terminated\n# Step size = 0.8\n# Diagonal elements of inverse mass matrix:\n# 1, 1\n"


def stan_text(chain, settings="# method = sample (Default)\n", skipped=0, middle=ADAPTED):
    rows = [",".join(map(str, [-1, int(at == 2), *VALUES[[0, 1, 4, 2, 5, 3, 6], chain, at], "nan"])) for at in range(6)]
    warm_up = ("9,1" + ",9" * 8 + "\n") * skipped
    return f"{settings}{HEADER}\n{warm_up}{middle}" + "\n".join(rows) + "\n# \n#  Elapsed Time: 0.01 seconds\n"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": "#     num_warmup = 3\n#     save_warmup = true\n", "skipped": 3},
        {"settings": "# num_warmup = 5\n# save_warmup = 1\n# thin = 2\n", "skipped": 3, "middle": ""},
        {"settings": "# warmup=2\n# save_warmup=1\n", "skipped": 2, "middle": ""},
        {"settings": "# num_warmup = 1000 (Default)\n# save_warmup = false (Default)\n", "middle": ""},
        {"settings": "# num_warmup = 2\n# save_warmup = true\n# algorithm = fixed_param\n", "middle": ""},
        {"settings": "# method = pathfinder\n#   pathfinder\n#     num_draws = 6\n", "middle": ""},
        {"settings": "# method = variational\n", "skipped": 1, "middle": ""},
    ],
)
def test_cmdstan_files(tmp_path, options):
    paths = [tmp_path / "output_1.csv", tmp_path / "output_2.csv"]
    paths[0].write_text(stan_text(0, **options))
    paths[1].write_text(stan_text(1, **options), encoding="utf-8-sig", newline="\r\n")
    found = submitted(paths, VARIABLES)
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.divergences == 2


@pytest.mark.parametrize(
    ("old", "new"), [(",", ";"), (",", ", "), (",", "\t"), ("nan", "text"), ("\n", ",,\n"), ("\n-1,", "\n#N/A,")]
)
def test_files_that_a_spreadsheet_saved(tmp_path, old, new):
    (tmp_path / "a.csv").write_text(stan_text(0).replace(old, new))
    np.testing.assert_array_equal(submitted(tmp_path / "a.csv", VARIABLES).values, VALUES[:, :1])


def test_chains_of_different_lengths_are_cut(tmp_path):
    (tmp_path / "a.csv").write_text(stan_text(0))
    (tmp_path / "b.csv").write_text("\n".join(stan_text(1).splitlines()[:-3]))
    found = submitted([tmp_path / "a.csv", tmp_path / "b.csv"], VARIABLES)
    np.testing.assert_array_equal(found.values, VALUES[..., :5])
    assert "first 5 draws" in found.notes[0]
    (tmp_path / "b.csv").write_text("\n".join(stan_text(1).splitlines()[:-4]))
    with pytest.raises(mc.InputError, match="from 4 to 6 draws"):
        submitted([tmp_path / "a.csv", tmp_path / "b.csv"], VARIABLES)


SETTINGS = "# method = sample\n# num_warmup = 2\n# save_warmup = 1\n# thin = 1\n"
FILES = [stan_text(0), stan_text(0, SETTINGS, 2, ""), stan_text(0).replace("lp__", "chain")]
PIECES = [*',;\t\n\r"#=.[] 0\x00\ufeff\u0663\u00b2', "", "nan", "-inf", "1e999", "9" * 400, "9" * 5000]
PIECES += ["chain", "mu", "w"]
PIECES += ["w[]", "w[1]", "w.0.0", "w[1,1,1]", "divergent__.1", "diverging", "variational", "# Adaptation terminated"]
EDITS = st.tuples(st.integers(0, 10**4), st.sampled_from(PIECES) | st.text(max_size=3))


@settings(max_examples=300)
@given(st.sampled_from(FILES), st.lists(EDITS, max_size=4), st.binary(max_size=2))
@example(FILES[1].replace("warmup = 2", "warmup = " + "9" * 400), [], b"")
def test_any_file_gives_draws_or_an_input_error(tmp_path_factory, text, edits, ending):
    tokens = re.split(r"([,\n]| = )", text)
    for place, piece in edits:
        tokens[place % len(tokens)] = piece
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_bytes("".join(tokens).encode() + ending)
    with suppress(mc.InputError):
        scalars, chains, draws = submitted(path, VARIABLES).values.shape
        assert scalars == 7
        assert 4 <= chains * draws <= 9


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", stan_text(0) + "1,2", "Line 15 has 2 fields"),
        ("a.csv", stan_text(0).replace("-1,1,", "-1,n/a,"), "Line 9 holds .*n/a"),
        ("a.csv", stan_text(0).replace("w.2.3", "v"), "do not fill an array"),
        ("a.csv", stan_text(0).replace("mu", "mus"), "no draws of 'mu'.*'mus'"),
        ("a.csv", stan_text(0).replace("lp__", "mu"), "Two of its columns"),
        ("a.csv", stan_text(0, "# save_warmup = 1\n", middle=""), "how many rows"),
        ("a.csv", stan_text(0, "# method = optimize\n", middle=""), "makes no draws"),
        ("a.csv", HEADER, "no draws"),
        ("a.nc", "text", "Cannot read"),
        ("a.npz", "text", "Cannot read"),
        ("a.csv", None, "No such file"),
    ],
)
def test_bad_files(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(mc.InputError, match=message):
        submitted(tmp_path / name, VARIABLES)


def test_every_form_gives_the_same_values(tmp_path):
    posterior = xarray.Dataset(
        {"mu": (("draw", "chain"), ARRAYS["mu"].T), "w": (("chain", "draw", *"ab"), ARRAYS["w"])}
    )
    statistics = xarray.Dataset({"diverging": (("chain", "draw"), np.eye(2, 6, dtype=bool))})
    tree = xarray.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    np.savez(tmp_path / "fit.npz", **ARRAYS)
    names = ["mu", *(f"w[{row},{column}]" for row in (1, 2) for column in (1, 2, 3))]
    frame = pd.DataFrame(dict(zip(names, VALUES.reshape(7, -1), strict=True)) | {".chain": np.repeat([1, 2], 6)})
    frame.to_csv(tmp_path / "fit.csv")
    lists = {name: array.tolist() for name, array in ARRAYS.items()}
    for form in (ARRAYS, lists, posterior, tree, frame, *tmp_path.iterdir()):
        np.testing.assert_array_equal(submitted(form, VARIABLES).values, VALUES)
    assert submitted(str(tmp_path / "fit.nc"), VARIABLES).divergences == 2
    np.testing.assert_array_equal(submitted(ARRAYS["w"][1], VARIABLES[1:]).values, VALUES[1:, 1:])


def test_labels_decide_the_order():
    party = [Variable("party", "coefficient", 0, (Axis(("left", "right")),))]
    array = xarray.DataArray(VALUES[[1, 0]], {"level": ["right", "left"]}, ("level", "chain", "draw"))
    for form in (array, {"party[right]": VALUES[1], "party[left]": VALUES[0]}):
        np.testing.assert_array_equal(submitted(form, party).values, VALUES[:2])
    with pytest.raises(mc.InputError, match="have the labels"):
        submitted(array.assign_coords(level=["centre", "left"]), party)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (ARRAYS | {"w": ARRAYS["w"].reshape(2, 6, 3, 2)}, r"needs \(chains, draws, 2, 3\)"),
        (ARRAYS | {"mu": ARRAYS["mu"].T}, "differ in their numbers"),
        (ARRAYS | {"mu": ARRAYS["mu"] * 1j}, "real numbers"),
        ({name: array[:, :3] for name, array in ARRAYS.items()}, "at least 4"),
        (VALUES, "Name the draws"),
        (None, "not NoneType"),
        (pd.DataFrame({"chain": [], "mu": []}), "no draws"),
        (pd.DataFrame({"chain": [1, None, "a"], "mu": 0.0}), "lacks its chain"),
        (pd.DataFrame(np.zeros((6, 2)), columns=["mu", "mu"]), "Two of its columns"),
    ],
)
def test_bad_arrays(draws, message):
    with pytest.raises(mc.InputError, match=message):
        submitted(draws, VARIABLES)
