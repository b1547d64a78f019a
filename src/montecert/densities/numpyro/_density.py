"""From a NumPyro model's trace to a `Density`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import ArrayLike
from numpyro import distributions
from numpyro.distributions import constraints

from montecert.densities._density import Density
from montecert.densities._graph import site_scope
from montecert.densities._user_code import explained
from montecert.densities.numpyro._laws import excused, ideal_law, parameter_conditions, prior_of, unchecked, unwrapped
from montecert.densities.numpyro._missing import has_other_mask, observed_twin, unmasked
from montecert.densities.numpyro._runs import (
    Message,
    Runner,
    at_step,
    free_shape,
    is_bounded,
    is_latent,
    prepare,
)
from montecert.densities.sites import (
    Keep,
    Output,
    Program,
    Shape,
    Site,
    Sites,
    assemble,
    check_counted_once,
    check_finite,
    check_observations,
    check_round_trip,
    read_init,
)
from montecert.errors import InputError, NoExactRouteError
from montecert.rounding import Floats
from montecert.variables import Axis, numbered


@dataclass(frozen=True)
class _Observation:
    name: str
    law: str
    value: Output
    counted: Output
    in_support: Output


def numpyro_density(
    model: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any], init: Mapping[str, ArrayLike] | None
) -> Density:
    """Trace the model once for its shapes, and once for everything else."""
    return _density(*prepare(model, args, kwargs), init)


def _density(runner: Runner, shapes: Mapping[str, Shape], init: Mapping[str, ArrayLike] | None) -> Density:
    observations: list[_Observation] = []
    program = Program(
        partial(_describe, runner, list(shapes), observations), list(shapes.values()), checked=not runner.plain
    )
    _check_data(program, observations)
    given = read_init(init, {site.name: site.value.shape for site in program.description.latents})
    start = _start(runner, given) if given and not runner.plain else np.zeros(sum(program.sizes))
    plain = None if runner.plain else partial(_density, replace(runner, plain=True), shapes, None)
    return assemble(program, start, plain, partial(_unconstrain, runner))


def _describe(
    runner: Runner, names: Sequence[str], observations: list[_Observation], arrays: Sequence[Array], keep: Keep
) -> Sites:
    free = dict(zip(names, arrays, strict=True))
    with explained("The NumPyro model"):
        trace = runner.run(lambda site, _: at_step(site, free[site["name"]]))
    sites = Sites()
    observations.clear()
    for name, site in trace.items():
        with explained(f"The site {name!r}"), site_scope(name):
            if site["type"] == "deterministic":
                _add_deterministic(sites, site, keep)
            elif is_latent(site):
                if (twin := observed_twin(trace, name)) and has_other_mask(site, twin):
                    if runner.plain:
                        raise NoExactRouteError(f"No exact route: {name!r} has both obs_mask and another mask.")
                    sites.disguised = True
                    sites.notes.append(f"The missing values in {name!r} keep their law even where they are masked.")
                _add_latent(sites, unmasked(site) if twin else site, keep)
                sites.disguised |= is_bounded(site)
                if runner.plain and is_bounded(site):
                    sites.conditions.append((name, keep(site["fn"].support(site["value"]))))
            else:
                observations += _add_observed(sites, site, keep, ideal=runner.plain)
    return sites


def _add_deterministic(sites: Sites, site: Message, keep: Keep) -> None:
    value = site["value"]
    if isinstance(value, list | tuple) and len({jnp.shape(leaf) for leaf in jax.tree.leaves(value)}) == 1:
        value = jnp.asarray(value)
    if (value if isinstance(value, Array) else np.asarray(value)).dtype.kind in "biuf":
        sites.deterministics.append(_site(site, keep(value), 0))
    else:
        sites.notes.append(f"The deterministic site {site['name']!r} is left out: it is not an array of real numbers.")


def _add_latent(sites: Sites, site: Message, keep: Keep) -> None:
    law = unchecked(site["fn"])
    base, counted = unwrapped(law)
    if counted is not None or isinstance(base, distributions.ImproperUniform):
        sites.flat_priors.append(site["name"])
    if counted is None and (prior := prior_of(base, keep)):
        sites.priors[len(sites.latents)] = prior
    sites.latents.append(_site(site, keep(site["value"]), law.event_dim))
    log_jacobian = site["args"][1]
    total = jnp.sum(_log_probability(sites, site, law, site["value"], keep))
    sites.terms[site["name"]] = keep(total + (jnp.sum(log_jacobian) if log_jacobian.ndim else log_jacobian))


def _add_observed(sites: Sites, site: Message, keep: Keep, *, ideal: bool) -> list[_Observation]:
    name, law, value = site["name"], unchecked(site["fn"], ideal=ideal), site["value"]
    base, counted = unwrapped(law)
    sites.disguised |= ideal_law(base) is not None
    if ideal and isinstance(base, distributions.BernoulliProbs | distributions.BinomialProbs) and ideal_law(base):
        sites.notes.append(f"{name!r} has its mathematical law here, without NumPyro's clamp on chances near 0 and 1.")
    if not isinstance(value, Tracer):
        value = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.array(value)
        if value.dtype.kind not in "biuf":
            raise InputError(f"The observations of {name!r} must be numbers, not {value.dtype} values.")
    is_factor = isinstance(base, distributions.Unit | distributions.Delta)
    if not is_factor:
        weights = jnp.shape(site["scale"]) + (1,) * law.event_dim if site["scale"] is not None else ()
        check_counted_once(name, value.shape, np.broadcast_shapes(value.shape, law.shape(), weights))
    pointwise = _log_probability(sites, site, law, value, keep)
    sites.terms[name] = keep(jnp.sum(pointwise))
    if is_factor:
        return []
    sites.likelihoods.append(_site(site, keep(pointwise), 0))
    in_support = True
    if base.support is not None and not constraints.is_dependent(base.support):
        with np.errstate(invalid="ignore"):
            in_support = excused(base.support(value), base, counted)
    counted = True if counted is None else counted
    return [_Observation(name, type(base).__name__, keep(value), keep(counted), keep(in_support))]


def _log_probability(sites: Sites, site: Message, law: Any, value: Any, keep: Keep) -> Any:
    """The site's weighted log probabilities. The conditions for them to be valid join `sites`."""
    for valid in parameter_conditions(*unwrapped(law)):
        if isinstance(valid, Tracer):
            sites.conditions.append((site["name"], keep(valid)))
        elif not np.all(valid):
            raise InputError(f"The distribution of {site['name']!r} has an invalid parameter.")
    with np.errstate(all="ignore"):
        log_probability = law.log_prob(value)
    return log_probability if site["scale"] is None else site["scale"] * log_probability


def _site(site: Message, value: Output, event_axes: int) -> Site:
    axes = list(numbered(value.shape))
    for frame in site.get("cond_indep_stack", ()):
        place = len(axes) - event_axes + frame.dim
        if place >= 0 and value.shape[place] == frame.size:
            axes[place] = Axis(axes[place].labels, frame.name)
    return Site(site["name"], value, tuple(axes))


def _check_data(program: Program[Sites], observations: Sequence[_Observation]) -> None:
    """Check now what no latent variable can change, and leave the rest to the log density."""
    sites = program.description
    outputs = [output for one in observations for output in (one.value, one.counted, one.in_support)]
    fixed = [output for output in outputs if not program.reads(output)]
    known = dict(zip(fixed, program.evaluate(fixed), strict=True))
    for one in observations:
        if one.in_support not in known:
            sites.conditions.append((one.name, one.in_support))
        if one.value not in known:
            continue
        data = sites.data[one.name] = known[one.value]
        check_finite(one.name, data, known.get(one.counted, False))
        check_observations(one.name, data, known.get(one.in_support, True), f"outside the support of {one.law}")


def _constrained(site: Message, transform: Any, given: Mapping[str, ArrayLike]) -> Array:
    return jnp.reshape(at_step(site, given[site["name"]]), transform.forward_shape(free_shape(site, transform)))


def _unconstrain(runner: Runner, given: Mapping[str, Array]) -> list[Array]:
    trace = runner.run(lambda site, transform: transform.inv(_constrained(site, transform, given)))
    return [trace[name]["args"][0] for name in given]


def _start(runner: Runner, given: Mapping[str, Floats]) -> Floats:
    def choose(site: Message, transform: Any) -> Any:
        if site["name"] not in given:
            return jnp.zeros(free_shape(site, transform))
        value = _constrained(site, transform, given)
        # Some inverses clip a value on the boundary to a finite coordinate.
        return jnp.where(jnp.all(site["fn"].support(jnp.asarray(value))), transform.inv(value), np.nan)

    def describe(_: Sequence[Array], keep: Keep) -> dict[str, tuple[Output, Output]]:
        trace = runner.run(choose)
        return {name: (keep(site["args"][0]), keep(site["value"])) for name, site in trace.items() if is_latent(site)}

    program = Program(describe, [])
    arrays = program.evaluate([output for pair in program.description.values() for output in pair])
    for name, free, restored in zip(program.description, arrays[::2], arrays[1::2], strict=True):
        if name in given:
            check_round_trip(name, given[name], free, restored)
    return np.concatenate([free.ravel() for free in arrays[::2]], dtype=np.float64)
