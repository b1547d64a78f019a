"""Small ONNX files and VNN-LIB texts, and onnxruntime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def model_of(nodes, shape, constants=None, opset=17, outputs=("y",), kind=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def saved(model, folder):
    onnx.save(model, folder / "network.onnx")
    return folder / "network.onnx"


def perceptron(layers, activation="Relu"):
    """Layers of (weights shaped (inputs, outputs), biases), with the activation between them."""
    nodes, constants, last = [], {}, "x"
    for at, (weights, biases) in enumerate(layers):
        constants |= {f"w{at}": np.float32(weights), f"b{at}": np.float32(biases)}
        nodes.append(helper.make_node("Gemm", [last, f"w{at}", f"b{at}"], ["y" if at == len(layers) - 1 else f"z{at}"]))
        if at < len(layers) - 1:
            nodes.append(helper.make_node(activation, [f"z{at}"], [last := f"a{at}"]))
    return model_of(nodes, [1, len(layers[0][0])], constants)


def run_oracle(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    (entry,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in entry.shape]
    return session.run(None, {entry.name: np.float32(inputs).reshape(shape)})


def declarations(inputs, outputs):
    names = [f"X_{at}" for at in range(inputs)] + [f"Y_{at}" for at in range(outputs)]
    return "".join(f"(declare-const {name} Real)\n" for name in names)


def box_property(lower, upper, outputs, unsafe):
    sides = (
        f"(assert (>= X_{at} {low}))\n(assert (<= X_{at} {high}))\n"
        for at, (low, high) in enumerate(zip(lower, upper, strict=True))
    )
    return f"{declarations(len(lower), outputs)}{''.join(sides)}(assert {unsafe})\n"
