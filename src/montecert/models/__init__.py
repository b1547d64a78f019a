"""Tables, formulas, families and priors, ending in a `Target` for the exact routes or a `Density` for chains.

Tables and formulas are in `regression`, so that samplers load neither pandas nor formulae.
"""

from montecert.models._arrays import library
from montecert.models._bounded import MOST_BOUNDED_DIMENSIONS, BoundedDensity, checked_box
from montecert.models._counts import GroupedModel, NegativeBinomialModel
from montecert.models._description import Description
from montecert.models._deviance import Deviance
from montecert.models._gaussian import GaussianModel, GroupTerm
from montecert.models._levels import LevelRidge, LevelSum, ShiftedRidge
from montecert.models._priors import CoefficientPrior, ScalePrior, joint_prior, prior_ridges
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge, gram
from montecert.models._rows import identical_rows
from montecert.models._scale_laws import HalfStudent, LogNormal, PowerGamma, ScaleLaw
from montecert.models._shapes import (
    SOFTNESS,
    Absolute,
    CentredExponential,
    Exponential,
    Probit,
    Shape,
    Softplus,
    Square,
    StudentLog,
)
from montecert.models._summary import orthonormalise

Target = RidgeSum | GaussianModel | GroupedModel | NegativeBinomialModel | BoundedDensity

__all__ = [
    "MOST_BOUNDED_DIMENSIONS",
    "SOFTNESS",
    "Absolute",
    "BoundedDensity",
    "CentredExponential",
    "CoefficientPrior",
    "Description",
    "Deviance",
    "Exponential",
    "GaussianModel",
    "GroupTerm",
    "GroupedModel",
    "HalfStudent",
    "LevelRidge",
    "LevelSum",
    "LogNormal",
    "NegativeBinomialModel",
    "PowerGamma",
    "Probit",
    "Ridge",
    "RidgeSum",
    "ScaleLaw",
    "ScalePrior",
    "Shape",
    "ShiftedRidge",
    "Softplus",
    "Square",
    "StudentLog",
    "Target",
    "checked_box",
    "gram",
    "identical_rows",
    "joint_prior",
    "library",
    "orthonormalise",
    "prior_ridges",
]
