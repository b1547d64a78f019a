import dataclasses
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import montecert as mc


def make(*statuses, lower=0.0, upper=1.0, confidence=0.95):
    hypotheses = tuple(mc.Hypothesis(f"fact {at}", status) for at, status in enumerate(statuses))
    return mc.Certificate("q50[x]", lower, upper, confidence, "a theorem", hypotheses)


@pytest.mark.parametrize(
    ("statuses", "grade"),
    [
        (["checked", "checked"], "proved"),
        (["checked", "declared"], "assumed"),
        (["approximate", "declared", "checked"], "estimated"),
        ([], "estimated"),
    ],
)
def test_the_weakest_hypothesis_gives_the_grade(statuses, grade):
    assert make(*statuses).grade == grade


def test_the_grade_cannot_be_forged():
    certificate = make("declared")
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.grade = mc.Grade.PROVED
    with pytest.raises(mc.InputError, match="hypotheses give assumed"):
        mc.Certificate.from_dict(certificate.to_dict() | {"grade": "proved"})


@pytest.mark.parametrize("fields", [{"lower": math.nan}, {"upper": -1}, {"confidence": 0}, {"confidence": math.nan}])
def test_nonsense_is_refused(fields):
    with pytest.raises(mc.InputError):
        make("checked", **fields)


def test_open_ends_are_null_in_json():
    certificate = make("checked", lower=-math.inf, upper=math.inf)
    assert '"lower": null, "upper": null' in certificate.to_json()
    assert mc.Certificate.from_json(certificate.to_json()) == certificate


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2).map(sorted))
def test_json_is_exact_and_text_rounds_outward(ends):
    certificate = make("checked", lower=ends[0], upper=ends[1])
    assert mc.Certificate.from_json(certificate.to_json()) == certificate
    lower, upper = map(float, str(certificate).split(" lies in [")[1].split("]")[0].split(","))
    assert lower <= ends[0] <= ends[1] <= upper
