"""`sample`: posterior draws from a user's own model."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from montecert.densities import Density, Model, from_function
from montecert.errors import InputError, NoExactRouteError
from montecert.results import Posterior
from montecert.runs._chains import by_chains
from montecert.runs._request import checked_request, tuned_process

__all__ = ["sample"]


def _density(model: object, init: Any) -> Density:
    if any(kind.__module__.startswith("pymc.") for kind in type(model).__mro__):
        from montecert.densities.pymc import from_pymc

        model = from_pymc(model)
    if isinstance(model, Model):
        if not isinstance(init, Mapping | None):
            raise InputError("For a NumPyro or PyMC model, init must be a dict from variables' names to values.")
        return model.density(init)
    if not callable(model):
        raise InputError(
            "model must be a JAX log density, mc.from_numpyro(model, *args) or mc.from_pymc(model), "
            f"not {type(model).__name__}."
        )
    return from_function(model, init)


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
    """Draw from a model by MCMC, in float64. Check `reliable` and `notes` on the result.

    Args:
        model: A JAX log density, `from_numpyro(model, *args)` or `from_pymc(model)`.
        init: For a log density, a valid argument: an array, whose draws are named "x", or a dict of arrays.
            For the other models, an optional dict of starting values on the constrained scale.
        draws: The least number of draws, over all chains. More are made if the diagnostics need them.
        method: "auto" or "mcmc".
        confidence: The estimated chance that all the listed certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.
        chains: How many chains to run, a multiple of 4. The default is 32, or 16 for a costly model.
        log_likelihood: Also keep each observation's log likelihood at each draw, as ArviZ's LOO needs.
        budget: The most work to spend on lengthening the run, in predicted seconds of one core.
        executor: A `ThreadPoolExecutor` for the groups of chains. The default has a thread for each core.
        progress: Called with a line of text as the run goes on.

    Raises:
        InputError: The model or an option is bad.
    """
    request = checked_request(
        method=method,
        routes=(),
        draws=draws,
        confidence=confidence,
        seed=seed,
        chains=chains,
        log_likelihood=log_likelihood,
        budget=budget,
        executor=executor,
        progress=progress,
    )
    if method == "exact":
        raise NoExactRouteError("No exact route: exact draws need a formula and a table, given to fit.")
    with tuned_process():
        return by_chains(lambda: _density(model, init), request, start_given=init is not None)
