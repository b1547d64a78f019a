"""`fit`: exact posterior draws from a table and a formula."""

import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from numbers import Integral, Real

import numpy as np
from threadpoolctl import threadpool_limits

from montecert.errors import InputError, suggestion
from montecert.exact import ROUTES, Envelope, Spread, duration, plan
from montecert.models import Description, Target
from montecert.models.regression import Data, FileFormat, build_regression
from montecert.results import Draws, Posterior, Run, check_fraction
from montecert.runs._driver import drive

_MOST_VALUES = 500_000_000


def _whole(value: object, role: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{role} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _routes(method: str) -> tuple[str, ...]:
    if method in ("auto", "exact"):
        return ROUTES
    if method not in ROUTES:
        raise InputError(f"There is no method {method!r}. {suggestion(str(method), ['auto', 'exact', *ROUTES])}")
    return (method,)


def _spreads(envelope: Envelope, target: Target, description: Description) -> dict[str, Spread]:
    """Where the envelope puts each coefficient and scale, which bounds the tails of their means."""
    spreads, fixed = {}, len(description.uncentring)
    for variable in description.variables:
        for at, name in enumerate([] if variable.role == "effects" else variable.scalars, variable.start):
            direction = np.eye(1, target.dimension, at)[0]
            direction[:fixed] = direction[:fixed] @ description.uncentring
            if spread := envelope.spread(direction):
                spreads[name] = spread
    return spreads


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
    drop_missing: bool = False,
    budget: float = 20.0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """Make exact, independent draws from the posterior of a regression.

    Args:
        formula: The model, such as "y ~ x + (1|group)".
        data: A pandas DataFrame, a dict of columns, or the path of a CSV or TSV file.
        family: "gaussian", "bernoulli", "binomial" or "poisson".
        link: "logit" (the default) or "probit", for the bernoulli and binomial families.
        priors: Text for each name, such as {"sigma": "half-normal(5)"}. "*" covers the other coefficients.
        draws: How many draws to make.
        method: "auto" or "exact" for the cheapest route, or "transport", "ellipsoid" or "variance-boxes".
        confidence: The chance that all the listed certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.
        drop_missing: Drop and count the rows that lack a used value, instead of refusing them.
        budget: The most predicted work to accept, in seconds of one core.
        separator: A file's field separator, if it is not one of comma, semicolon, tab and bar.
        decimal: A file's decimal mark, "." or ",", if its numbers leave that open.
        encoding: A file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        executor: Runs the chunks of draws. The default has a thread for each core.
        progress: Called with a line of text as the run goes on.

    Raises:
        InputError: The input is bad. Its subclass `NoExactRouteError` means that no route is affordable.
        EnvelopeError: A computation contradicted a proof, so there is no result.
    """
    draws, routes = _whole(draws, "draws", 2), _routes(method)
    seed = secrets.randbits(32) if seed is None else _whole(seed, "seed", 0)
    confidence = check_fraction(confidence, "confidence")
    if not isinstance(budget, Real) or not budget > 0:
        raise InputError(f"budget must be a positive number of seconds, not {budget!r}.")
    progress = progress or (lambda line: None)
    # The chunks use the cores; threads inside BLAS would fight them, and make rounding depend on the machine.
    with threadpool_limits(1, "blas"):
        form = FileFormat(separator, decimal, encoding)
        regression = build_regression(
            formula, data, family=family, link=link, priors=priors, drop_missing=drop_missing, form=form
        )
        target, description = regression.target(), regression.description
        if draws * target.dimension > _MOST_VALUES:
            raise InputError(
                f"{draws:,} draws of {target.dimension:,} parameters pass the limit of {_MOST_VALUES:,} numbers."
            )
        planning, drawing = np.random.SeedSequence(seed).spawn(2)
        chosen = plan(target, draws, budget, planning, routes)
        envelope = chosen.envelope
        progress(
            f"Method {envelope.method} accepts {100 * chosen.acceptance:.3g}% of its proposals; "
            f"about {duration(chosen.work * draws)} of work."
        )
        points, proposals = drive(chosen, draws, drawing, executor, progress)
        fixed = len(description.uncentring)
        points[:fixed] = description.uncentring @ points[:fixed]
    run = Run(
        method=envelope.method,
        seed=seed,
        confidence=confidence,
        hypotheses=envelope.hypotheses,
        proposals=proposals,
        log_bound=envelope.log_bound,
        evidence_margin=envelope.evidence_margin,
        pilot_acceptance=chosen.acceptance,
        log_concave=target.log_concave,
        spreads={} if target.log_concave else _spreads(envelope, target, description),
    )
    return Posterior(Draws(points, description.variables), description, run)
