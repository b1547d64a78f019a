"""The result of an audit, and how it is printed."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from montecert.auditing._comparison import Marginal, Visit
from montecert.certificate import Certificate, Grade
from montecert.chains import Diagnostics
from montecert.chains.coupling import BurnIn
from montecert.errors import printable
from montecert.stein import KernelDiscrepancy

__all__ = ["Audit"]

_SHOWN = 20
_FORMATS = {"rhat": ".3f", "ess": ",.0f", "shift": "+.2f", "spread": ".2f", "distance": ".3f", "p_value": ".2g"}


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What an audit found. The `certificates` hold together. Parts that could not be computed are None or empty."""

    names: tuple[str, ...]
    seed: int
    diagnostics: Diagnostics
    # A sentence for each check that the draws fail.
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    # The method of our own draws: an exact route, or "mcmc".
    reference: str | None = None
    discrepancy: KernelDiscrepancy | None = None
    marginals: dict[str, Marginal] = field(default_factory=dict)
    modes: tuple[Visit, ...] = ()
    total_variation: Certificate | None = None
    burn_in: BurnIn | None = None
    certificates: tuple[Certificate, ...] = ()
    # False if our own chains failed, so that the draws could not be compared with them.
    complete: bool = True

    @property
    def reliable(self) -> bool:
        """Whether the audit is complete and the draws pass it. That is evidence, and no proof."""
        return self.complete and not self.failures

    @property
    def grade(self) -> Grade:
        """The verdict rests on diagnostics, whatever the grades of the certificates."""
        return Grade.ESTIMATED

    @property
    def verdict(self) -> str:
        """The finding in plain words."""
        if self.failures:
            return " ".join(["The draws are NOT RELIABLE.", *self.failures])
        if not self.complete:
            return (
                "The audit is INCONCLUSIVE. The draws fail no check, but our own chains failed on this model, "
                "so no marginal was compared and a mode may have gone unseen. A larger budget may help."
            )
        return "The draws pass: no check tells them from draws of the posterior."

    def summary(self) -> pd.DataFrame:
        """A row for each scalar parameter: R-hat, effective sample size, and its gap from the reference draws."""
        frame = pd.DataFrame({"rhat": self.diagnostics.rhat, "ess": self.diagnostics.ess}, pd.Index(self.names))
        return frame.join(pd.DataFrame.from_dict({name: vars(one) for name, one in self.marginals.items()}, "index"))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, with None for what is not finite."""
        found, burn_in = self.discrepancy, self.burn_in
        rows = self.summary().to_dict("index")
        return {
            "grade": self.grade.value,
            "reliable": self.reliable,
            "complete": self.complete,
            "verdict": self.verdict,
            "failures": list(self.failures),
            "notes": list(self.notes),
            "chains": self.diagnostics.chains,
            "draws": self.diagnostics.chains * self.diagnostics.draws,
            "seed": self.seed,
            "reference": self.reference,
            "discrepancy": found
            and {key: getattr(found, key) for key in ("value", "expected", "independent", "p_value")},
            "parameters": {name: {key: _finite(value) for key, value in row.items()} for name, row in rows.items()},
            "modes": [asdict(mode) for mode in self.modes],
            "burn_in": burn_in and {"lag": burn_in.lag, "iterations": _finite(burn_in.iterations)},
            "certificates": [certificate.to_dict() for certificate in self.certificates],
        }

    def _table(self) -> list[str]:
        frame = self.summary()
        worst = frame["p_value"].nsmallest(_SHOWN) if self.marginals else frame["ess"].fillna(0).nsmallest(_SHOWN)
        shown = frame[frame.index.isin(worst.index)].rename(index=printable)
        lines = shown.to_string(formatters={key: f"{{:{form}}}".format for key, form in _FORMATS.items()}).splitlines()
        return lines + [f"These are the worst {len(shown)} of {len(frame):,} parameters."] * (len(shown) < len(frame))

    def _findings(self) -> list[str]:
        lines = []
        if found := self.discrepancy:
            lines.append(
                f"Kernel Stein discrepancy: {found.value:.3g} (p = {found.p_value:.2g}). Exact draws would score "
                f"{found.expected:.3g} with this autocorrelation, and {found.independent:.3g} without."
            )
        if self.reference == "mcmc":
            lines.append(f"The search found {len(self.modes)} modes." if self.modes else "The search found one mode.")
        if self.marginals:
            ours = "chains" if self.reference == "mcmc" else f"exact draws ({self.reference})"
            lines.append(f"Against our own {ours}: shift is the gap of medians in sd, and spread the ratio of widths.")
        distances = [one for one in self.certificates if one.quantity.startswith("kolmogorov")]
        others = [one for one in self.certificates if not one.quantity.startswith("kolmogorov")]
        return lines + [one.headline for one in (*others, *sorted(distances, key=lambda one: -one.upper)[:1])]

    def __str__(self) -> str:
        chains, draws = self.diagnostics.chains, self.diagnostics.draws
        head = f"Audit of {chains * draws:,} draws in {chains:,} chain{'s' * (chains > 1)}, seed {self.seed}"
        verdict = ["The draws are NOT RELIABLE.", *(f"- {one}" for one in self.failures)]
        lines = [head, "", *self._table(), "", *self._findings(), "", *(verdict if self.failures else [self.verdict])]
        return "\n".join(map(printable, lines)).replace("\n\n\n", "\n")

    def __repr__(self) -> str:
        return f"<Audit: {printable(self.verdict)}>"
