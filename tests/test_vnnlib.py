"""The VNN-LIB reader: what a text means, and what is refused."""

import math
import operator
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx_models import box_property, declarations

from montecert import InputError
from montecert.networks._property import float_above, float_below
from montecert.networks._vnnlib import parse_property, read_property

NAMES = ("X_0", "X_1", "Y_0", "Y_1")
COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt, "=": operator.eq}


def parsed(unsafe):
    return parse_property(box_property([-2, -2], [2, 2], 2, unsafe))


def is_unsafe(claim, point):
    def holds(inequality):
        return inequality.admits(sum(factor * point[str(name)] for name, factor in inequality.terms.items()))

    return any(
        all(region.lower[at] <= point[f"X_{at}"] <= region.upper[at] for at in range(2))
        and all(map(holds, region.sides))
        and any(all(map(holds, case)) for case in region.cases)
        for region in claim.regions
    )


def evaluate(tree, point):
    if not isinstance(tree, tuple):
        return point.get(tree, tree)
    head, *values = tree[0], *(evaluate(item, point) for item in tree[1:])
    if head in COMPARISONS:
        return all(map(COMPARISONS[head], values, values[1:], strict=False))
    if head == "-":
        return values[0] - sum(values[1:]) if values[1:] else -values[0]
    rules = {"and": all, "or": any, "not": lambda one: not one[0], "+": sum, "*": math.prod}
    return Fraction(*values) if head == "/" else rules[head](values)


def written(tree):
    return (
        f"({' '.join(map(written, tree))})"
        if isinstance(tree, tuple)
        else {"True": "true", "False": "false"}.get(str(tree), str(tree))
    )


def joined(heads, parts, least):
    return st.builds(
        lambda head, rest: (head, *rest), st.sampled_from(heads), st.lists(parts, min_size=least, max_size=3)
    )


small = st.integers(-2, 2)
terms = st.recursive(
    st.sampled_from(NAMES) | small,
    lambda inner: (
        joined("+-", inner, 1)
        | st.tuples(st.just("*"), small, inner)
        | st.tuples(st.sampled_from("*/"), inner, st.sampled_from([-2, 3]))
    ),
    max_leaves=2,
)
formulas = st.recursive(
    joined(list(COMPARISONS), terms, 2) | st.booleans(),
    lambda inner: joined(["and", "or"], inner, 1) | st.tuples(st.just("not"), inner),
    max_leaves=5,
)


@given(formulas)
def test_the_normal_form_has_the_meaning_of_the_text(tree):
    claim = parsed(written(tree))
    for number in range(0, 625, 23):
        point = {name: Fraction(number // 5**at % 5 - 2) for at, name in enumerate(NAMES)}
        assert is_unsafe(claim, point) == evaluate(tree, point)


@given(st.fractions(-(10**30), 10**30), st.integers(0, 400))
def test_outward_rounding_gives_neighbouring_floats(number, shift):
    number /= 10**shift
    assert float_below(number) <= number <= float_above(number) <= math.nextafter(float_below(number), math.inf)


def test_decimals_stay_exact_and_cases_share_their_box():
    claim = parsed("(and (or (<= X_0 0.1) (>= X_0 +15E-1) (> X_0 2.)) (or (<= Y_0 Y_1) (>= Y_0 .5)))")
    assert [(region.lower[0], region.upper[0], len(region.cases)) for region in claim.regions] == [
        (-2, Fraction(1, 10), 2),
        (Fraction(3, 2), 2, 2),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_comments(encoding, newline, tmp_path):
    claim = box_property([0], [1], 1, "(>= Y_0 3) ; ) more\n")
    text = f"; café (assert false\n(set-logic QF_LRA)\n{claim}(check-sat)"
    (path := tmp_path / "p.vnnlib").write_bytes(text.replace("\n", newline).encode(encoding))
    (region,) = read_property(path).regions
    assert (region.lower, region.upper, region.cases[0][0].bound) == ([0], [1], -3)


REFUSED = {
    "line 9: 'Y_2' is neither": "(<= Y_2 0)",
    "'0,5' is neither": "(<= Y_0 0,5)",
    "'nan' is neither": "(<= Y_0 nan)",
    "'1e999999999' is neither": "(<= Y_0 1e999999999)",
    "limit of 1e100": "(<= Y_0 (* 1e60 1e60))",
    "past the limit": "(<= (* 1e-400 X_0) 1)",
    "not linear": "(<= (* Y_0 Y_1) 0)",
    "division by zero": "(<= (/ Y_0 0) 0)",
    "'abs' is not supported": "(<= (abs Y_0) 0)",
    "'xor' is not supported": "(xor true true)",
    "'or' cannot take 0": "(or)",
    "never closed": "(<= Y_0 0",
    r"found '\)'": "(<= Y_0 0))",
    "takes one formula": "true true",
    "limit of 100": "(and " * 100_000,
    "limit of 10,000 cases": f"(and {'(or (<= Y_0 0) (<= Y_1 0))' * 200})",
    "10,000 cases": f"(and false {'(or (<= Y_0 0) (<= Y_1 0))' * 200})",
    "limit of 2,000,000": f"(and {'(or (<= Y_0 0) (<= Y_1 0))' * 13} {'(<= Y_0 1)' * 300})",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_formula_is_refused_with_its_cause(message):
    with pytest.raises(InputError, match=message):
        parsed(REFUSED[message])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("(declare-const X_1 Real)", "X_0 is not declared"),
        ("(declare-const x Real)", "not 'x'"),
        ("(declare-const X_0 Int)", "has the form"),
        ("(vnnlib-version <2.0>)", "not part of VNN-LIB 1.0"),
        (declarations(1, 1) + "(assert (<= X_0 1))", "X_0 has no lower bound"),
        ("\0\1\2", "not text"),
        (21, "limit of 20 MB"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_name(content, message, tmp_path):
    path = tmp_path / "p.vnnlib"
    if content is not None:
        path.write_text(content if isinstance(content, str) else " " * content * 10**6)
    with pytest.raises(InputError, match=rf"p\.vnnlib.*{message}|{message}.*p\.vnnlib"):
        read_property(path)
