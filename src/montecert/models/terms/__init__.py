"""Scalar terms of no known family, proved convex with intervals. JAX is loaded only when one is read."""

from montecert.models.terms._ridge import convex_term
from montecert.models.terms._shape import TermShape

__all__ = ["TermShape", "convex_term"]
