"""`fit`: posterior draws from a table and a formula, exact where that is affordable."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from montecert.errors import InputError
from montecert.models.regression import Data, FileFormat, Regression, build_regression, recorded_table
from montecert.pools import Place
from montecert.results import Draws, Pointwise, Posterior
from montecert.runs._exact import formula_draws
from montecert.runs._keeping import kept
from montecert.runs._recording import recorded
from montecert.runs._request import Request, by_any_method, checked_request, tuned_process

__all__ = ["fit"]


def _exact(regression: Regression, request: Request) -> Posterior:
    target, description = regression.target(), regression.description
    variables, rows = kept(description.variables, request.keep)
    observed = program = None
    if request.pointwise:
        from montecert.runs._pointwise import pointwise_program

        observed, program = pointwise_program(regression.observed, target.dimension)
    values, run = formula_draws(target, description, rows, program, request)
    pointwise = Pointwise(values[len(rows) :], observed.variables, observed.data) if observed else None
    return Posterior(Draws(values[: len(rows)], variables), description, run, pointwise)


def _chains(regression: Regression, request: Request, notes: list[str]) -> Posterior:
    from montecert.runs._chains import by_chains

    return by_chains(regression.density, request, regression.description, notes=notes, constant=regression.log_constant)


def _draw(regression: Regression, request: Request) -> Posterior:
    return by_any_method(request, partial(_exact, regression, request), partial(_chains, regression, request))


def _fit(data: Any, model: dict[str, Any], form: dict[str, Any], request: Request) -> Posterior:
    """`model` holds the arguments of `build_regression`, and `form` those of `FileFormat`."""

    def subject() -> dict[str, Any]:
        # A pipe cannot be read twice.
        if isinstance(data, str | os.PathLike) and Path(data).is_file():
            return {"fit": {"model": model, "form": form, "file": str(Path(data).resolve())}}
        return {"fit": {"model": model, "form": form, "table": regression.table_record()}}

    with tuned_process():
        regression = build_regression(data=data, **model, form=FileFormat(**form))
        return recorded(partial(_draw, regression), request, lambda: regression.description.data_digest, subject)


def fit_again(record: dict[str, Any], request: Request, data: Any) -> Posterior:
    """Go on with a folder's run. `data` stands in for the table that its record names or holds."""
    if data is None:
        data = record.get("file") or recorded_table(record["table"])
    return _fit(data, record["model"], record["form"] if isinstance(data, str | os.PathLike) else {}, request)


def fit(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    draws: int = 4000,
    method: str = "auto",
    confidence: float = 0.95,
    seed: int | None = None,
    chains: int | None = None,
    log_likelihood: bool = False,
    drop_missing: bool = False,
    budget: float = 20.0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    precision: float | None = None,
    time_limit: float | None = None,
    keep: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    executor: Place | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """Draw from the posterior of a regression: exactly where that is affordable, and otherwise by MCMC.

    Args:
        formula: The model, such as "y ~ x + (1|group)".
        data: A pandas or Polars DataFrame, a dict of columns, or the path of a CSV, TSV, xlsx or Parquet file.
            The path "-" is standard input.
        family: "gaussian", "bernoulli", "binomial", "poisson", "negative-binomial", "student-t", "gamma", "beta",
            "categorical" or "ordinal".
        link: The link function, if not the family's default, such as "probit".
        priors: Text for each name, such as {"sigma": "half-normal(5)"}. "*" covers the other coefficients.
        draws: How many draws to make. MCMC may make more, to pass its diagnostics.
        method: "auto", "mcmc", "exact" for the cheapest exact route, or one by name: "transport", "ellipsoid",
            "variance-boxes" or "ladder".
        confidence: The chance that all the listed certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.
        chains: How many chains to run, a multiple of 4. It selects MCMC.
        log_likelihood: Also keep each row's log likelihood at each draw, as ArviZ's LOO needs.
        drop_missing: Drop and count the rows that lack a used value, instead of refusing them.
        budget: In predicted seconds of one core: the most work for an exact route, and for lengthening MCMC.
        separator: A file's field separator, if it is not one of comma, semicolon, tab and bar.
        decimal: A file's decimal mark, "." or ",", if its numbers leave that open.
        encoding: A file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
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
        InputError: The input is bad. Its subclass `NoExactRouteError` means that an exact method was asked
            for, and none is affordable.
        EnvelopeError: A computation contradicted a proof, so there is no result.
    """
    if isinstance(data, str) and "~" in data[1:] and not (isinstance(formula, str) and "~" in formula[1:]):
        raise InputError("fit takes the formula first, and then the table.")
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
    priors = dict(priors) if isinstance(priors, Mapping) else priors
    model = {"formula": formula, "family": family, "link": link, "priors": priors, "drop_missing": bool(drop_missing)}
    return _fit(data, model, {"separator": separator, "decimal": decimal, "encoding": encoding}, request)
