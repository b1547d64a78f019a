"""Neural networks: read ONNX and VNN-LIB files, and decide a property by branch and bound."""

from montecert.networks._counterexamples import Counterexample
from montecert.networks._network import Network
from montecert.networks._verification import Verdict, Verification, load_network, verify

__all__ = ["Counterexample", "Network", "Verdict", "Verification", "load_network", "verify"]
