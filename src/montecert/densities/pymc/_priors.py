"""What can be read from a PyMC distribution: its kind, and the form of a prior that can make a layer."""

from typing import Any, Literal

import pytensor.tensor as pt
from pymc import Flat, HalfFlat, NegativeBinomial
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.transforms import ZeroSumTransform, _default_transform
from pytensor.graph import ancestors

Kind = Literal["shifted", "stretched", "correlated"]

# By the names of a distribution and its transform: the kind of prior, and where its location and scale lie among its
# parameters.
_FORMS: dict[tuple[str, str | None], tuple[Kind, int | None, int]] = {
    **{(name, None): ("shifted", -2, -1) for name in ("normal", "t", "cauchy", "laplace", "logistic")},
    ("lognormal", "log"): ("shifted", -2, -1),
    ("ZeroSumNormal", "zerosum"): ("shifted", None, 0),
    **{
        (name, "log"): ("stretched", None, -1)
        for name in ("halfnormal", "halfcauchy", "halfstudentt", "exponential", "gamma")
    },
    **{(name, None): ("correlated", -2, -1) for name in ("multivariate_normal", "multivariate_studentt")},
}


def is_flat(variable: Any) -> bool:
    """Whether its prior is improper."""
    return isinstance(getattr(variable.owner.op, "core_op", variable.owner.op), Flat | HalfFlat)


def is_negative_binomial(variable: Any) -> bool:
    """Whether it has that law."""
    return type(variable.owner.op) is type(NegativeBinomial.rv_op)


def zero_sum_scale(model: Any, variable: Any) -> Any:
    """The scale of a zero-sum normal law with PyMC's own transform, whose free coordinates are independent normals."""
    law, transform = variable.owner.op, model.rvs_to_transforms[variable]
    if type(law) is not ZeroSumNormalRV or type(transform) is not ZeroSumTransform:
        return None
    usual = transform.zerosum_axes == _default_transform(law, variable).zerosum_axes
    return law.dist_params(variable.owner)[0] if usual else None


def bounded_variables(model: Any) -> set[Any]:
    """The free variables whose transform to an interval can be dropped without changing the model."""
    # A model may read a transformed value itself, as a Jacobian written by hand does.
    read = set(ancestors(model.basic_RVs + model.potentials + model.deterministics))
    return {one for one in model.free_RVs if _has_own_interval(model, one) and model.rvs_to_values[one] not in read}


def _has_own_interval(model: Any, variable: Any) -> bool:
    """Whether it has PyMC's own transform for an interval. One that the user gave may narrow the support."""
    transform = model.rvs_to_transforms.get(variable)
    if getattr(transform, "name", "") not in ("interval", "logodds"):
        return False
    default = _default_transform(variable.owner.op, variable)
    codes = [getattr(getattr(one, "args_fn", None), "__code__", None) for one in (transform, default)]
    return transform is default or (codes[0] is not None and codes[0] is codes[1])


def prior_graphs(model: Any, variable: Any) -> tuple[Kind, Any, Any] | None:
    """The kind, location and scale of a free variable's prior, if its form is known and its scale is random."""
    node, transform = variable.owner, model.rvs_to_transforms.get(variable)
    # A variable from `pymc.dims` wraps the ordinary distribution.
    law = getattr(node.op, "core_op", node.op)
    transform_name = None if transform is None else getattr(transform, "name", "")
    form = _FORMS.get((getattr(law, "name", ""), transform_name))
    if form is None:
        return None
    kind, location_place, scale_place = form
    if law is node.op:
        parameters = law.dist_params(node)
    elif kind != "correlated" and scale_place < 0:
        parameters = [_aligned(parameter, variable.dims) for parameter in node.inputs[location_place or scale_place :]]
    else:
        return None
    scale = parameters[scale_place]
    if set(model.free_RVs).isdisjoint(ancestors([scale])):
        return None
    location = pt.zeros(()) if location_place is None else parameters[location_place]
    return kind, location, pt.linalg.cholesky(scale) if kind == "correlated" else scale


def _aligned(parameter: Any, dims: tuple[str, ...]) -> Any:
    return parameter.values.dimshuffle([parameter.dims.index(dim) if dim in parameter.dims else "x" for dim in dims])
