"""The verbs that users call: choose a route, then drive it."""

from montecert.runs._fit import fit

__all__ = ["fit"]
