"""Bounds on JAX functions over boxes, which hold in spite of rounding."""

from montecert.intervals._constants import load
from montecert.intervals._enclose import enclose, enclosure, rewritten
from montecert.intervals._evaluation import evaluate
from montecert.intervals._interval import round_down, round_up
from montecert.intervals._movement import MOVES
from montecert.intervals._program import Program, Step, UnsupportedOperationError, Value, needed
from montecert.intervals._result import Enclosure
from montecert.intervals._self_test import engine_hypothesis
from montecert.intervals._tracing import Traced, trace

__all__ = [
    "MOVES",
    "Enclosure",
    "Program",
    "Step",
    "Traced",
    "UnsupportedOperationError",
    "Value",
    "enclose",
    "enclosure",
    "engine_hypothesis",
    "evaluate",
    "load",
    "needed",
    "rewritten",
    "round_down",
    "round_up",
    "trace",
]
