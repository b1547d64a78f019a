"""Read an ONNX file into a `Network`."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from montecert.errors import InputError
from montecert.networks._files import read_limited
from montecert.networks._network import MOST_NEURONS, Graph, Network, Node, output_count
from montecert.networks._operators import FLOAT_TYPES, OPERATORS

MOST_MEGABYTES = 200
MOST_WEIGHTS = 50_000_000
MOST_NODES = 2000
_OLDEST_OPSET = 7
_STANDARD = ("", "ai.onnx")
_KEYWORDS = {name: set(inspect.signature(function).parameters) for name, function in OPERATORS.items()}
_KEYWORDS["Constant"] = {"value", "value_float", "value_floats", "value_int", "value_ints"}


def _check_operators(model: onnx.ModelProto) -> None:
    names = {node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}" for node in model.graph.node}
    if unknown := sorted(map(str, names - _KEYWORDS.keys())):
        raise InputError(
            f"unsupported operator {', '.join(unknown[:10])}. Those supported are {', '.join(sorted(_KEYWORDS))}."
        )
    opset = max((one.version for one in model.opset_import if one.domain in _STANDARD), default=0)
    if not _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise InputError(
            f"opset {opset} is outside those supported, {_OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}."
        )
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name.lower() not in _KEYWORDS[node.op_type]:
                raise InputError(f"the attribute {attribute.name!r} of {node.op_type} is not supported.")
        node.domain = ""
        if node.op_type != "Constant":
            onnx.checker.check_node(node, context)


def _attribute(attribute: onnx.AttributeProto) -> tuple[str, Any]:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"the attribute {attribute.name!r} is NaN.")
    value = value.decode() if isinstance(value, bytes) else value
    return attribute.name.lower(), tuple(value) if isinstance(value, list) else value


def _constants(graph: onnx.GraphProto, folder: Path) -> dict[str, Any]:
    """The initializers and the outputs of Constant nodes, as float64 or int64."""
    sources: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
    for node in graph.node:
        if node.op_type == "Constant":
            if len(node.attribute) != 1 or len(node.output) != 1:
                raise InputError("a Constant needs one value and one output.")
            sources.append((node.output[0], onnx.helper.get_attribute_value(node.attribute[0])))
    if sum(abs(math.prod(one.dims)) for _, one in sources if isinstance(one, onnx.TensorProto)) > MOST_WEIGHTS:
        raise InputError(f"there are more than the limit of {MOST_WEIGHTS:,} weights.")
    constants = {}
    for name, source in sources:
        # onnx refuses external data outside the folder, by an absolute path, by ".." or by a link.
        tensor = isinstance(source, onnx.TensorProto)
        array = onnx.numpy_helper.to_array(source, str(folder)) if tensor else np.array(source)
        if name in constants:
            raise InputError(f"{name!r} is defined twice.")
        if array.dtype.kind not in "fib":
            raise InputError(f"{name!r} has the unsupported type {array.dtype}.")
        if not np.isfinite(array).all():
            raise InputError(f"{name!r} holds a NaN or an infinite value.")
        constants[name] = array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        if ((array != 0) & (np.abs(array) < np.finfo(np.float64).tiny)).any():
            raise InputError(f"{name!r} holds a subnormal float64, which JAX would read as zero.")
    return constants


def _input(graph: onnx.GraphProto, constants: dict[str, Any]) -> tuple[str, tuple[int, ...], Any]:
    """The name, shape and type of the one input that is not a weight."""
    inputs = [one for one in graph.input if one.name not in constants]
    if len(inputs) != 1:
        raise InputError(f"the graph needs exactly one input, but has {[one.name for one in inputs[:10]]}.")
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    if tensor.elem_type not in FLOAT_TYPES or not tensor.HasField("shape"):
        raise InputError(f"the input {name!r} must be a tensor of floats with a declared shape.")
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if any(size < 1 for size in sizes[1:]):
        raise InputError(f"only the first axis of the input {name!r}, the batch, may have an unknown size.")
    shape = tuple(max(size, 1) for size in sizes)
    if math.prod(shape) > MOST_NEURONS:
        raise InputError(f"the input {name!r} has more than the limit of {MOST_NEURONS:,} values.")
    return name, shape, FLOAT_TYPES[tensor.elem_type]


def _nodes(graph: onnx.GraphProto, defined: set[str]) -> tuple[Node, ...]:
    def require(names: list[str], reader: str) -> None:
        if absent := [name for name in names if name not in defined]:
            raise InputError(f"{reader} reads {absent[0]!r}, which is not the first output of an earlier node.")

    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            continue
        if node.op_type == "BatchNormalization" and any(node.output[1:]):
            raise InputError("BatchNormalization in training mode is not supported.")
        require([name for name in node.input if name], node.op_type)
        if node.output[0] in defined:
            raise InputError(f"{node.output[0]!r} is defined twice.")
        defined.add(node.output[0])
        nodes.append(Node(node.op_type, tuple(node.input), node.output[0], tuple(map(_attribute, node.attribute))))
    require([output.name for output in graph.output], "the graph's output")
    return tuple(nodes)


def _translate(model: onnx.ModelProto, folder: Path) -> Network:
    if len(model.graph.node) > MOST_NODES:
        raise InputError(f"there are more than the limit of {MOST_NODES:,} nodes.")
    _check_operators(model)
    constants = _constants(model.graph, folder)
    name, shape, input_type = _input(model.graph, constants)
    weights = {key: value for key, value in constants.items() if value.dtype.kind == "f"}
    graph = Graph(
        name,
        shape,
        tuple(output.name for output in model.graph.output),
        _nodes(model.graph, {name, *constants}),
        tuple((key, value.shape, value.tobytes()) for key, value in constants.items() if key not in weights),
        tuple((key, value.shape) for key, value in weights.items()),
    )
    return Network(graph, weights, shape, input_type, output_count(graph))


def read_network(path: Path) -> Network:
    """The network in an ONNX file."""
    try:
        model = onnx.load_model_from_string(read_limited(path, MOST_MEGABYTES))
    except DecodeError:
        raise InputError(f"{str(path)!r} is not an ONNX file, or is damaged or cut short.") from None
    if not model.graph.output:
        raise InputError(f"{str(path)!r} is not an ONNX network: it has no graph with an output.")
    try:
        return _translate(model, path.absolute().parent)
    except InputError as error:
        raise InputError(f"In {str(path)!r}, {error}") from None
    except (onnx.checker.ValidationError, ValueError, TypeError, KeyError, OSError) as error:
        raise InputError(f"{str(path)!r} is malformed: {' '.join(str(error).split())[:300]}") from None
