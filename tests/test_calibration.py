"""The calibration benchmark passes sound studies and fails spoilt ones."""

import numpy as np
import pytest

import montecert as mc
from benchmarks.calibration.study import Claim, RankStudy, Study, Verdict
from benchmarks.calibration.tally import summary, tally


def normal_interval(seed, half_width):
    centre = np.random.default_rng(seed).normal()
    hypotheses = (mc.Hypothesis("unit variance", "declared"),)
    return Claim(mc.Certificate("mean", centre - half_width, centre + half_width, 0.95, "normal", hypotheses), 0, 2)


@pytest.mark.parametrize(("half_width", "passed"), [(1.96, True), (1.5, False)])
def test_an_interval_that_is_too_short_misses(half_width, passed):
    (row,) = tally(Study("normal", lambda seed: {"mean": normal_interval(seed, half_width)}, 400))
    assert row.passed == passed
    assert row.cells[2:6] == ("assumed", "400", "0", "95.0%")
    assert float(row.cells[7]) == pytest.approx(half_width, abs=0.05)


def test_intervals_that_hold_singly_miss_together():
    def trial(seed):
        return {"all": [normal_interval([seed, part], 1.96) for part in range(5)]}

    assert not tally(Study("normal", trial, 200))[0].passed


def test_one_wrong_certainty_misses():
    rows = tally(Study("proof", lambda seed: {"unsat": Verdict(seed != 7, 1, "proved")}, 1000))
    assert list(summary("networks", rows)) == [("networks", "proved", "100.0%", 1, "1,000", "99.9%", "999 of 1000", 1)]


@pytest.mark.parametrize("allowed", [True, False])
def test_declining_is_counted(allowed):
    study = Study("proof", lambda seed: {"unsat": Verdict(True, 1, "proved")} if seed % 4 else None, 8, allowed)
    (row,) = tally(study)
    assert (row.passed, row.cells[3:5]) == (allowed, ("6", "2"))


@pytest.mark.parametrize(("shift", "spread", "passed"), [(0, 1, True), (0.4, 1, False), (0, 0.7, False)])
def test_ranks_see_a_shift_or_a_wrong_spread(shift, spread, passed):
    def trial(seed):
        generator = np.random.default_rng(seed)
        return "direct", {"x": (generator.normal(), generator.normal(shift, spread, 99))}

    assert tally(RankStudy("normal", trial, 500))[0].passed == passed
