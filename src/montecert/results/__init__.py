"""`Posterior`: draws, their certificates and their report."""

from montecert.results._draws import Draws
from montecert.results._posterior import Posterior, check_fraction
from montecert.results._record import Run

__all__ = ["Draws", "Posterior", "Run", "check_fraction"]
