"""auto_LiRPA 0.3, its last packaged release, run on a current PyTorch."""

import sys
import types
import warnings

import numpy as np
import torch
import torch.onnx.symbolic_helper
import torch.onnx.utils
from torch import nn
from torch.jit import _script
from torch.onnx._internal.torchscript_exporter import _globals, symbolic_helper, utils

from .networks import PADDING, STRIDE


def _import_library():
    """Put back the names of NumPy and PyTorch that it uses and that have moved."""
    sys.modules["numpy.lib.arraysetops"] = types.SimpleNamespace(isin=np.isin)
    torch.jit.script = _script.script
    torch._C.Node.__getitem__ = symbolic_helper._node_get
    exporter = sys.modules["torch.onnx.utils"], sys.modules["torch.onnx.symbolic_helper"]
    exporter[0]._optimize_graph = utils._optimize_graph
    exporter[1]._set_opset_version = lambda number: setattr(_globals.GLOBALS, "export_onnx_opset_version", number)
    # It switches warnings back on as it loads.
    with warnings.catch_warnings(record=True):
        import auto_LiRPA
    return auto_LiRPA


_LIBRARY = _import_library()
_THREADS = torch.get_num_threads()


def _module(network):
    modules = []
    for weights, bias in network.layers:
        outputs, inputs, *kernel = weights.shape
        layer = nn.Conv2d(inputs, outputs, kernel, STRIDE, PADDING) if kernel else nn.Linear(inputs, outputs)
        layer.load_state_dict({"weight": torch.from_numpy(weights), "bias": torch.from_numpy(bias)})
        if modules and not kernel and isinstance(modules[-2], nn.Conv2d):
            modules.append(nn.Flatten())
        modules += [layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def peer_calls(network, method, lower, upper):
    """A function that returns the bounds, for each setting that may be the fastest."""
    lower, upper = torch.from_numpy(lower), torch.from_numpy(upper)
    torch.set_default_dtype(lower.dtype)
    centre = (lower + upper) / 2
    box = _LIBRARY.BoundedTensor(centre, _LIBRARY.PerturbationLpNorm(norm=np.inf, x_L=lower, x_U=upper))

    def call(threads, **options):
        with warnings.catch_warnings(action="ignore"):
            module = _LIBRARY.BoundedModule(_module(network), centre, bound_opts=options)
        module.eval()

        @torch.no_grad()
        def bounds():
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            return module.compute_bounds(x=(box,), method={"interval": "IBP", "crown": "CROWN"}[method])

        return bounds

    calls = [call(_THREADS), call(1)]
    if method == "crown":
        calls.append(call(_THREADS, sparse_intermediate_bounds=False, sparse_conv_intermediate_bounds=False))
        if len(network.shape) > 1:
            calls.append(call(_THREADS, conv_mode="matrix"))
    return calls
