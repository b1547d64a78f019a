"""Neural networks: read ONNX and VNN-LIB files, and decide a property by branch and bound."""

from montecert.networks._network import Network
from montecert.networks._onnx import load_network

__all__ = ["Network", "load_network"]
