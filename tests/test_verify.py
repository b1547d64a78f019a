"""Verdicts against exact optima, and every way in which a run can end."""

import json
import math
import subprocess
import sys
import threading
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import box_property, model_of, perceptron, run_oracle, saved
from scipy.optimize import Bounds, LinearConstraint, milp

from montecert import Certificate, InputError
from montecert.cli import main
from montecert.intervals import engine_hypothesis
from montecert.networks import _search, load_network, verify

EXAMPLES = Path(__file__).parents[1] / "examples"
MAXIMUM = EXAMPLES / "maximum.onnx"


@pytest.fixture
def decide(tmp_path):
    def run(model, lower, upper, unsafe, timeout=120):
        network = load_network(model if isinstance(model, Path) else saved(model, tmp_path))
        (path := tmp_path / "property.vnnlib").write_text(box_property(lower, upper, network.outputs, unsafe))
        return verify(network, path, timeout=timeout)

    return run


@pytest.fixture(params=["dense", "compiled"])
def engine(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(_search, "perceptron", lambda *arguments: None)
    else:
        monkeypatch.delattr(_search.Compiled, "bound")


def random_layers(sizes, seed):
    generator = np.random.default_rng(seed)
    return [
        (np.float32(generator.normal(size=shape) / shape[0] ** 0.5), np.float32(generator.normal(size=shape[1]) / 4))
        for shape in pairwise(sizes)
    ]


def least_largest_output(layers):
    """The minimum over [-1, 1]^n of a ReLU network's largest output, by mixed-integer programming."""
    inputs, hidden = len(layers[0][0]), sum(len(biases) for _, biases in layers[:-1])
    variables = np.eye(inputs + 2 * hidden + 1)
    last, place, size, constraints = variables[:inputs], inputs, np.ones(inputs), []
    for weights, biases in layers[:-1]:
        before, size = weights.T @ last, size @ np.abs(weights) + np.abs(biases)
        last, on = (variables[start : start + len(biases)] for start in (place, place + hidden))
        constraints += [
            LinearConstraint(last - before, lb=biases),
            LinearConstraint(last - before + size[:, None] * on, ub=biases + size),
            LinearConstraint(last - size[:, None] * on, ub=0),
        ]
        place += len(biases)
    constraints.append(LinearConstraint(variables[-1] - layers[-1][0].T @ last, lb=layers[-1][1]))
    lower, upper, whole = np.repeat(
        [[-1, 0, 0, -99], [1, 99, 1, 99], [0, 0, 1, 0]], [inputs, hidden, hidden, 1], axis=1
    )
    options = {"mip_rel_gap": 1e-7}
    return milp(
        variables[-1], constraints=constraints, integrality=whole, bounds=Bounds(lower, upper), options=options
    ).fun


def both_below(level):
    return f"(and (<= Y_0 {level}) (<= Y_1 {level}))"


SIZES = {"input splits": (3, 10, 10, 2), "neuron splits": (20, 5, 4, 2)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_the_verdict_changes_at_the_exact_optimum(sizes, seed, decide, engine, tmp_path):
    layers = random_layers(sizes, seed)
    least, box = least_largest_output(layers), ([-1] * sizes[0], [1] * sizes[0])
    assert decide(perceptron(layers), *box, both_below(least - 1e-3)).verdict == "unsat"
    result = decide(perceptron(layers), *box, both_below(least + 1e-3))
    assert result.verdict == "sat"
    found = result.counterexample
    assert np.array_equal(np.float32(found.inputs), found.inputs)
    assert np.abs(found.inputs).max() <= 1
    (outputs,) = run_oracle(tmp_path / "network.onnx", found.inputs)
    assert outputs.max() <= least + 1e-3
    np.testing.assert_allclose(found.outputs, outputs[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_the_bounds_alone_never_rule_out_a_barely_unsafe_set(sizes, seed, decide, engine, monkeypatch):
    def stop_after_enough(search, batches):
        search.undecided += 1000 * (search.branches > 250)

    monkeypatch.setattr(_search.Search, "_confirm", stop_after_enough)
    layers = random_layers(sizes, seed)
    unsafe = both_below(least_largest_output(layers) + 1e-5)
    assert decide(perceptron(layers), [-1] * sizes[0], [1] * sizes[0], unsafe).verdict == "unknown"


def test_a_needle_that_no_gradient_points_to_is_found(decide, engine):
    # The output is 1e-6 - |x - centre|_1 where that is positive, and flat elsewhere.
    layers = [[np.zeros_like(weights), np.zeros_like(biases)] for weights, biases in random_layers((3, 10, 10, 2), 0)]
    centre = np.array([0.3, -0.7, 0.1])
    layers[0][0][:, :6], layers[0][1][:6] = np.hstack([np.eye(3), -np.eye(3)]), np.hstack([-centre, centre])
    layers[1][0][:6, 0], layers[1][1][0], layers[2][0][0], layers[2][1][1] = -1, 1e-6, (1, -1), 1
    result = decide(perceptron(layers), [-1] * 3, [1] * 3, "(>= Y_0 5e-7)")
    assert np.abs(result.counterexample.inputs - centre).sum() < 6e-7
    assert decide(perceptron(layers), [-1] * 3, [1] * 3, "(>= Y_0 1.01e-6)").verdict == "unsat"


@pytest.mark.parametrize(("inputs", "scale"), [(20, 1), (3, 1024)])
def test_a_ridge_on_which_every_neuron_turns_is_decided_by_their_signs(inputs, scale, decide):
    # The output is 1/4 - |M x - 1/8|_1 where that is positive. Two further neurons cancel.
    mixing = np.random.default_rng(0).integers(-3, 4, (inputs, 2))
    first = np.hstack([mixing, -mixing, scale * mixing[:, [0, 0]]]), np.array([-1, -1, 1, 1, -scale, -scale]) / 8
    layers = [first, (np.array([[-1, -1, -1, -1, 1, -1]]).T, [0.25]), ([[1]], [0])]
    result = decide(perceptron(layers), [-1] * inputs, [1] * inputs, "(>= Y_0 0.250001)", timeout=20)
    assert result.verdict == "unsat"
    assert result.branches < 2**8


@pytest.mark.slow
def test_curved_neurons_are_split_where_the_inputs_are_many(decide):
    # The output is sin(s) - s/2, for a signed sum s of the inputs that ranges over [-1, 8].
    steps = [("MatMul", ["x", "w"], "s"), ("Sin", ["s"], "a"), ("Mul", ["s", "k"], "b"), ("Add", ["a", "b"], "y")]
    nodes = [make_node(name, inputs, [output]) for name, inputs, output in steps]
    model = model_of(nodes, (1, 20), {"w": np.float32([[1], [-1]] * 10), "k": np.float32(-0.5)})
    box, peak = ([0, -0.4] * 10, [0.4, 0.1] * 10), math.sin(math.pi / 3) - math.pi / 6
    assert decide(model, *box, f"(>= Y_0 {peak + 1e-5})").verdict == "unsat"
    found = decide(model, *box, f"(>= Y_0 {peak - 1e-5})").counterexample.inputs
    assert found[::2].sum() - found[1::2].sum() == pytest.approx(math.pi / 3, abs=0.005)


def test_a_pole_is_never_proved_safe(decide):
    model = model_of([make_node("Div", ["x", "x"], ["r"]), make_node("Relu", ["r"], ["y"])], (1,))
    assert decide(model, [1], [2], "(<= Y_0 -1)").verdict == "unsat"
    assert decide(model, [-1], [2], "(<= Y_0 -1)").verdict == "unknown"


@pytest.mark.parametrize(
    ("lower", "upper", "unsafe", "verdict"),
    [
        ([0, 0], [1, 1], "(>= (* 0.1 Y_0) (+ 0.1001 (* 1e-9 X_0)))", "unsat"),
        ([0, 0], [1, 1], "(and (>= Y_0 0.9) (<= (+ X_0 X_1) 0.8))", "unsat"),
        ([0, 0], [1, 1], "(and (>= Y_0 0.9) (<= (+ X_0 X_1) 1) (< X_0 1) (> X_1 0))", "sat"),
        ([-9, -9], [9, 9], "(and (or (<= X_0 1) (>= X_0 8)) (<= X_1 0) (>= (+ Y_0 X_1) 5))", "sat"),
        ([0, 0], [1, 1], "true", "sat"),
        # These are unsafe only within 1e-30 of the boundary, or safe by as little. No float can tell them apart.
        ([0.1, 0], [0.1, 0], f"(>= (+ Y_0 X_1) 0.0{'9' * 29})", "unknown"),
        ([0.1, 0], [0.1, 0], f"(>= (+ Y_0 X_1) 0.1{'0' * 28}1)", "unknown"),
    ],
)
def test_kinds_of_property(lower, upper, unsafe, verdict, decide, engine):
    assert decide(MAXIMUM, lower, upper, unsafe).verdict == verdict


@pytest.mark.slow
def test_an_output_that_is_exactly_on_the_edge_is_confirmed(decide):
    result = decide(perceptron([([[0.3], [0.2]], [0.1]), ([[0.7]], [0])]), [-1, -1], [1, 1], "(<= Y_0 0)", timeout=30)
    assert result.verdict == "sat"
    assert result.counterexample.upper == 0
    assert result.certificate.hypotheses[-1] == engine_hypothesis()


def test_a_counterexample_lies_inside_the_decimal_bounds(decide):
    result = decide(MAXIMUM, [0.1, -0.3], [0.2, -0.3], "(>= (+ Y_0 X_1) -0.15)")
    assert Fraction(2, 10) - Fraction(1, 10**7) < result.counterexample.inputs[0] <= Fraction(2, 10)
    assert result.counterexample.inputs[1] == -0.3
    assert "not exact in the network's float32" in result.notes[0]


def test_contradictory_bounds_are_unsat_with_a_note(decide):
    result = decide(MAXIMUM, [1, 0], [0, 1], "(>= Y_0 0)")
    assert (result.verdict, result.branches) == ("unsat", 0)
    assert "vacuous" in result.notes[0]


@pytest.fixture
def command(capsys):
    def run(*arguments):
        return main(["verify", *map(str, arguments)]), *capsys.readouterr()

    return run


def test_the_command_proves_the_example(command):
    assert command(MAXIMUM, EXAMPLES / "maximum.vnnlib") == (0, "unsat\n", "")
    printed = json.loads(command(MAXIMUM, EXAMPLES / "maximum.vnnlib", "--json")[1])
    certificate = Certificate.from_dict(*printed["certificates"])
    assert (printed["verdict"], printed["counterexample"]) == ("unsat", None)
    assert (certificate.upper, certificate.confidence, certificate.grade) == (0, 1, "proved")


def test_the_command_prints_a_counterexample(command, tmp_path):
    (path := tmp_path / "p.vnnlib").write_text(box_property([0, 0.25], [1, 0.25], 1, "(>= Y_0 (+ X_1 0.5))"))
    status, out, _ = command(MAXIMUM, path)
    *lines, last = out.splitlines()
    assert (status, lines) == (0, ["sat", "((X_0 1.0)", " (X_1 0.25)"])
    assert float(last.removeprefix(" (Y_0 ").removesuffix("))")) == pytest.approx(1)
    printed = json.loads(command(MAXIMUM, path, "--json")[1])
    assert printed["counterexample"]["lower"][0] <= 1 <= printed["counterexample"]["upper"][0]
    assert (printed["certificates"][0]["lower"], printed["certificates"][0]["upper"]) == (1, None)


def test_a_timeout_does_not_wait_for_the_work_and_proves_nothing(command, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(_search.Search, "run", lambda search: released.wait() and None)
    try:
        assert command(MAXIMUM, EXAMPLES / "maximum.vnnlib", "--timeout", "0.2") == (3, "timeout\n", "")
    finally:
        released.set()


def test_the_process_ends_at_the_timeout_though_its_work_never_does():
    code = (
        "import threading; from montecert.cli import main; from montecert.networks import _verification;"
        "_verification.load_network = lambda path: threading.Event().wait(); main()"
    )
    arguments = [sys.executable, "-c", code, "verify", "a", "b", "--timeout", "0.1"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False, timeout=120)
    assert (result.returncode, result.stdout) == (3, "timeout\n")


def test_an_internal_error_is_raised(monkeypatch):
    monkeypatch.setattr(_search.Dense, "bound", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        verify(MAXIMUM, EXAMPLES / "maximum.vnnlib")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bound_that_is_not_a_number_proves_nothing(value, monkeypatch):
    def spoiled(*arguments, bound=_search.Dense.bound):
        found = bound(*arguments)
        return found._replace(offsets=np.full(found.offsets.shape, value))

    monkeypatch.setattr(_search.Dense, "bound", spoiled)
    assert verify(MAXIMUM, EXAMPLES / "maximum.vnnlib").verdict == "unknown"


def test_bad_arguments(command, tmp_path):
    (path := tmp_path / "p.vnnlib").write_text(box_property([0], [1], 1, "true"))
    for arguments, message in [
        ((MAXIMUM, path), "declares 1 inputs and 1 outputs, but the network has 2 and 1"),
        ((path, MAXIMUM), "is not an ONNX"),
        ((MAXIMUM, MAXIMUM), "not a VNN-LIB file"),
        ((MAXIMUM, path, "--timeout", "0"), "positive number"),
        ((MAXIMUM, path, "--timeout", "nan"), "positive number"),
    ]:
        status, out, err = command(*arguments)
        assert (status, out) == (2, "")
        assert message in err
    with pytest.raises(InputError, match="path of an ONNX file"):
        verify(np.tanh, path)
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(verify(MAXIMUM, EXAMPLES / "maximum.vnnlib"))
