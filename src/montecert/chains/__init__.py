"""Markov chains and their diagnostics. Importing this package loads neither JAX nor SciPy."""

from montecert.chains._diagnostics import FEW, Diagnostics, diagnose
from montecert.chains._mixing import binary_units, indicator_sizes

__all__ = ["FEW", "Diagnostics", "binary_units", "diagnose", "indicator_sizes"]
