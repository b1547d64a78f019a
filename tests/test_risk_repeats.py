"""Copies, rows of one person, row numbers and leaked labels must not lower a certificate."""

import numpy as np
import pandas as pd
import pytest

import montecert as mc
from montecert.risk import certify, linear, split

GENERATOR = np.random.default_rng(0)
FINE = GENERATOR.normal(size=(200, 5))
COINS = GENERATOR.integers(2, size=200)
RESAMPLED = GENERATOR.integers(200, size=600)
LINE = linear(scaling="none", classes=[0, 1])


def used(inputs, labels, **options):
    rows = split(inputs, labels, seed=0, **options)
    return len(rows.inputs) + rows.sealed


@pytest.mark.parametrize("rows", [np.tile(np.arange(200), 8), RESAMPLED, np.r_[:200, 7]], ids=["eight", "drawn", "one"])
@pytest.mark.parametrize(
    "inputs",
    [FINE, FINE[:, 0], FINE.round(1), GENERATOR.integers(2, size=(200, 40)), np.c_[COINS > 0, FINE, 0 * COINS]],
    ids=["fine", "one column", "rounded", "bits", "mixed"],
)
def test_copies_count_once(inputs, rows):
    assert used(inputs[rows], COINS[rows]) == len(set(rows))
    assert used(inputs[rows], COINS[rows], repeats="chance") == len(rows)


def test_fresh_row_numbers_or_labels_do_not_hide_copies():
    assert used(np.c_[np.arange(600), FINE[RESAMPLED]], COINS[RESAMPLED]) == len(set(RESAMPLED))
    assert used(FINE[RESAMPLED], np.arange(600) % 2) == len(set(RESAMPLED))


def discrete(count):
    generator = np.random.default_rng(count)
    levels, leaning = generator.integers(3, size=(count, 3)), generator.random((count, 1))
    common = generator.normal(size=(count, 1))
    doses = generator.choice([1.0, 2, 5, 10, 1000], count)
    yield levels
    yield generator.integers(18, 90, count)
    yield np.eye(3)[levels].reshape(count, -1)
    yield np.eye(30)[generator.integers(30, size=count)]
    yield generator.random((count, 16)) < np.where(leaning > 0.5, 0.85, 0.15)
    yield generator.random((count, 20)) < 0.1
    yield (common + 0.5 * generator.normal(size=(count, 2))).round(1)
    yield np.c_[levels[:, 0], np.maximum(common, 0), levels[:, 1]]
    yield np.c_[doses, np.log(doses)]
    yield np.exp(common).round(3)


@pytest.mark.parametrize("count", [400, 5000])
def test_rows_that_are_equal_by_chance_all_count(count):
    labels = np.random.default_rng(1).integers(2, size=count)
    assert [used(inputs, labels) for inputs in discrete(count)] == [count] * 10


def test_copies_of_a_discrete_table_count_once():
    levels = next(discrete(200))
    assert used(np.tile(levels, (8, 1)), np.tile(COINS, 8)) == 200
    assert used(levels, COINS, repeats="copies") == 27
    with pytest.raises(mc.InputError, match=r"too few rows.*repeats='chance'"):
        used(np.tile(FINE[:10], (8, 1)), np.tile(COINS[:10], 8))


def test_repeats_on_which_the_model_fails_are_not_guessed_away():
    inputs, labels = FINE, (FINE[:, 0] > 0) & (FINE[:, 0] < FINE[:, 0].max())
    rows = np.r_[:200, [FINE[:, 0].argmax()] * 100]
    guessed = certify(LINE, split(inputs[rows], labels[rows], seed=0), steps=100)
    # If the rows are draws, a third of their law lies on one point, where the model is wrong.
    assert 1 / 3 < (guessed.predict(inputs[rows]) != labels[rows]).mean() < guessed.risk.upper < 0.6
    assert "raised" in guessed.risk.theorem
    certified = certify(LINE, split(inputs[rows], labels[rows], repeats="copies", seed=0), steps=100)
    assert (certified.rows, certified.risk.upper < 0.25) == (200, True)
    assert any("100 rows that were left out" in one.statement for one in certified.risk.hypotheses)


def test_a_row_number_among_sorted_inputs_is_refused():
    with pytest.raises(mc.InputError, match="Column 5 of the inputs numbers the rows"):
        split(np.c_[FINE, np.arange(200)], np.sort(COINS))
    assert used(np.c_[FINE, np.arange(200)], COINS) == 200


TABLE = pd.DataFrame(FINE, columns=list("abcde")).assign(y=np.sort(COINS))
PEOPLE = pd.DataFrame(GENERATOR.normal(size=(800, 5)), columns=list("abcde")).assign(y=np.repeat(TABLE.y.values, 4))


def fit(frame, formula="y ~ ."):
    return mc.risk.fit(formula, frame, model=LINE, steps=100, confidence=0.999, seed=0)


@pytest.mark.parametrize(
    ("frame", "note"),
    [
        (pd.concat([TABLE] * 8).assign(n=range(1600)), "1,400 of 1,600 rows, which duplicate"),
        (pd.concat([TABLE.assign(n=range(200))] * 8), "'n', which numbers the rows"),
        (TABLE.assign(n=np.cumsum(GENERATOR.integers(1, 999, 200))), "'n', which numbers"),
        (TABLE.assign(n=1000 * TABLE.y + np.arange(200)).sample(frac=1, random_state=0), "'n', which numbers"),
        (TABLE.assign(n=pd.date_range("2020", periods=200, freq="7h")), "'n', which numbers"),
        (TABLE.assign(n=TABLE.y.map({0: "well", 1: "ill"})), "'n', which is the label"),
        (PEOPLE.assign(n=np.arange(800) // 4), "600 of 800 rows, which share their 'n'"),
        (PEOPLE.assign(n=[f"p{row // 4}" for row in range(800)]).sample(frac=1, random_state=0), "share their 'n'"),
    ],
)
def test_labels_that_are_noise_are_not_certified_below_chance(frame, note):
    certified = fit(frame)
    assert (certified.rows, certified.risk.upper > 0.5) == (200, True)
    assert any(note in line for line in certified.notes)
    assert certified.predict(TABLE.assign(n="new")).shape == (200,)


def test_a_named_column_stays_unless_it_numbers_sorted_rows():
    assert fit(TABLE.assign(e=2 * TABLE.y - 1), "y ~ e + .").risk.upper < 0.2
    with pytest.raises(mc.InputError, match="'n' numbers the rows"):
        fit(TABLE.assign(n=range(200)), "y ~ n + a")


def test_what_the_sealed_rows_decide_is_paid_for_or_declared():
    def miss(certified):
        return sum(trial.miss for trial in certified.trials.values())

    plain, restated = fit(TABLE), TABLE.assign(n=TABLE.y)
    assert miss(plain) == pytest.approx(1e-3)
    assert miss(fit(restated)) == pytest.approx(5e-4)
    # One sealed row can keep the column in the model.
    restated.loc[np.random.default_rng(0).permutation(200)[-1], "n"] = 2
    kept = fit(restated)
    assert (miss(kept), kept.risk.upper < 0.25) == (pytest.approx(5e-4), True)
    assert any("'n' numbers the rows" in one.statement for one in fit(TABLE.assign(n=range(200))).risk.hypotheses)


def test_a_measurement_that_is_mostly_zero_names_nobody():
    generator = np.random.default_rng(1)
    amounts = np.r_[np.zeros(1500), np.repeat(np.arange(1, 101) * 37, 5)]
    labels = np.r_[generator.integers(2, size=1500), np.repeat(generator.integers(2, size=100), 5)]
    frame = pd.DataFrame({"gain": amounts, "a": generator.normal(size=2000), "y": labels})
    assert fit(frame.sample(frac=1, random_state=0)).rows == 2000


def test_a_measurement_that_decides_the_label_stays():
    for frame in (TABLE.sort_values("a"), TABLE.assign(a=TABLE.a.round(1))):
        certified = fit(frame.assign(y=1 * (frame.a > 0)))
        assert (certified.rows, certified.notes, certified.risk.upper < 0.25) == (200, (), True)
