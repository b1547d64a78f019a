"""`montecert fit`."""

from pathlib import Path

import montecert
from montecert.cli._options import DEFAULTS, TABLE_DEFAULTS, Options, TableOptions
from montecert.errors import InputError


def priors_of(assignments: list[str]) -> dict[str, str]:
    """The priors that the --prior options give."""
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
    method: str = "auto",
    options: Options = DEFAULTS,
    evidence: bool = False,
    table: TableOptions = TABLE_DEFAULTS,
) -> int:
    """Draw from a regression's posterior, exactly where that is affordable, and certify the Monte Carlo error.

    Args:
        data: A CSV, TSV, xlsx or Parquet file, or - for standard input.
        formula: The model, such as "y ~ x + (1|group)".
        family: gaussian, bernoulli, binomial, poisson, negative-binomial, student-t, gamma, beta, categorical, ordinal.
        link: Another link than the family's usual one, such as probit.
        prior: NAME=PRIOR, such as "sigma=half-normal(5)". The name * covers the other coefficients. Repeatable.
        method: auto (exact if affordable, else mcmc), exact, mcmc, or transport, ellipsoid, variance-boxes or ladder.
        evidence: Also print the log evidence: after MCMC, a proved lower limit and an estimate, by annealing.
    """
    if "~" not in formula and "~" in str(data)[1:]:
        raise InputError("The command takes the table first, and then the formula.")
    posterior = montecert.fit(
        formula,
        data,
        family=family,
        link=link,
        priors=priors_of(prior or []),
        method=method,
        **vars(table),
        **options.keywords,
    )
    return options.present(posterior, evidence=evidence)
