"""Read a user's own log density as a `Target` for the exact routes. Importing this loads JAX."""

from montecert.structure._audit import READ, audit, log_density
from montecert.structure._readings import Reading, readings

__all__ = ["READ", "Reading", "audit", "log_density", "readings"]
