"""Contrasts and average marginal effects: functions of each draw, certified as the draws themselves are."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from montecert.certificate import Certificate
from montecert.chains import diagnose
from montecert.errors import InputError, printable
from montecert.results._draws import Draws
from montecert.results._events import Event
from montecert.results._posterior import Posterior
from montecert.results._record import ChainRun, ExactRun
from montecert.rounding import Floats
from montecert.variables import Variable

if TYPE_CHECKING:
    import pandas as pd

# What the quantities mean, their names, and their draws with a row for each.
Found = tuple[str, Variable, Floats]


class Effects:
    """Draws of contrasts or marginal effects, and certificates of the run's own grade on their Monte Carlo error.

    Attributes:
        meaning: What the quantities are, in words.
        draws: By name, such as "contrast" or "effect[age]", shaped (chain, draw).
        certificates: Three quantiles of each quantity, and its mean where that is certified. They hold together.
        reliable: After MCMC, whether both the run and these quantities pass the diagnostics. `notes` say why not.
    """

    def __init__(
        self, found: Found, chains: int, run: ExactRun | ChainRun, notes: tuple[str, ...], *, log_concave: bool
    ) -> None:
        """`notes` are the model's own, which say how its outcome was coded."""
        meaning, variable, values = found
        names = variable.scalars
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise InputError(f"In some draws, {names[finite.argmin()]} is undefined or infinite. {meaning}")
        if isinstance(run, ChainRun):
            diagnostics = diagnose(values.reshape(len(values), chains, -1))
            # A constant is no sign of a fault here: it may be a value's contrast with itself.
            failures = [] if diagnostics.structural.all() else diagnostics.failures(names)
            notes = (*notes, *failures, *(() if run.reliable else run.notes))
            run = replace(run, diagnostics=diagnostics, reliable=run.reliable and not failures, notes=notes, modes=())
        else:
            run = replace(run, log_concave=frozenset(names if log_concave else ()), spreads={}, notes=notes)
        self._posterior = posterior = Posterior(Draws(values, (variable,), chains), None, run)
        self.meaning, self.draws, self.grade = meaning, posterior.draws, posterior.grade
        self.reliable, self.notes = posterior.reliable, posterior.notes
        self.certificates = tuple(one for one in posterior.certificates if one.quantity != "log_evidence")

    def summary(self) -> pd.DataFrame:
        """A row for each quantity, with the columns of `Posterior.summary`."""
        return self._posterior.summary().rename_axis("quantity")

    def quantile(self, name: str, q: float, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior's quantile `q` of one quantity."""
        return self._posterior.quantile(name, q, confidence=confidence)

    def probability(self, event: Event, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior probability of a comparison such as "contrast > 0"."""
        return self._posterior.probability(event, confidence=confidence)

    def to_dict(self) -> dict[str, Any]:
        """The quantities and their certificates, ready for JSON."""
        whole = self._posterior.to_dict()
        return {
            "meaning": self.meaning,
            **{name: whole[name] for name in ("grade", "reliable", "notes")},
            "quantities": whole["parameters"],
            "certificates": [one.to_dict() for one in self.certificates],
        }

    def __repr__(self) -> str:
        return f"{printable(self.meaning)}\n\n{self._posterior!r}"
