"""The priors that can make a funnel, as layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.densities._density import Layer
from montecert.densities.sites._program import Output, Program
from montecert.rounding import Integers

# Each component of a multivariate normal is a layer, and tracing them all takes time cubic in their number.
LARGEST_EVENT = 8


@dataclass(frozen=True)
class Prior:
    """A site's prior, seen from its unconstrained coordinates.

    "shifted" is a location-scale law. "stretched" is the logarithm of a positive scale family, and has no location
    of its own. "correlated" is a multivariate normal along the last axis, whose scale is a Cholesky factor.
    """

    kind: Literal["shifted", "stretched", "correlated"]
    location: Output
    scale: Output


def find_layers(program: Program[Any], priors: Mapping[int, Prior]) -> tuple[Layer, ...]:
    """The layers of the sites, given by number, whose scale depends on earlier sites."""
    layers = []
    for site, prior in priors.items():
        sources = program.reads(prior.scale)
        # Inside a scan, a site's prior may read the site's own earlier steps.
        if not sources or max(sources | program.reads(prior.location)) >= site or not program.sizes[site]:
            continue
        indices = sum(program.sizes[:site]) + np.arange(program.sizes[site]).reshape(program.shapes[site])
        if prior.kind != "correlated":
            if _fits(prior.location, indices) and _fits(prior.scale, indices):
                layers.append(Layer(indices.ravel(), partial(_independent, program, prior, indices)))
        elif indices.shape[-1] <= LARGEST_EVENT:
            layers += [
                Layer(indices[..., last].ravel(), partial(_conditional, program, prior, indices[..., : last + 1]))
                for last in range(indices.shape[-1])
            ]
    return tuple(layers)


def _fits(output: Output, indices: Integers) -> bool:
    pairs = zip(reversed(output.shape), reversed(indices.shape), strict=False)
    return len(output.shape) <= indices.ndim and all(length in (1, wanted) for length, wanted in pairs)


def _independent(program: Program[Any], prior: Prior, indices: Integers, position: Array) -> tuple[Array, Array]:
    location, scale = program.replay([prior.location, prior.scale], position)
    if prior.kind == "stretched":
        location, scale = jnp.log(scale), np.ones(())
    return _flat(location, indices.shape), _flat(scale, indices.shape)


def _conditional(program: Program[Any], prior: Prior, indices: Integers, position: Array) -> tuple[Array, Array]:
    """The law of the last component in `indices` given those before it, by forward substitution."""
    mean, factor = program.replay([prior.location, prior.scale], position)
    mean = jnp.broadcast_to(mean, (*indices.shape[:-1], factor.shape[-1]))
    last = indices.shape[-1] - 1
    for earlier in range(last):
        standard = (position[indices[..., earlier]] - mean[..., earlier]) / factor[..., earlier, earlier]
        mean = mean + standard[..., None] * factor[..., earlier]
    return _flat(mean[..., last], indices.shape[:-1]), _flat(factor[..., last, last], indices.shape[:-1])


def _flat(array: Any, shape: tuple[int, ...]) -> Array:
    """One number where all coordinates share it, and otherwise one for each."""
    array = jnp.asarray(array, np.float64)
    return array.reshape(()) if array.size == 1 else jnp.broadcast_to(array, shape).reshape(-1)
