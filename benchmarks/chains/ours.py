"""montecert as a user calls it, with every setting but `draws` left alone."""

import numpy as np

import montecert as mc

from .formulas import FORMULAS


def _sample(job, **options):
    """The posterior, and what constrains its draws."""
    if job.interface == "formula":
        formula, family = FORMULAS[job.posterior]
        return mc.fit(formula, job.folder / f"{job.posterior}.csv", family=family, **options), dict
    if job.interface == "function":
        from .functions import FUNCTIONS

        function = FUNCTIONS[job.posterior](job.folder)
        return mc.sample(function.log_density, init=function.init, **options), function.constrain
    if job.interface == "numpyro":
        from .numpyro_models import build

        model, arguments = build(job.posterior, job.folder)
        return mc.sample(mc.from_numpyro(model, *arguments), **options), dict
    from .pymc_models import build

    return mc.sample(mc.from_pymc(build(job.posterior, job.folder)), **options), dict


def run(job, stopwatch):
    posterior, constrain = _sample(job, method="mcmc", draws=job.draws, seed=job.seed)
    stopwatch.ready()
    draws = constrain({name: np.asarray(values) for name, values in posterior.draws.items()})
    chains, length = next(iter(draws.values())).shape[:2]
    stopwatch.record |= {
        "timed_draws": chains * length,
        **posterior.timings,
        "gradients": int(posterior.gradient_evaluations),
        "reliable": bool(posterior.reliable),
        "notes": list(posterior.notes),
    }
    return draws
