"""From a PyMC model's graphs to a `Density`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from numpy.typing import ArrayLike, NDArray
from pymc import Normal, logp
from pymc.distributions.transforms import Interval, circular
from pymc.initial_point import make_initial_point_expression
from pytensor.graph import graph_replace
from pytensor.scalar import Cast

from montecert.densities._density import Density
from montecert.densities._graph import site_scope
from montecert.densities._ideal import failures_before
from montecert.densities.pymc._graphs import Evaluation
from montecert.densities.pymc._priors import (
    bounded_variables,
    is_flat,
    is_negative_binomial,
    prior_graphs,
    zero_sum_scale,
)
from montecert.densities.pymc._rewrites import FOR_JAX, FOR_NUMPY, interpreting, rewritten, scalar_operation
from montecert.densities.sites import (
    Keep,
    Output,
    Prior,
    Program,
    Site,
    Sites,
    assemble,
    check_counted_once,
    check_finite,
    check_observations,
    check_round_trip,
    discrete_latent,
    no_latents,
    read_init,
)
from montecert.errors import InputError
from montecert.rounding import Floats
from montecert.variables import Axis, numbered

# The graphs of a model, by their part (such as "term", "value", "data" or "scale") and the site's name.
Graphs = dict[tuple[str, str], Any]


def pymc_density(model: Any, init: Mapping[str, ArrayLike] | None, *, ideal: bool = False) -> Density:
    """Rewrite all of the model's graphs together, and trace them once. `ideal` replaces laws that hide their form."""
    _check_latents(model)
    # PyMC wraps an angle around the whole line, on which its density is periodic and so has no finite mass.
    if angles := [one for one, transform in model.rvs_to_transforms.items() if type(transform) is type(circular)]:
        model = _with_transforms(model, dict.fromkeys(angles, Interval(-np.pi, np.pi)))
    with interpreting():
        starts = _starts(model, init)
        # With every length known, the rewrites leave no arithmetic on shapes for JAX.
        inputs = [pt.tensor(dtype="float64", shape=start.shape) for start in starts]
        replacements = {old: _like(old, new) for old, new in zip(model.value_vars, inputs, strict=True)}
        graphs, kinds = _graphs(model, ideal=ideal)
        graphs = dict(zip(graphs, rewritten(list(graphs.values()), replacements, FOR_JAX), strict=True))
        program = Program(partial(_describe, model, graphs, kinds, inputs), [start.shape for start in starts])
    return assemble(
        program,
        np.concatenate([start.ravel() for start in starts], dtype=np.float64),
        None if ideal else partial(_plain_density, model),
        partial(_unconstrain, model),
    )


def _unconstrain(model: Any, given: Mapping[str, Array]) -> list[Array]:
    inputs = [pt.tensor(dtype="float64", shape=value.shape) for value in given.values()]
    pairs = [(one, model.rvs_to_transforms[one]) for one in model.free_RVs]
    # A transform's ends may be other variables, so all are replaced at once.
    graphs = [_plain(transform.forward(one, *one.owner.inputs) if transform else one) for one, transform in pairs]
    replacements = {old: _like(old, new) for old, new in zip(model.free_RVs, inputs, strict=True)}
    evaluate = Evaluation(dict(zip(inputs, given.values(), strict=True)))
    with interpreting():
        graphs = rewritten(graph_replace(graphs, replacements, strict=False), {}, FOR_JAX)
        return [evaluate(graph, name) for graph, name in zip(graphs, given, strict=True)]


def _with_transforms(model: Any, transforms: Mapping[Any, Any]) -> Any:
    # PyMC's own ways to copy a model refuse a nested one, and one that has initial values.
    view = object.__new__(type(model))
    vars(view).update(vars(model), rvs_to_transforms={**model.rvs_to_transforms, **transforms})
    return view


def _plain_density(model: Any) -> Density:
    return pymc_density(_with_transforms(model, dict.fromkeys(bounded_variables(model))), None, ideal=True)


def _check_latents(model: Any) -> None:
    if not model.free_RVs:
        raise no_latents()
    for variable, value in zip(model.free_RVs, model.value_vars, strict=True):
        if np.dtype(value.dtype).kind != "f":
            raise discrete_latent(variable.name)
        if "float32" in (variable.dtype, value.dtype):
            raise InputError(
                f"{variable.name!r} is float32, so PyMC has already rounded the model's data and constants. Build the "
                'model with pytensor.config.floatX = "float64".'
            )


def _starts(model: Any, init: Mapping[str, ArrayLike] | None) -> list[NDArray[Any]]:
    """The unconstrained starting value of each free variable."""
    starts, constrained = _initial_point(model, {})
    given = read_init(init, {name: value.shape for name, value in constrained.items()})
    if given:
        starts, constrained = _initial_point(model, given)
        for name in filter(given.__contains__, starts):
            check_round_trip(name, given[name], starts[name], constrained[name])
    return list(starts.values())


def _initial_point(model: Any, given: Mapping[str, Floats]) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
    """PyMC's initial point, unconstrained and constrained."""
    chosen = {variable: given[variable.name] for variable in model.free_RVs if variable.name in given}
    expression = partial(
        make_initial_point_expression,
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values | chosen,
    )
    graphs = [_plain(graph) for transformed in (True, False) for graph in expression(return_transformed=transformed)]
    names = [variable.name for variable in model.free_RVs]
    evaluate = Evaluation({}, random=True)
    arrays = [np.asarray(evaluate(*pair)) for pair in zip(rewritten(graphs, {}, FOR_NUMPY), names * 2, strict=True)]
    return dict(zip(names, arrays, strict=False)), dict(zip(names, arrays[len(names) :], strict=True))


def _graphs(model: Any, *, ideal: bool) -> tuple[Graphs, dict[str, Any]]:
    """The graphs, as functions of the value variables, and the kind of each prior that they describe."""
    random: Graphs = {("value", variable.name): variable for variable in model.free_RVs + model.deterministics}
    kinds = {}
    for variable in model.free_RVs:
        if prior := prior_graphs(model, variable):
            kinds[variable.name], random["location", variable.name], random["scale", variable.name] = prior
    for variable in filter(is_negative_binomial, model.observed_RVs if ideal else []):
        random["shape", variable.name], random["chance", variable.name] = variable.owner.op.dist_params(variable.owner)
    for variable in model.free_RVs if ideal else []:
        if (scale := zero_sum_scale(model, variable)) is not None:
            random["zero-sum scale", variable.name] = scale
    graphs = dict(zip(random, model.replace_rvs_by_values(list(random.values())), strict=True))
    for variable in model.observed_RVs:
        data = model.rvs_to_values[variable]
        _check_declared_shapes(variable, data)
        # Look behind the cast that would truncate fractional counts.
        graphs["data", variable.name] = data.owner.inputs[0] if isinstance(scalar_operation(data), Cast) else data
    sites = model.free_RVs + model.observed_RVs + model.potentials
    try:
        terms = model.logp(sites, sum=False)
    except (NotImplementedError, RuntimeError, ValueError) as error:
        raise InputError(f"PyMC cannot derive the model's log density: {error}") from error
    graphs |= {("term", site.name): term for site, term in zip(sites, terms, strict=True)}
    for name in [name for part, name in graphs if part == "zero-sum scale"]:
        # PyMC's own density tests the sum against a tolerance, which no reading can decide.
        law = Normal.dist(0.0, graphs.pop(("zero-sum scale", name)))
        graphs["term", name] = logp(law, model.rvs_to_values[model[name]], warn_rvs=False)
    return {key: _plain(graph) for key, graph in graphs.items()}, kinds


def _check_declared_shapes(variable: Any, data: Any) -> None:
    """Where the shapes are known in advance, PyMC fails on such a broadcast without saying which site it is."""
    law = variable.owner.op
    if not getattr(law, "ndims_params", None) or None in data.type.shape:
        return
    observed = data.type.shape[: data.ndim - law.ndim_supp]
    pairs = zip(law.dist_params(variable.owner), law.ndims_params, strict=True)
    batches = [[length or 1 for length in one.type.shape[: one.ndim - core]] for one, core in pairs]
    try:
        counted = np.broadcast_shapes(observed, *batches)
    except ValueError as error:
        raise InputError(f"The observations and parameters of {variable.name!r} differ in shape: {error}") from error
    check_counted_once(variable.name, observed, counted)


def _describe(
    model: Any, graphs: Graphs, kinds: Mapping[str, Any], inputs: Sequence[Any], arrays: Sequence[Array], keep: Keep
) -> Sites:
    evaluate = Evaluation(dict(zip(inputs, arrays, strict=True)))
    found = {}
    for (part, name), graph in graphs.items():
        with site_scope(name):
            found[part, name] = evaluate(graph, name)
    for name in [name for part, name in found if part == "chance"]:
        found["term", name] = failures_before(*(found[part, name] for part in ("data", "chance", "shape")))
    sites = Sites()
    sites.flat_priors = [variable.name for variable in model.free_RVs if is_flat(variable)]
    sites.disguised = (
        bool(bounded_variables(model))
        or any(map(is_negative_binomial, model.observed_RVs))
        or any(zero_sum_scale(model, one) is not None for one in model.free_RVs)
    )
    for place, variable in enumerate(model.free_RVs):
        name = variable.name
        sites.latents.append(_site(model, name, keep(found["value", name])))
        if name in kinds:
            sites.priors[place] = Prior(kinds[name], keep(found["location", name]), keep(found["scale", name]))
    sites.deterministics = [_site(model, one.name, keep(found["value", one.name])) for one in model.deterministics]
    sites.terms = {name: keep(jnp.sum(term)) for (part, name), term in found.items() if part == "term"}
    for variable in model.observed_RVs:
        name, pointwise = variable.name, keep(found["term", variable.name])
        sites.likelihoods.append(_site(model, name, pointwise))
        if (data := keep(found["data", name]).constant) is None:
            continue
        sites.data[name] = data.copy()
        check_counted_once(name, data.shape[: len(pointwise.shape)], pointwise.shape)
        check_finite(name, data)
        if np.dtype(variable.dtype).kind != "f":
            check_observations(name, data, data % 1 == 0, "not a whole number")
        problem = "outside the support of its distribution"
        check_observations(name, data, ~evaluate.impossible(graphs["term", name]), problem)
    return sites


def _site(model: Any, name: str, value: Output) -> Site:
    axes = list(numbered(value.shape))
    for place, dim in enumerate(model.named_vars_to_dims.get(name, ())[: len(axes)]):
        labels = model.coords.get(dim)
        if labels is None:
            axes[place] = Axis(axes[place].labels, dim)
        elif len(labels) == value.shape[place]:
            plain = (label.item() if isinstance(label, np.str_ | np.number) else label for label in labels)
            axes[place] = Axis(tuple(plain), dim)
    return Site(name, value, tuple(axes))


def _plain(graph: Any) -> Any:
    """An ordinary tensor, for one from `pymc.dims`."""
    return graph.values if hasattr(graph.type, "dims") else graph


def _like(old: Any, new: Any) -> Any:
    if not hasattr(old.type, "dims"):
        return new
    from pytensor.xtensor import as_xtensor

    return as_xtensor(new, dims=old.type.dims)
