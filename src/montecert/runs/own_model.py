"""`sample`: posterior draws from a user's own model."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from montecert.densities import Model, density_of, float64, retrying
from montecert.errors import InputError, NoExactRouteError
from montecert.results import Posterior
from montecert.runs._chains import by_chains
from montecert.runs._request import checked_request, fallback_note, tuned_process

__all__ = ["sample"]


def sample(
    model: Callable[[Any], Any] | Model,
    *,
    init: Any = None,
    draws: int = 4000,
    method: str = "auto",
    confidence: float = 0.95,
    seed: int | None = None,
    chains: int | None = None,
    log_likelihood: bool = False,
    budget: float = 20.0,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """Draw from a model: exactly where its structure allows, and otherwise by MCMC. Check `reliable`.

    Args:
        model: A JAX log density, `from_numpyro(model, *args)` or `from_pymc(model)`.
        init: For a log density, a valid argument: an array, whose draws are named "x", or a dict of arrays.
            For the other models, an optional dict of starting values on the constrained scale.
        draws: How many draws to make. MCMC may make more, to pass its diagnostics.
        method: "auto", "mcmc", "exact" for the cheapest exact route, or the name of one.
        confidence: The chance that all the listed certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.
        chains: How many chains to run, a multiple of 4. It selects MCMC, whose default is 32 for most models.
        log_likelihood: Also keep each observation's log likelihood at each draw, as ArviZ's LOO needs.
        budget: In predicted seconds of one core: the most work for an exact route, and for lengthening MCMC.
        executor: A `ThreadPoolExecutor` for chunks of draws or groups of chains, in place of a thread for each core.
        progress: Called with a line of text as the run goes on.

    Raises:
        InputError: The model or an option is bad. Its subclass `NoExactRouteError` means that an exact method was
            asked for, and none is proved and affordable.
        EnvelopeError: A computation contradicted a proof, so there is no result.
    """
    request = checked_request(
        method=method,
        draws=draws,
        confidence=confidence,
        seed=seed,
        chains=chains,
        log_likelihood=log_likelihood,
        budget=budget,
        executor=executor,
        progress=progress,
    )
    with tuned_process(), float64():
        with np.errstate(all="ignore"):
            density, notes = retrying(lambda: density_of(model, init)), []
        if log_likelihood and not (density.observed and density.observed.variables):
            raise InputError("log_likelihood needs a model with observations: a formula, or a NumPyro or PyMC model.")
        if request.method != "mcmc":
            from montecert.runs._own_exact import exactly

            try:
                return exactly(density, request, start_given=not isinstance(model, Model) and init is not None)
            except NoExactRouteError as error:
                notes.append(fallback_note(error, request))
        return by_chains(lambda: density, request, notes=notes, start_given=init is not None)
