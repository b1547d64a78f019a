"""Bounds on JAX functions over boxes, which hold in spite of rounding."""

from montecert.intervals._constants import load
from montecert.intervals._enclose import enclose, enclosure, rewritten
from montecert.intervals._interval import round_down, round_up
from montecert.intervals._program import Program, UnsupportedOperationError
from montecert.intervals._result import Enclosure
from montecert.intervals._self_test import engine_hypothesis
from montecert.intervals._tracing import trace

__all__ = [
    "Enclosure",
    "Program",
    "UnsupportedOperationError",
    "enclose",
    "enclosure",
    "engine_hypothesis",
    "load",
    "rewritten",
    "round_down",
    "round_up",
    "trace",
]
