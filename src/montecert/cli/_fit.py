"""`montecert fit`."""

from json import dumps
from pathlib import Path

import montecert
from montecert.cli._output import show, tell
from montecert.errors import InputError, printable


def _priors(assignments: list[str]) -> dict[str, str]:
    priors: dict[str, str] = {}
    for assignment in assignments:
        # A parameter's name can hold an equals sign, as in bs(x, df=4), and a prior cannot.
        name, _, prior = (part.strip() for part in assignment.rpartition("="))
        if not name or (name.count("(") != name.count(")") and "[" not in name):
            raise InputError(f"Write --prior as NAME=PRIOR, like 'age=normal(0, 1)', not {assignment!r}.")
        if name in priors:
            raise InputError(f"There are two priors for {name!r}.")
        priors[name] = prior
    return priors


def fit(
    data: Path,
    formula: str,
    /,
    *,
    family: str = "gaussian",
    link: str | None = None,
    prior: list[str] | None = None,
    draws: int = 4000,
    method: str = "auto",
    confidence: float = 0.95,
    seed: int | None = None,
    probability: list[str] | None = None,
    evidence: bool = False,
    effects: bool = False,
    json: bool = False,
    drop_missing: bool = False,
    budget: float = 20.0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> None:
    """Make exact posterior draws for a regression, and certify their Monte Carlo error.

    Args:
        data: A CSV or TSV file.
        formula: The model, such as "y ~ x + (1|group)".
        family: gaussian, bernoulli, binomial or poisson.
        link: logit (the default) or probit, for bernoulli and binomial.
        prior: NAME=PRIOR, such as "sigma=half-normal(5)". The name * covers the other coefficients. Repeatable.
        draws: How many draws to make.
        method: auto or exact for the cheapest route, or transport, ellipsoid or variance-boxes.
        confidence: The chance that all the table's certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and printed.
        probability: Also certify the probability of an event, such as "age < 0". Repeatable.
        evidence: Also print the log evidence.
        effects: List each group's effect in the table.
        json: Print JSON instead of a table.
        drop_missing: Drop and count the rows that lack a used value.
        budget: The most predicted work to accept, in seconds of one core.
        separator: The field separator, if it is not comma, semicolon, tab or bar.
        decimal: The decimal mark, if the numbers leave it open.
        encoding: The encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    """
    posterior = montecert.fit(
        formula,
        data,
        family=family,
        link=link,
        priors=_priors(prior or []),
        draws=draws,
        method=method,
        confidence=confidence,
        seed=seed,
        drop_missing=drop_missing,
        budget=budget,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        progress=tell,
    )
    queries = [posterior.probability(event) for event in probability or []]
    queries += [posterior.log_evidence()] if evidence else []
    for note in posterior.notes:
        tell(f"Note: {note}")
    if json:
        # Queries hold singly, so they stay apart from the certificates that hold together.
        extra = {"queries": [query.to_dict() for query in queries]} if queries else {}
        show(dumps(posterior.to_dict() | extra, allow_nan=False))
    else:
        show("\n".join([posterior.report(effects=effects), *(printable(query.headline) for query in queries)]))
