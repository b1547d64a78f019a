"""Run a NumPyro model under a JAX trace, with chosen values at its latent sites."""

import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import IdentityTransform

from montecert.densities._user_code import explained
from montecert.densities.sites import Shape, discrete_latent, no_latents
from montecert.errors import InputError

Message = dict[str, Any]
# From a latent site and its transform to its unconstrained value.
Choose = Callable[[Message, Any], Any]


@dataclass(frozen=True)
class Runner:
    """A model with its arguments."""

    model: Callable[..., object]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # Whether a pandas Series stays one, and whether JAX operations on data give numbers that Python can branch on.
    series: bool = False
    eager: bool = False
    # Whether values in an interval go untransformed.
    plain: bool = False

    def run(self, choose: Choose) -> dict[str, Message]:
        """The sample and deterministic sites. A latent one's "args" are its unconstrained value and log Jacobian."""

        def substitute(site: Message) -> Any:
            _check_supported(site)
            if not is_latent(site):
                return None
            transform = IdentityTransform() if self.plain and is_bounded(site) else _transform(site)
            free = choose(site, transform)
            value = transform(free)
            # `scan` stacks "args" over its steps. A factor would be scaled, masked or repeated by the handlers.
            site["args"] = (free, jnp.sum(transform.log_abs_det_jacobian(free, value)))
            return value

        args = [_copied(value, self.series) for value in self.args]
        kwargs = {name: _copied(value, self.series) for name, value in self.kwargs.items()}
        with jax.ensure_compile_time_eval() if self.eager else nullcontext():
            substituted = handlers.substitute(self.model, substitute_fn=substitute)
            trace = handlers.trace(substituted).get_trace(*args, **kwargs)
        for site in trace.values():
            # `scan` and `cond` offer only their sample sites for substitution.
            if site["type"] == "param" and site.get("_control_flow_done"):
                _check_supported(site | {"value": None})
        return {name: site for name, site in trace.items() if site["type"] in ("sample", "deterministic")}

    def shapes(self) -> dict[str, Shape]:
        """The unconstrained shape of each latent site."""
        shapes = {}

        def explore(anchor: Array) -> None:
            # Starting from a tracer keeps anything from being computed, even when data is.
            trace = self.run(lambda site, transform: jnp.broadcast_to(anchor, free_shape(site, transform)))
            shapes.update({name: site["args"][0].shape for name, site in trace.items() if is_latent(site)})

        jax.make_jaxpr(explore)(jax.ShapeDtypeStruct((), np.float64))
        if not shapes:
            raise no_latents()
        return shapes


def prepare(
    model: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Runner, dict[str, Shape]]:
    """The cheapest way of running the model that works, and the shapes that it finds."""
    runner = Runner(model, args, kwargs)
    while True:
        with explained("The NumPyro model"):
            try:
                return runner, runner.shapes()
            except AttributeError:
                # The model may want a Series for its own methods, as in `group.cat.codes`.
                if runner.series:
                    raise
                runner = replace(runner, series=True)
            except jax.errors.JAXTypeError, jax.errors.JAXIndexError:
                # The model may want a number from JAX, as in `int(jnp.max(group))`.
                if runner.eager:
                    raise
                runner = replace(runner, eager=True)


def is_latent(site: Message) -> bool:
    """Whether the site is one to sample."""
    return site["type"] == "sample" and not site["is_observed"]


def is_bounded(site: Message) -> bool:
    """Whether each entry of the site lies in an interval."""
    support = site["fn"].support
    return isinstance(getattr(support, "base_constraint", support), constraints.interval)


def free_shape(site: Message, transform: Any) -> Shape:
    """The shape of a latent site's unconstrained value; inside `scan`, at one step."""
    return tuple(transform.inverse_shape(tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))))


def at_step(site: Message, array: Any) -> Any:
    """The part of a site's array that belongs to the current step of `scan`, or outside one the whole array."""
    step = site["infer"].get("_scan_current_index")
    return array if step is None else jnp.asarray(array)[step]


def _copied(argument: Any, series: bool) -> Any:
    """A copy of an array, so that the model changes nothing of the user's and later edits change nothing of ours."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(argument, pandas.Series):
        return argument.copy() if series else np.array(argument)
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _transform(site: Message) -> Any:
    support = site["fn"].support
    if support.is_discrete:
        raise discrete_latent(site["name"])
    try:
        return biject_to(support)
    except NotImplementedError as error:
        raise InputError(
            f"NumPyro has no transform to the support of {site['name']!r}, {support}. Reparameterise it with "
            "numpyro.handlers.reparam."
        ) from error


def _check_supported(site: Message) -> None:
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise InputError(
            f"The plate {name!r} subsamples its data, which would change the posterior. Drop subsample_size."
        )
    if site["type"] == "mutable" or (site["type"] == "param" and site["value"] is None):
        raise InputError(
            f"{name!r} is a numpyro.{site['type']} site, which has no prior and so no posterior. Sample it from a "
            "prior, or pass it in as a constant."
        )
