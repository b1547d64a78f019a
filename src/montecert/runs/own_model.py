"""`sample`: posterior draws from a user's own model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from montecert.densities import Density, Model, density_of, float64, retrying
from montecert.errors import InputError
from montecert.pools import Place
from montecert.results import Posterior
from montecert.runs._chains import by_chains
from montecert.runs._digest import digest_of
from montecert.runs._recording import recorded
from montecert.runs._request import Request, by_any_method, checked_request, tuned_process
from montecert.runs.model_file import model_file

__all__ = ["sample"]


def _draw(density: Density, request: Request, *, init_given: bool, is_function: bool) -> Posterior:
    def exact() -> Posterior:
        from montecert.runs._own_exact import exactly

        return exactly(density, request, start_given=is_function and init_given)

    return by_any_method(
        request, exact, lambda notes: by_chains(lambda: density, request, notes=notes, start_given=init_given)
    )


def _recorded(model: Any, init: Any, request: Request, file: str | None) -> Posterior:
    with np.errstate(all="ignore"):
        density = retrying(lambda: density_of(model, init))
    if request.pointwise and not (density.observed and density.observed.variables):
        raise InputError("log_likelihood needs a model with observations: a formula, or a NumPyro or PyMC model.")
    run = partial(_draw, density, init_given=init is not None, is_function=not isinstance(model, Model))
    return recorded(run, request, lambda: retrying(lambda: digest_of(density)), lambda: {"sample": {"file": file}})


def sample_with(model: Any, init: Any, request: Request, file: str | None = None) -> Posterior:
    """`sample`, with its options checked. `file` is where the model came from."""
    if isinstance(model, os.PathLike):
        if init is not None:
            raise InputError("A model's file defines its own init.")
        with model_file(path := Path(model)) as (own, init):
            return sample_with(own, init, request, str(path.resolve()))
    with tuned_process(), float64():
        # The density ends with this call, so no search of the garbage is needed to release its data.
        return _recorded(model, init, request, file)


def sample(
    model: Callable[[Any], Any] | Model | os.PathLike[str],
    *,
    init: Any = None,
    draws: int = 4000,
    method: str = "auto",
    confidence: float = 0.95,
    seed: int | None = None,
    chains: int | None = None,
    log_likelihood: bool = False,
    budget: float = 20.0,
    precision: float | None = None,
    time_limit: float | None = None,
    keep: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    executor: Place | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """Draw from a model: exactly where its structure allows, and otherwise by MCMC. Check `reliable`.

    Args:
        model: A JAX log density, `from_numpyro(model, *args)` or `from_pymc(model)`. Or the `Path` of a Python
            file that defines `model` and any `init`, which is run.
        init: For a log density, a valid argument: an array, whose draws are named "x", or a dict of arrays.
            For the other models, an optional dict of starting values on the constrained scale.
        draws: How many draws to make. MCMC may make more, to pass its diagnostics.
        method: "auto", "mcmc", "exact" for the cheapest exact route, or the name of one.
        confidence: The chance that all the listed certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.
        chains: How many chains to run, a multiple of 4. It selects MCMC, whose default is 32 for most models.
        log_likelihood: Also keep each observation's log likelihood at each draw, as ArviZ's LOO needs.
        budget: In predicted seconds of one core: the most work for an exact route, and for lengthening MCMC.
        precision: Draw until each reported quantile is certified to this many posterior standard deviations.
            `draws` is then the least number.
        time_limit: Stop after about this many seconds, with the draws so far. Ctrl-C does the same at once.
        keep: The variables to keep, if not all. The others take no memory.
        out: A folder that gets each chunk of draws as it finishes, and the result. See `resume` and `load`.
        overwrite: Replace a run that the folder already holds.
        executor: What runs the chunks, in place of a thread for each core: a `concurrent.futures.Executor`,
            a Dask client, or the address of a Dask scheduler. The draws do not depend on it.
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
        precision=precision,
        time_limit=time_limit,
        keep=keep,
        out=out,
        overwrite=overwrite,
        executor=executor,
        progress=progress,
    )
    return sample_with(model, init, request)
