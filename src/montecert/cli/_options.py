"""The options that every command which makes draws has, and how its result is printed."""

from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from montecert.cli._output import show, tell
from montecert.errors import printable

if TYPE_CHECKING:
    from montecert.results import Posterior

NOT_RELIABLE, INTERRUPTED = 3, 130


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Printing:
    """What to print.

    Args:
        probability: Also certify the probability of an event, such as "age < 0". Repeatable.
        effects: List every group effect, and every value of a large array, in the table.
        json: Print JSON instead of a table.
    """

    probability: list[str] | None = None
    effects: bool = False
    json: bool = False

    def present(self, posterior: Posterior, *, evidence: bool = False) -> int:
        """Print the result and the answers to its queries, and give the exit status."""
        queries = [posterior.probability(event) for event in self.probability or []]
        if evidence:
            # The two are the same after exact draws.
            queries += dict.fromkeys([posterior.log_evidence(), posterior.log_evidence(estimate=True)])
        for note in posterior.notes:
            tell(f"Note: {note}")
        if self.json:
            # Queries hold singly, so they stay apart from the certificates that hold together.
            extra = {"queries": [query.to_dict() for query in queries]} if queries else {}
            show(dumps(posterior.to_dict() | extra, allow_nan=False))
        else:
            warning = "" if posterior.reliable else ", but the run is NOT RELIABLE"
            answers = [printable(query.headline) + warning for query in queries]
            show("\n".join([posterior.report(effects=self.effects), *answers]))
        return INTERRUPTED if posterior.interrupted else 0 if posterior.reliable else NOT_RELIABLE


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options(Printing):
    """How to run, and what to print.

    Args:
        draws: How many draws to make, over all chains. MCMC makes more if its diagnostics need them.
        precision: Draw until each quantile is certified to this many posterior standard deviations, such as 0.02.
        time_limit: Stop after about this many seconds, with the draws so far.
        chains: How many chains to run, a multiple of 4. It selects MCMC.
        confidence: The chance that all the table's certificates hold.
        seed: Fixes the draws. Without one, a fresh seed is made and printed.
        budget: The most work for exact draws, or for lengthening MCMC, in predicted seconds of one core.
        keep: Keep only this variable. Repeatable.
        out: A folder for the draws as they are made, and for the result. See montecert resume.
        overwrite: Replace a run that the folder already holds.
        scheduler: The address of a Dask scheduler whose workers make the draws.
    """

    draws: int = 4000
    precision: float | None = None
    time_limit: float | None = None
    chains: int | None = None
    confidence: float = 0.95
    seed: int | None = None
    budget: float = 20.0
    keep: list[str] | None = None
    out: Path | None = None
    overwrite: bool = False
    scheduler: str | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that `montecert.fit` and `montecert.sample` share."""
        names = "draws", "precision", "time_limit", "chains", "confidence", "seed", "budget", "keep", "out", "overwrite"
        return {name: getattr(self, name) for name in names} | {"executor": self.scheduler, "progress": tell}


PRINTING, DEFAULTS = Printing(), Options()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table.

    Args:
        drop_missing: Drop and count the rows that lack a used value.
        separator: The field separator, if it is not comma, semicolon, tab or bar.
        decimal: The decimal mark, if the numbers leave it open.
        encoding: The encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    """

    drop_missing: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


TABLE_DEFAULTS = TableOptions()
