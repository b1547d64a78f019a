"""Tables, formulas, families and priors, all ending in one `Target`.

This file exports only what samplers see, so that they load neither pandas nor formulae.
"""

from montecert.models._gaussian import GaussianModel, GroupTerm
from montecert.models._priors import CoefficientPrior, ScaleLaw, ScalePrior, prior_ridges
from montecert.models._ridges import Ridge, RidgeSum, gram

Target = RidgeSum | GaussianModel

__all__ = [
    "CoefficientPrior",
    "GaussianModel",
    "GroupTerm",
    "Ridge",
    "RidgeSum",
    "ScaleLaw",
    "ScalePrior",
    "Target",
    "gram",
    "prior_ridges",
]
