"""Linear relaxation (CROWN) of a traced program, sound in floating point. docs/relaxation.md has the proof."""

from montecert.intervals.linear._relaxation import Linear, Relaxation, relax, tighten

__all__ = ["Linear", "Relaxation", "relax", "tighten"]
