"""Tables, the two commands, and saved models."""

import json
from dataclasses import asdict
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest

import montecert as mc
from montecert.cli import main
from montecert.formulas import Encoder, LabelledTable

FORM = {"separator": None, "decimal": None, "encoding": None}
FORMULA = "y ~ scale(center(x)^2) + bs(x, df=5) + poly(z, 3) + f*z + C(k) + I(f == 'b')"
STORED = Path(__file__).with_name("risk_model_v1.nc")


def table(seed=0, rows=120):
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=(2, rows))
    f = generator.choice(["a", "b", "c"], rows)
    y = np.where(f == "c", "=high", np.where(x > 0, "middle", "low, é"))
    return pd.DataFrame({"x": x, "z": z, "f": f, "k": generator.integers(3, size=rows), "y": y})


def encode(frame, formula=FORMULA):
    return LabelledTable(formula, frame, drop_missing=False, **FORM).encode(np.arange(60))


def run(capsys, *arguments):
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def test_features_learn_from_the_shown_rows_alone():
    changed = table()
    changed.loc[60:, ["x", "z"]] *= 10
    changed.loc[100:, ["f", "k"]] = ["A new one", -1]
    (first, features, _), (second, others, _) = encode(table()), encode(changed)
    assert first == second
    np.testing.assert_array_equal(features[:60], others[:60])
    np.testing.assert_allclose(features[:60, 6:9].T @ features[:60, 6:9], np.eye(3), atol=1e-12)


def test_one_new_row_gets_the_features_that_it_had_in_the_table():
    encoder, features, _ = encode(frame := table())
    stored = Encoder(**json.loads(json.dumps(asdict(encoder))))
    for row in (0, 1, 2, 119):
        found, notes = stored.read(frame.drop(columns="y")[row : row + 1], **FORM)
        np.testing.assert_allclose(found, features[[row]], atol=1e-14)
        assert not notes


def test_a_level_that_is_new_or_was_seen_once_adds_nothing():
    encoder, features, widths = encode(table().assign(name=[f"case {row}" for row in range(120)]), "y ~ f + name")
    assert widths == [3, 0]
    assert (features.sum(axis=1) == 1).all()
    found, notes = encoder.read({"f": ["a", "7"], "name": ["p", "q"]}, **FORM)
    assert found.sum(axis=1).tolist() == [1, 0]
    assert "such as '7'" in notes[0]


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("k", [2, 0]), ("f", ["a", "c"]), ("flag", [True, False]), ("I(x > 0)", [1, 0]), ("f['c']", [0, 1])],
)
def test_labels_keep_their_type(outcome, expected):
    frame = {"k": [2.0, 0.0], "f": ["a", " c"], "flag": [True, False], "x": [0.5, -0.5], "z": [0, 1]}
    assert repr(LabelledTable(f"{outcome} ~ z", frame, drop_missing=False, **FORM).labels.tolist()) == repr(expected)


def test_the_commands_certify_save_and_predict(tmp_path, capsys):
    table().to_csv(data := tmp_path / "data.csv", index=False)
    arguments = "risk", data, "y ~ .", "--seed", 0, "--out", tmp_path / "run"
    status, out, _ = run(capsys, *arguments, "--json")
    result = json.loads(out)
    headline, held, drawn = map(mc.Certificate.from_dict, result["certificates"])
    assert (status, result["grade"], result["rows"], result["seed"]) == (0, "assumed", 120, 0)
    assert (headline.quantity, held.quantity, drawn.quantity) == ("risk", "risk[hold-out]", "risk[pac-bayes]")
    assert headline.upper == min(held.upper, drawn.upper) < 0.2
    assert result["classes"] == ["=high", "low, é", "middle"]

    fresh = table(1, 500)
    fresh.loc[0, "f"] = "unseen"
    fresh.iloc[:, [3, 2, 1, 0]].to_csv(new := tmp_path / "new.csv", index=False, sep=";", decimal=",")
    status, out, errors = run(capsys, "predict", tmp_path / "run", new, "--json")
    assert np.mean(json.loads(out)["predictions"] != fresh.y) < headline.upper
    assert json.loads(out)["certificates"] == [headline.to_dict()]
    assert "such as 'unseen'" in errors
    assert set(run(capsys, "predict", tmp_path / "run", new)[1].splitlines()) == {"y", "'=high", '"low, é"', "middle"}

    status, _, errors = run(capsys, *arguments)
    assert (status, "--overwrite" in errors) == (2, True)
    status, out, _ = run(capsys, *arguments, "--overwrite")
    assert out.startswith(headline.headline)
    assert all(word in out for word in ("hold-out", "pac-bayes", "i.i.d."))


def test_a_data_free_prior_opens_ten_rows_for_each_class():
    certified = mc.risk.fit("y ~ .", table(), model="linear", prior="data-free", steps=100, seed=0)
    assert [trial.examples for trial in certified.trials.values()] == [60, 90]


def test_a_row_number_does_not_give_a_sorted_label_away(tmp_path):
    frame = table().assign(y=["a"] * 60 + ["b"] * 60)
    frame.insert(0, "Id", range(1, 121))
    certified = mc.risk.fit("y ~ .", frame, model="linear", confidence=0.999, seed=0)
    assert certified.risk.upper > 0.5
    assert "Left out 'Id'" in certified.notes[0]
    certified.save(tmp_path / "model.nc")
    np.testing.assert_array_equal(mc.risk.load(tmp_path).predict(table()), certified.predict(frame))


def test_digits_stored_as_text_are_numbers_where_the_formula_needs_them():
    frame = table().assign(age=np.arange(120) % 50 + 20)
    encoder, features, _ = encode(as_text := frame.astype({"age": str}), "y ~ log(age) + x")
    np.testing.assert_allclose(features[:, 0], np.log(frame.age))
    np.testing.assert_array_equal(encoder.read(as_text, **FORM)[0], features)


def test_the_adversary_moves_only_plain_numeric_columns():
    frame = LabelledTable("y ~ x + f + C(k):f", table(), drop_missing=False, **FORM)
    assert frame.movable(frame.encode(np.arange(60))[0]) == [True, False, False]


@pytest.mark.parametrize(
    ("frame", "formula", "options", "message"),
    [
        (table().assign(y="same"), "y ~ .", [], "only one class"),
        (table()[:8], "y ~ .", [], "too few rows"),
        (table().assign(x=[np.nan, *range(119)]), "y ~ .", [], "row 1 (line 2)"),
        (table(), "x ~ z", [], "too many classes"),
        (table(), "y ~ x + (1|f)", [], "no group term"),
        (table(), "y ~ 1", [], "needs predictors"),
        (table(), "y ~ nope", [], "no column 'nope'"),
        (table(), "y ~ exp(x)", ["--epsilon", "0.1"], "transforms one"),
        (table(), "y ~ .", ["--held-out", "1.0"], "needs open rows"),
        (table(), "y ~ .", ["--held-out", "5"], "would seal 5 rows"),
        (table(), "y ~ .", ["--model", "linear", "--hidden", "3"], "describe an mlp"),
    ],
)
def test_bad_tables_are_refused(frame, formula, options, message, tmp_path, capsys):
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    status, out, errors = run(capsys, "risk", data, formula, *options)
    assert (status, out) == (2, "")
    assert message in errors


def test_a_file_of_version_1_still_loads():
    certified = mc.risk.load(STORED)
    rows = {"x": [-1.0, 1.0, 0.0], "z": [0, 0, 0], "f": ["a", "b", "c"], "k": [0, 1, 2]}
    assert certified.predict(rows).tolist() == ["low, é", "middle", "=high"]
    assert certified.risk.upper == pytest.approx(0.032058248)
    with pytest.raises(mc.InputError, match="the model needs numbers"):
        certified.predict(rows | {"x": ["p", "q", "r"]})
    with pytest.raises(mc.InputError, match="leave the row out"):
        certified.predict(rows | {"x": [0, None, 0]})


def test_saving_replaces_a_file_only_when_asked(tmp_path):
    certified, path = mc.risk.load(STORED), tmp_path / "model.nc"
    path.write_text("mine")
    with pytest.raises(mc.InputError, match="overwrite=True"):
        certified.save(path)
    assert path.read_text() == "mine"
    certified.save(path, overwrite=True)
    assert mc.risk.load(path).to_dict() == certified.to_dict()
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(mc.InputError, match="Cannot write"):
        certified.save(path / "inside")


def test_changed_newer_and_foreign_files_are_refused(tmp_path):
    path = STORED.copy(tmp_path / "model.nc")
    with h5netcdf.File(path, "a") as file:
        file["weights"][0] += 1
    with pytest.raises(mc.InputError, match="has changed"):
        mc.risk.load(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["version"] = 2
    with pytest.raises(mc.InputError, match="format version 2"):
        mc.risk.load(path)
    for content in (b"", b"x,y\n1,2\n", STORED.read_bytes()[:3000]):
        path.write_bytes(content)
        with pytest.raises(mc.InputError, match="not a model"):
            mc.risk.load(path)
