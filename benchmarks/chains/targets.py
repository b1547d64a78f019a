"""Each kind of model in the form that a peer samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .formulas import FORMULAS

# A start near the model's own spares the peers the minor modes that a wide one finds.
_JITTER = 0.1


class Flat(NamedTuple):
    """A JAX log density of one vector."""

    log_density: Callable
    centre: np.ndarray
    # From an array shaped (chain, draw, coordinate) to the named, constrained values.
    constrain: Callable

    def starts(self, seed, *shape):
        return self.centre + np.random.default_rng(seed).uniform(-_JITTER, _JITTER, (*shape, len(self.centre)))


def pymc_model(job):
    """The model, and the variables to keep."""
    if job.interface != "formula":
        from .pymc_models import build

        model = build(job.posterior, job.folder)
    else:
        import pandas as pd
        from bambi_model import build_model

        formula, family = FORMULAS[job.posterior]
        frame = pd.read_csv(job.folder / f"{job.posterior}.csv")
        model = build_model(formula, frame, family, job.priors, job.noncentered)
    # Bambi also declares each row's mean, and the standard form of non-centred effects.
    return model, [
        variable.name
        for variable in model.free_RVs + model.deterministics
        if "__obs__" not in model.named_vars_to_dims.get(variable.name, ()) and not variable.name.endswith("_offset")
    ]


def _over_draws(function):
    import jax

    return jax.jit(jax.vmap(jax.vmap(function)))


def _from_function(job):
    from .functions import FUNCTIONS

    return FUNCTIONS[job.posterior](job.folder)


def _from_numpyro(job):
    import jax
    from numpyro.infer import util

    from .numpyro_models import build

    model, arguments = build(job.posterior, job.folder)

    def start(key):
        return util.initialize_model(key, model, model_args=arguments, validate_grad=False).param_info.z

    # Only the shapes are needed, and finding them eagerly would cost the peers seconds.
    shapes = jax.eval_shape(start, jax.ShapeDtypeStruct((2,), np.uint32))
    return (
        lambda point: -util.potential_energy(model, arguments, {}, point),
        {name: np.zeros(value.shape) for name, value in shapes.items()},
        _over_draws(lambda point: util.constrain_fn(model, arguments, {}, point, return_deterministic=True)),
    )


def _from_pymc(job):
    import jax

    # Fix the devices now, since PyMC's import below asks for a hundred.
    jax.devices()
    from pymc.sampling.jax import get_jaxified_graph, get_jaxified_logp

    model, names = pymc_model(job)
    order = [variable.name for variable in model.value_vars]
    log_density = get_jaxified_logp(model)

    def constrain(point):
        outputs = [variable for variable in model.unobserved_value_vars if variable.name in names]
        values = get_jaxified_graph(model.value_vars, outputs)(*(point[name] for name in order))
        return {variable.name: value for variable, value in zip(outputs, values, strict=True)}

    return lambda point: log_density([point[name] for name in order]), model.initial_point(), _over_draws(constrain)


def flat_target(job) -> Flat:
    build = {"function": _from_function, "numpyro": _from_numpyro}.get(job.interface, _from_pymc)
    log_density, init, constrain = build(job)
    ends = np.cumsum([value.size for value in init.values()])

    def unflatten(points):
        return {
            name: points[..., end - value.size : end].reshape(points.shape[:-1] + value.shape)
            for (name, value), end in zip(init.items(), ends, strict=True)
        }

    return Flat(
        lambda point: log_density(unflatten(point)),
        np.concatenate([np.ravel(value) for value in init.values()]),
        lambda points: constrain(unflatten(points)),
    )
