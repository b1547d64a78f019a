"""Any model as one flat JAX log density. Importing this loads JAX, but neither NumPyro nor PyMC."""

from montecert.densities._density import Density, Layer, Model, Observed

__all__ = ["Density", "Layer", "Model", "Observed"]
