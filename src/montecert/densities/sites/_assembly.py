"""A model's named sites, whichever library they come from, and the `Density` that they make."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from montecert.densities._density import Density, Observed
from montecert.densities.sites._layers import Prior, find_layers
from montecert.densities.sites._program import Output, Program
from montecert.rounding import Floats
from montecert.variables import Axis, Role, Variable


@dataclass(frozen=True)
class Site:
    """A named array to report."""

    name: str
    value: Output
    axes: tuple[Axis, ...]


@dataclass
class Sites:
    """All that one trace of a model yields."""

    # Constrained values, in the order of the program's inputs, and the priors of those that may form a layer.
    latents: list[Site] = field(default_factory=list)
    priors: dict[int, Prior] = field(default_factory=dict)
    deterministics: list[Site] = field(default_factory=list)
    # The pointwise log likelihoods, and what was observed.
    likelihoods: list[Site] = field(default_factory=list)
    data: dict[str, ArrayLike] = field(default_factory=dict)
    # Scalars that add up to the log density. A term is -inf unless all of its conditions hold everywhere.
    terms: dict[str, Output] = field(default_factory=dict)
    conditions: list[tuple[str, Output]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    flat_priors: list[str] = field(default_factory=list)
    # Whether the model has a plain form that differs.
    disguised: bool = False


def assemble(
    program: Program[Sites],
    start: Floats,
    plain: Callable[[], Density] | None,
    unconstrain: Callable[[dict[str, Array]], Sequence[Array]],
) -> Density:
    """The density whose functions replay parts of the program. `unconstrain` maps the latent sites to its inputs."""
    sites = program.description
    reported = sites.latents + sites.deterministics
    everything = _without_clashes(reported + sites.likelihoods)
    roles: list[Role] = [
        "parameter" if place < len(sites.latents) else "deterministic" for place in range(len(reported))
    ]
    variables = _laid_out(everything[: len(reported)], roles)

    def terms(position: Array) -> dict[str, Array]:
        arrays = program.replay([*sites.terms.values(), *(holds for _, holds in sites.conditions)], position)
        found = dict(zip(sites.terms, arrays, strict=False))
        for (name, _), holds in zip(sites.conditions, arrays[len(found) :], strict=True):
            found[name] = jnp.where(jnp.all(holds) if holds.ndim else holds, found[name], -np.inf)
        return found

    def log_density(position: Array) -> Array:
        first, *rest = terms(position).values()
        return jnp.asarray(sum(rest, first), np.float64)

    def position(values: Array) -> Array:
        given = {one.name: values[one.span].reshape(one.shape) for one in variables[: len(sites.latents)]}
        return jnp.concatenate([jnp.ravel(free) for free in unconstrain(given)])

    observed = None
    if len(sites.terms) == len(sites.latents):
        sites.notes.append("The model has no observed variable, so this is its prior.")
    if sites.likelihoods:
        layout = _laid_out(everything[len(reported) :], ["deterministic"] * len(sites.likelihoods))
        observed = Observed(_flattened(program, sites.likelihoods), layout, sites.data)
    return Density(
        log_density=log_density,
        start=start,
        coordinates=_coordinates(program, variables),
        values=_flattened(program, reported),
        variables=variables,
        layers=find_layers(program, sites.priors),
        observed=observed,
        terms=terms,
        notes=tuple(sites.notes),
        flat_priors=tuple(sites.flat_priors),
        plain=plain if sites.disguised else None,
        position=position,
    )


def _flattened(program: Program[Sites], sites: Sequence[Site]) -> Callable[[Array], Array]:
    def flat(position: Array) -> Array:
        arrays = program.replay([site.value for site in sites], position)
        return jnp.concatenate([array.astype(np.float64).reshape(-1) for array in arrays])

    return flat


def _laid_out(sites: Sequence[Site], roles: Sequence[Role]) -> tuple[Variable, ...]:
    variables: list[Variable] = []
    for site, role in zip(sites, roles, strict=True):
        variables.append(Variable(site.name, role, variables[-1].span.stop if variables else 0, site.axes))
    return tuple(variables)


def _without_clashes(sites: Sequence[Site]) -> list[Site]:
    """Leave an axis unnamed where xarray could not hold its name: a variable's, or one with two meanings."""
    clashing = {site.name for site in sites} | {"chain", "draw"}
    lengths = defaultdict(set)
    for site in sites:
        for axis in site.axes:
            lengths[axis.name].add(len(axis.labels))

    def kept(site: Site, place: int) -> Axis:
        axis = site.axes[place]
        repeated = any(axis.name == earlier.name for earlier in site.axes[:place])
        return Axis(axis.labels) if repeated or axis.name in clashing or len(lengths[axis.name]) > 1 else axis

    return [replace(site, axes=tuple(kept(site, place) for place in range(len(site.axes)))) for site in sites]


def _coordinates(program: Program[Sites], variables: Sequence[Variable]) -> tuple[str, ...]:
    names: list[str] = []
    for variable, shape, size in zip(variables, program.shapes, program.sizes, strict=False):
        if shape == variable.shape:
            names += variable.scalars
        else:
            names += [f"{variable.name} (free coordinate {place})" for place in range(size)]
    return tuple(names)
