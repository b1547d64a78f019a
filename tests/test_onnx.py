"""The ONNX reader against onnxruntime, and its refusals."""

import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node, make_tensor_value_info
from onnx_models import model_of, perceptron, run_oracle, saved

from montecert import InputError
from montecert.networks import load_network

IMAGE = (1, 4, 7, 6)
LAST = 2**63 - 1


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def single(operator, shape, *constants, opset=19, **attributes):
    named = {f"c{at}": value for at, value in enumerate(constants) if value is not None}
    inputs = ["x", *("" if value is None else f"c{at}" for at, value in enumerate(constants))]
    return model_of([make_node(operator, inputs, ["y"], **attributes)], shape, named, opset)


def check(model, folder):
    path = saved(model, folder)
    network = load_network(path)
    inputs = normal(network.inputs)
    expected = run_oracle(path, inputs)
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        actual = jax.jit(network, compiler_options={"xla_backend_optimization_level": 0})(inputs)
    assert actual.dtype == np.float64
    np.testing.assert_allclose(actual, np.concatenate([one.ravel() for one in expected]), rtol=2e-5, atol=2e-5)


def with_shape(model):
    """Add the result's shape as a second output, which the flat values alone would not show."""
    model.graph.node.extend([make_node("Shape", ["y"], ["s"]), make_node("Cast", ["s"], ["f"], to=TensorProto.FLOAT)])
    model.graph.output.append(make_tensor_value_info("f", TensorProto.FLOAT, None))
    return model


SINGLES = [
    *(single(name, (2, 3)) for name in ("Relu", "Sigmoid", "Tanh", "Sin", "Cos", "Neg", "Identity", "Dropout")),
    *(single(name, (2, 1, 3), normal(4, 1)) for name in ("Add", "Sub", "Mul", "Div")),
    single("LeakyRelu", (6,)),
    single("LeakyRelu", (6,), alpha=1.5),
    single("Clip", (9,), None, np.float32(0.2)),
    single("Clip", (9,), opset=9, min=-0.5, max=0.1),
    single("MatMul", (3,), normal(3, 2)),
    single("MatMul", (2, 1, 2, 3), normal(5, 3, 2)),
    single("MatMul", (2, 2, 3), normal(3)),
    single("Gemm", (3, 2), normal(4, 3), normal(2, 1), transA=1, transB=1, alpha=0.3, beta=-2.0),
    single("Gemm", (2, 3), normal(3, 4)),
    single("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 3]),
    single("Conv", IMAGE, normal(2, 4, 2, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    single("Conv", IMAGE, normal(2, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2], kernel_shape=[2, 3]),
    single("Conv", (1, 2, 9), normal(3, 2, 4), auto_pad="VALID"),
    single("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 2], dilations=[2, 1]),
    single("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    single("MaxPool", (1, 1, 5), kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1, opset=22),
    single("MaxPool", IMAGE, kernel_shape=[2, 2], auto_pad="SAME_LOWER", opset=8),
    *(
        single("AveragePool", IMAGE, kernel_shape=[3, 3], count_include_pad=counted, **attributes)
        for counted in (0, 1)
        for attributes in (
            {"strides": [2, 2], "pads": [1, 1, 0, 1], "ceil_mode": 1},
            {"strides": [3, 2], "auto_pad": "SAME_UPPER"},
            {"dilations": [2, 2], "pads": [1, 2, 2, 1]},
        )
    ),
    single("GlobalAveragePool", IMAGE),
    single("BatchNormalization", IMAGE, normal(4), normal(5)[1:], normal(6)[2:], normal(4) ** 2, epsilon=0.01),
    single("ReduceMean", IMAGE, axes=[-1, 1], keepdims=0, opset=13),
    single("ReduceSum", IMAGE, [2]),
    single("ReduceSum", (2, 3), noop_with_empty_axes=1),
    *(single("Flatten", (2, 3, 4), axis=axis) for axis in (0, -1, 3)),
    single("Reshape", (2, 3, 4), [0, -1, 2]),
    single("Transpose", (2, 3, 4)),
    single("Transpose", (2, 3, 4), perm=[1, 2, 0]),
    single("Squeeze", (1, 3, 1)),
    single("Squeeze", (1, 3, 1), axes=[-1], opset=11),
    single("Unsqueeze", (2, 3), [-1, 0]),
    single("Concat", (2, 3), normal(2, 2), axis=-1),
    single("Gather", (2, 3), [[-1, 0]], axis=1),
    single("Slice", (5, 6), [1, -1], [LAST, -LAST], [0, -1], [2, -2]),
    single("Slice", (5, 6), [-9], [-9], [0], [-1]),
    single("Slice", (5, 6), starts=[1], ends=[-1], opset=9),
    single("Pad", (2, 3), pads=[0, 1, 2, 0], value=1.5, opset=9),
    single("Pad", (4, 3), [-1, 2], np.float32(-2), [0]),
    *(single("Pad", (3, 4), [1, 2, 0, 3], mode=mode) for mode in ("reflect", "edge", "wrap")),
]


@pytest.mark.parametrize("model", SINGLES, ids=lambda model: model.graph.node[0].op_type)
def test_each_operator_agrees_with_onnxruntime(model, tmp_path):
    check(with_shape(model), tmp_path)


def test_an_export_that_computes_its_shapes_and_lists_weights_as_inputs(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Constant", [], ["zero"], value_int=0),
        make_node("Constant", [], ["rest"], value=numpy_helper.from_array(np.array([-1]))),
        make_node("Constant", [], ["shift"], value_floats=[0.1, 0.2]),
        make_node("Gather", ["shape", "zero"], ["batch"]),
        make_node("Unsqueeze", ["batch", "rest"], ["first"]),
        make_node("Concat", ["first", "rest"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["flat"]),
        make_node("Transpose", ["w"], ["turned"]),
        make_node("MatMul", ["flat", "turned"], ["product"]),
        make_node("Sub", ["shift", "product"], ["y"]),
    ]
    model = model_of(nodes, ["batch", 2, 3], {"w": normal(2, 6)})
    model.graph.input.append(make_tensor_value_info("w", TensorProto.FLOAT, [2, 6]))
    check(model, tmp_path)


def test_a_network_computes_in_float64_and_checks_its_input(tmp_path):
    network = load_network(saved(perceptron([([[1.0]], [2.0**-40])]), tmp_path))
    assert np.asarray(network([1.0]))[0] == 1 + 2.0**-40
    with pytest.raises(InputError, match="takes 1 inputs"):
        network([1.0, 2.0])


RELU = make_node("Relu", ["x"], ["y"])
REFUSED = {
    "unsupported operator Erf": single("Erf", (2,)),
    "unsupported operator custom.Relu": single("Relu", (2,), domain="custom"),
    "'broadcast' of Add": single("Add", (2,), normal(2), broadcast=1),
    "Unrecognized attribute: data": single("Relu", (2,), data=1),
    "opset 6": single("Relu", (2,), opset=6),
    "kernel_shape": single("MaxPool", IMAGE),
    "MatMul that gives 'y'": single("MatMul", (2,), normal(3, 3)),
    "auto_pad='SAME'": single("Conv", IMAGE, normal(1, 4, 1, 1), auto_pad="SAME"),
    "must be positive": single("MaxPool", IMAGE, kernel_shape=[1, 1], strides=[0, 1]),
    "mode='mirror'": single("Pad", (2,), [1, 1], mode="mirror"),
    "out of range": single("Gather", (2,), [2]),
    "training_mode": single("Dropout", (2,), np.float32(0.5), True),
    "cast": single("Cast", (2,), to=TensorProto.INT64),
    "constant integers": model_of([make_node("Reshape", ["x", "x"], ["y"])], (2,)),
    "NaN": single("Add", (2,), np.float32([1, np.nan])),
    "subnormal": single("Add", (2,), np.array([1, 1e-310])),
    "defined twice": model_of([RELU, RELU], (2,)),
    "reads 'z'": model_of([make_node("Relu", ["z"], ["y"])], (2,)),
    "reads 'y'": model_of([make_node("MaxPool", ["x"], ["z", "y"], kernel_shape=[1, 1])], IMAGE),
    "unknown size": model_of([RELU], (1, "width")),
    "tensor of floats": model_of([RELU], (2,), kind=TensorProto.INT64),
    "exactly one input": model_of([RELU], (2,), {"x": normal(2)}),
    "limit of 10,000,000": single("Pad", (2, 2), [0, 0, 10**6, 10**6]),
    "limit of a million": single("Pad", (2,), [0, 2**63 - 1]),
    "limit of 2,000 nodes": model_of([RELU] * 2001, (2,)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_network(saved(REFUSED[message], tmp_path))


def test_declared_sizes_are_checked_before_anything_is_allocated(tmp_path):
    model = single("Add", (2,), normal(2))
    model.graph.initializer[0].dims[0] = 10**12
    with pytest.raises(InputError, match="limit of 50,000,000 weights"):
        load_network(saved(model, tmp_path))


def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path):
    whole = perceptron([(normal(2, 2), normal(2))] * 2).SerializeToString()
    generator, path, refused = np.random.default_rng(0), tmp_path / "damaged.onnx", 0
    contents = [b"", b"(assert true)", b"\x1f\x8b", *(whole[:end] for end in range(1, len(whole), 17))]
    for place in generator.integers(len(whole), size=150):
        contents.append(whole[:place] + generator.bytes(1) + whole[place + 1 :])
    for content in contents:
        path.write_bytes(content)
        try:
            assert load_network(path).outputs > 0
        except InputError as error:
            refused += "damaged.onnx" in str(error)
    assert refused > 80


@pytest.mark.parametrize(
    "location", ["inside.bin", "../outside.bin", "absolute", "link.bin", "up/outside.bin", "absent.bin"]
)
def test_external_data_is_read_only_from_the_models_folder(location, tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    for file in (folder / "inside.bin", outside):
        file.write_bytes(np.float32([3, 4]).tobytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    model = single("Add", (2,), normal(2))
    (tensor,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, str(outside) if location == "absolute" else location)
    tensor.ClearField("raw_data")
    (path := folder / "network.onnx").write_bytes(model.SerializeToString())
    if location == "inside.bin":
        assert np.asarray(load_network(path)([1, 1])).tolist() == [4, 5]
    else:
        with pytest.raises(InputError, match=r"\.bin|outside model directory"):
            load_network(path)


def test_a_missing_extra_says_how_to_install_it():
    code = (
        "import sys; sys.modules['onnx'] = None; from montecert.cli import main; sys.exit(main(['verify', 'a', 'b']))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert 'pip install ".[onnx]"' in result.stderr
