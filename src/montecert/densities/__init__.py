"""Any model as one flat JAX log density. Importing this loads JAX, but neither NumPyro nor PyMC."""

from montecert.densities._batching import ELEMENTWISE, batch, bind
from montecert.densities._checks import check_graph
from montecert.densities._constants import fold, perturbed, possible_rounding
from montecert.densities._density import Density, Layer, Model, Observed
from montecert.densities._float64 import float64, note_conversion, retrying
from montecert.densities._function import density_of
from montecert.densities._graph import Graph, Step, Value, inside, needed, trace
from montecert.densities._ideal import negative_binomial
from montecert.densities._indices import check_indices

__all__ = [
    "ELEMENTWISE",
    "Density",
    "Graph",
    "Layer",
    "Model",
    "Observed",
    "Step",
    "Value",
    "batch",
    "bind",
    "check_graph",
    "check_indices",
    "density_of",
    "float64",
    "fold",
    "inside",
    "needed",
    "negative_binomial",
    "note_conversion",
    "perturbed",
    "possible_rounding",
    "retrying",
    "trace",
]
