"""Whatever a VNN-LIB or ONNX file holds, reading it gives a result or an InputError, and quickly."""

import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from fuzzing import examples
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx_models import box_property, declarations, model_of

from montecert import InputError
from montecert.networks import load_network
from montecert.networks._goals import goals_of
from montecert.networks._vnnlib import parse_property, read_property

BOX = box_property([0, 0], [1, 1], 2, "true")


@contextmanager
def quickly_read_or_refused():
    started = time.thread_time()
    with suppress(InputError):
        yield
    assert time.thread_time() - started < 3


def read(text):
    with quickly_read_or_refused():
        if (claim := parse_property(text)).regions:
            goals = goals_of(claim)
            assert (goals.lower <= goals.upper).all()
            assert np.isfinite(goals.margins.thresholds).all()
            assert np.isfinite(goals.margins.on_outputs).all()


def forms(heads, parts):
    return st.builds(lambda head, some: f"({head} {' '.join(some)})", st.sampled_from(heads), parts)


NUMBERS = ["0", "-0.5", "1e100", "1e-999", "1e999", "9" * 500, f"0.{'3' * 1100}", "nan", "1/3", "\u0661", "1_0", "."]
words = st.sampled_from(["X_0", "X_1", "Y_0", "Y_1"]) | st.sampled_from([*NUMBERS, "X_2", "X_01", "()", '"'])
terms = st.recursive(
    words | st.floats(-9, 9).map(str), lambda part: forms("+-*/", st.lists(part, min_size=1, max_size=3)), max_leaves=4
)
formulas = st.recursive(
    forms(["<=", ">=", "<", ">", "="], st.lists(terms, min_size=2, max_size=3)) | st.sampled_from(["true", "false"]),
    lambda part: (
        forms(["and", "or", "not"], st.lists(part, min_size=1, max_size=3))
        | st.builds(lambda one, count: f"(and {f'(or {one} (<= Y_0 0))' * count})", part, st.integers(1, 40))
        | st.builds(lambda one, depth: "(not " * depth + one + ")" * depth, part, st.sampled_from([1, 90, 5000]))
    ),
    max_leaves=3,
)
commands = forms(["assert"], st.tuples(formulas)) | forms(["declare-const"], st.tuples(words, st.just("Real")))


def spliced(whole, edits):
    for share, length, new in edits:
        at = int(share * len(whole))
        whole = whole[:at] + new + whole[at + length :]
    return whole


def edits(pieces, least=0):
    return st.lists(st.tuples(st.floats(0, 1), st.integers(0, 2), pieces), min_size=least, max_size=2)


@examples(50)
@given(st.lists(commands, min_size=1, max_size=2), st.just([]) | edits(st.text("() ;\n-e.0", max_size=2)))
def test_mutated_properties(some, changes):
    read(BOX + spliced("\n".join(some), changes))


@examples(50)
@given(content=st.binary() | st.text().map(str.encode))
def test_raw_properties(content, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "raw.vnnlib").write_bytes(content)
    with quickly_read_or_refused():
        read_property(path)


@pytest.mark.parametrize("operator", "*/")
def test_a_long_product_with_a_long_sum_takes_linear_time(operator):
    total = " ".join(f"Y_{at}" for at in range(3000))
    read(f"{declarations(1, 3000)}(assert (<= 0 X_0 1))(assert (<= ({operator} (+ {total}) {'1 ' * 3000}) 0))")


def convolutional():
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["p"]),
        helper.make_node("Conv", ["p", "w"], ["c"], strides=[1, 1], dilations=[1, 1], group=1),
        helper.make_node("AveragePool", ["c"], ["a"], kernel_shape=[2, 2], pads=[0, 0, 1, 1]),
        helper.make_node("Slice", ["a", "one", "three", "three"], ["s"]),
        helper.make_node("Gather", ["s", "one"], ["g"], axis=2),
        helper.make_node("Transpose", ["g"], ["t"], perm=[0, 1, 3, 2]),
        helper.make_node("Reshape", ["t", "shape"], ["r"]),
        helper.make_node("Gemm", ["r", "r"], ["y"], alpha=0.5, transB=1),
    ]
    constants = {"pads": [0, 0, 1, 1] * 2, "one": [1], "three": [3], "shape": [1, -1]}
    return model_of(nodes, (1, 1, 3, 3), {"w": np.ones((1, 1, 2, 2), np.float32), **constants})


def load(content, folder):
    (path := folder / "damaged.onnx").write_bytes(content)
    with quickly_read_or_refused():
        load_network(path)


@examples(50)
@given(changes=edits(st.binary(max_size=2), least=1))
def test_networks_with_damaged_bytes(changes, tmp_path_factory):
    load(spliced(convolutional().SerializeToString(), changes), tmp_path_factory.getbasetemp())


@examples(50)
@given(data=st.data())
def test_networks_with_wrong_numbers_and_wiring(data, tmp_path_factory):
    model = convolutional()
    graph, numbers = model.graph, st.sampled_from([0, 1, 2, -1, -7, 10**5, 2**31, 2**63 - 1, -(2**63)])
    for tensor in graph.initializer[1:]:
        tensor.int64_data[:] = np.frombuffer(tensor.raw_data, np.int64).tolist()
        tensor.ClearField("raw_data")
    lists = [attribute.ints for node in graph.node for attribute in node.attribute if attribute.ints]
    lists += [one for tensor in graph.initializer for one in (tensor.dims, tensor.int64_data) if one]
    choices = [(one, numbers) for one in lists]
    choices += [(node.input, st.sampled_from(["", "x", "w", "one", "shape", "c"])) for node in graph.node]
    for place in data.draw(st.lists(st.integers(0, len(choices) - 1), min_size=1, max_size=2)):
        values, options = choices[place]
        values[data.draw(st.integers(0, len(values) - 1))] = data.draw(options)
    load(model.SerializeToString(), tmp_path_factory.getbasetemp())
