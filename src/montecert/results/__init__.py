"""`Posterior`: draws, their certificates and their report.

Importing this package loads only NumPy, because pandas, SciPy and xarray each take longer than a small run.
"""

from montecert.results._annealed import Annealed
from montecert.results._draws import Draws
from montecert.results._effects import Effects
from montecert.results._posterior import Posterior
from montecert.results._record import ChainRun, ExactRun, Mode, Pointwise, Stop, library_versions
from montecert.results._score_record import ScoreRun
from montecert.results._summary import LEVELS

__all__ = [
    "LEVELS",
    "Annealed",
    "ChainRun",
    "Draws",
    "Effects",
    "ExactRun",
    "Mode",
    "Pointwise",
    "Posterior",
    "ScoreRun",
    "Stop",
    "library_versions",
]
