"""A file as people save it gives the same draws as the clean table, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import montecert as mc

ROWS = [
    ["y", "size", "town"],
    ["1.25", "1200", "Málaga"],
    ["0.5", "850", "None"],
    ["-2.75", "1430", "Málaga"],
]
ROWS += [["3.1", "990", "None"], ["0.125", "2100", "Málaga"]]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)


def draws_from(data, **options):
    return pd.DataFrame(
        {name: values[0] for name, values in mc.fit("y ~ size + town", data, seed=1, draws=20, **options).draws.items()}
    )


def saved(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n") + ",,\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1200", '"1,200"'),
        "Survey of towns\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("á", "a\N{COMBINING ACUTE ACCENT}", 1),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_saved_forms_give_the_same_draws(tmp_path, content):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"y": float, "size": int})
    pd.testing.assert_frame_equal(draws_from(saved(tmp_path, content)), draws_from(frame), check_exact=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("y,size,town\n", "no rows"),
        (CLEAN.replace("850,", ""), "Line 3 has 2 fields"),
        (CLEAN.replace("850", "8,50"), "Line 3 has 4 fields"),
        (CLEAN.replace("850", '"850'), "Line 3 .* quotation mark"),
        (CLEAN.replace("850", "n/a"), r"'size' has 'n/a' in row 2 \(line 3\)"),
        (CLEAN.replace("850", "85O"), r"'size' has '85O' in row 2 \(line 3\)"),
        ("y,size,size,town\n1,2,3,a\n", "2 columns named 'size'"),
        ("y;size;town\n1;1,200;a\n2;3,400;b\n", "--decimal"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, content, cause):
    with pytest.raises(mc.InputError, match=cause):
        draws_from(saved(tmp_path, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(mc.InputError, match=r"absent\.csv"):
        draws_from(tmp_path / "absent.csv")


def test_group_labels_stay_text(tmp_path):
    path = saved(tmp_path, "y,g\n1,1.1\n2,1.10\n4,1.1\n3,1.10\n")
    assert {"1|g[1.1]", "1|g[1.10]"} <= set(mc.fit("y ~ (1|g)", path, seed=1).summary().index)


def test_full_precision_numbers_are_read_exactly(tmp_path):
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"y": generator.normal(size=50), "size": generator.normal(size=50), "town": ["a", "b"] * 25})
    pd.testing.assert_frame_equal(draws_from(saved(tmp_path, frame.to_csv())), draws_from(frame), check_exact=True)


def test_levels_that_look_alike_get_a_note(tmp_path):
    notes = mc.fit("y ~ town", saved(tmp_path, CLEAN.replace("Málaga", "málaga", 1)), seed=1).notes
    assert notes == ("In 'town', 'Málaga' and 'málaga' are fitted as different levels.",)
