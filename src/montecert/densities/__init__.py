"""Any model as one flat JAX log density. Importing this loads JAX, but neither NumPyro nor PyMC."""

from montecert.densities._batching import batch
from montecert.densities._checks import check_graph
from montecert.densities._constants import possible_rounding
from montecert.densities._density import Density, Layer, Model, Observed
from montecert.densities._float64 import float64, retrying
from montecert.densities._function import from_function
from montecert.densities._graph import Graph, trace
from montecert.densities._indices import check_indices

__all__ = [
    "Density",
    "Graph",
    "Layer",
    "Model",
    "Observed",
    "batch",
    "check_graph",
    "check_indices",
    "float64",
    "from_function",
    "possible_rounding",
    "retrying",
    "trace",
]
