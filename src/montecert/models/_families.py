"""The families, with their links and their own parameters."""

import re
from dataclasses import dataclass

from montecert.errors import InputError, suggestion


@dataclass(frozen=True)
class Family:
    """A law for the outcome. The first link is the default, and the parameters are all positive."""

    name: str
    links: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()


_FAMILIES = (
    Family("gaussian", ("identity",), ("sigma",), ("normal",)),
    Family("bernoulli", ("logit", "probit")),
    Family("binomial", ("logit", "probit")),
    Family("poisson", ("log",)),
    Family("negative-binomial", ("log",), ("alpha",)),
    Family("student-t", ("identity",), ("sigma", "nu"), ("t",)),
    Family("gamma", ("log",), ("alpha",)),
    Family("beta", ("logit",), ("kappa",)),
    Family("categorical", ("softmax",)),
    Family("ordinal", ("logit", "probit"), synonyms=("cumulative",)),
)


def bare(name: str) -> str:
    """The name without the case, hyphens and underscores in which libraries differ."""
    return re.sub("[_-]", "", name.lower())


def choose_family(name: str, link: str | None) -> tuple[Family, str]:
    """The family and the link to use."""
    spellings = {bare(spelling): family for family in _FAMILIES for spelling in (family.name, *family.synonyms)}
    if not isinstance(name, str) or (family := spellings.get(bare(name))) is None:
        advice = f"Choose from {', '.join(repr(one.name) for one in _FAMILIES)}."
        if bare(str(name)) == "lognormal":
            advice = "Write log(y) ~ ... with the gaussian family."
        raise InputError(f"There is no family {name!r}. {advice}")
    if link is not None and link not in family.links:
        raise InputError(f"The {family.name} family has no link {link!r}. {suggestion(str(link), family.links)}")
    return family, link or family.links[0]
