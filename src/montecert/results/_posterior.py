"""The result of a fit."""

import math
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import distributions
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from montecert.certificate import Certificate, Grade, Hypothesis, Status, grade_of
from montecert.errors import InputError, printable
from montecert.models import Description
from montecert.results import _certify
from montecert.results._draws import Draws
from montecert.results._events import Event, occurrences
from montecert.results._record import Run
from montecert.results._report import report
from montecert.rounding import Floats

_LEVELS = (0.05, 0.5, 0.95)


def check_fraction(value: object, role: str) -> float:
    """The value, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{role} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)


class Posterior:
    """Exact independent draws from a posterior, and certificates on their Monte Carlo error.

    A certificate says how well the draws pin down a number of the stated model. It is not a credible
    interval, and says nothing of how well the model fits. Those in `certificates` hold together. Each later
    query holds singly, if it was not tailored to the draws.
    """

    # Exact draws leave nothing to diagnose, and use no gradient of the log density.
    reliable = True
    gradient_evaluations = 0

    def __init__(self, draws: Draws, description: Description, run: Run) -> None:
        self.draws, self._description, self._run = draws, description, run
        self.method, self.seed, self.confidence = run.method, run.seed, run.confidence
        self.rows, self.notes, self.priors = description.rows, description.notes, dict(description.priors)

    @property
    def grade(self) -> Grade:
        """How far the computation can be trusted."""
        return grade_of(self._run.hypotheses)

    @property
    def acceptance(self) -> float:
        """The share of proposals that became draws."""
        return self.draws.count / self._run.proposals

    @cached_property
    def _ordered(self) -> Floats:
        ordered = self.draws.values_by_position[list(self.draws.positions.values())]
        ordered.sort(axis=1)
        return ordered

    @cached_property
    def certificates(self) -> tuple[Certificate, ...]:
        """Three quantiles of every parameter, each mean that can be certified, and the log evidence if it exists."""
        run, names = self._run, list(self.draws.positions)
        means = [name for name in names if _certify.has_mean(run, name)]
        proper = not self._description.flat_priors
        share = (1 - self.confidence) / (len(_LEVELS) * len(names) + len(means) + proper), self.confidence
        columns = [_certify.quantiles(run, names, self._ordered, level, *share) for level in _LEVELS]
        return (
            *(certificate for row in zip(*columns, strict=True) for certificate in row),
            *(_certify.mean(run, name, self.draws.scalar(name), *share) for name in means),
            *([_certify.log_evidence(run, self.draws.count, *share)] if proper else []),
        )

    def summary(self) -> pd.DataFrame:
        """A row for each scalar parameter. `q50_error` bounds the Monte Carlo error of `q50`, and so on."""
        ordered, count = self._ordered, self.draws.count
        columns = {"mean": ordered.mean(axis=1), "sd": ordered.std(axis=1, ddof=1)}
        errors = {}
        for at, level in enumerate(_LEVELS):
            below, part = divmod(level * (count - 1), 1)
            values = ordered[:, int(below)] + part * (ordered[:, int(below) + 1] - ordered[:, int(below)])
            listed = self.certificates[at : len(_LEVELS) * len(ordered) : len(_LEVELS)]
            ends = np.array([(certificate.lower, certificate.upper) for certificate in listed])
            label = _certify.quantile_label(level)
            columns[label], errors[f"{label}_error"] = values, np.abs(ends - values[:, None]).max(axis=1)
        index = pd.Index(list(self.draws.positions), name="parameter")
        return pd.DataFrame(columns | {"ess": np.full(len(ordered), count)} | errors, index=index)

    def _alone(self, confidence: float | None) -> tuple[float, float]:
        confidence = self.confidence if confidence is None else check_fraction(confidence, "confidence")
        return 1 - confidence, confidence

    def quantile(self, name: str, q: float, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior's quantile `q` of one parameter. Too few draws leave an end open."""
        ordered = np.sort(self.draws.scalar(name))[None]
        return _certify.quantiles(self._run, [name], ordered, check_fraction(q, "q"), *self._alone(confidence))[0]

    def probability(self, event: Event, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior probability of a comparison such as "age < 0", or of a function of the draws."""
        label = event if isinstance(event, str) else getattr(event, "__name__", "event")
        return _certify.probability(self._run, label, occurrences(event, self.draws), *self._alone(confidence))

    def mean(self, name: str, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior mean of one parameter. Refused where nothing bounds its tails."""
        values = self.draws.scalar(name)
        if not _certify.has_mean(self._run, name):
            raise InputError(
                f"The mean of {name!r} cannot be certified: the posterior is not known to be log-concave, "
                "and the envelope does not bound this parameter's tails. Use its quantiles."
            )
        return _certify.mean(self._run, name, values, *self._alone(confidence))

    def log_evidence(self, *, confidence: float | None = None) -> Certificate:
        """Bounds on the log marginal likelihood, under the priors as applied. Refused under a flat prior."""
        if flat := self._description.flat_priors:
            raise InputError(f"The evidence is undefined, because {flat[0]!r} has a flat prior. Give it a proper one.")
        return _certify.log_evidence(self._run, self.draws.count, *self._alone(confidence))

    def log_bayes_factor(self, other: "Posterior", *, confidence: float | None = None) -> Certificate:
        """Bounds on this model's log evidence less the other's. Both need the same rows and the user's own priors."""
        if not isinstance(other, Posterior):
            raise InputError(f"A Bayes factor compares two results of fit, not one and {type(other).__name__}.")
        mine, theirs = self._description, other._description
        if defaults := mine.default_priors + theirs.default_priors:
            raise InputError(
                f"A Bayes factor depends heavily on the priors, and {defaults[0]!r} has a default one. "
                "Choose a proper prior for every parameter of both models."
            )
        if mine.outcome_digest != theirs.outcome_digest:
            raise InputError(
                "A Bayes factor needs the same outcome in the same rows, "
                f"and these fits ({mine.rows:,} and {theirs.rows:,} rows) differ."
            )
        if (mine.family == "gaussian") != (theirs.family == "gaussian"):
            raise InputError("A Bayes factor cannot compare a gaussian density with the probability of counts.")
        miss, confidence = self._alone(confidence)
        top, bottom = (one.log_evidence(confidence=1 - miss / 2) for one in (self, other))
        shared = Hypothesis("both models explain the same rows, under priors that the user chose", Status.CHECKED)
        hypotheses = tuple(dict.fromkeys((*top.hypotheses, *bottom.hypotheses, shared)))
        theorem = "two intervals for the log evidence, joined by the union bound"
        ends = top.lower - bottom.upper, top.upper - bottom.lower
        return Certificate("log_bayes_factor", *ends, confidence, theorem, hypotheses)

    def bayes_factor(self, other: "Posterior", *, confidence: float | None = None) -> Certificate:
        """The exponential of `log_bayes_factor`. Above 1, the data favour this model."""
        logarithm = self.log_bayes_factor(other, confidence=confidence)
        # Past float64's range, each end moves outward.
        lower = math.exp(min(logarithm.lower, 700)) if logarithm.lower > -700 else 0.0
        upper = math.exp(max(logarithm.upper, -700)) if logarithm.upper < 700 else math.inf
        return replace(logarithm, quantity="bayes_factor", lower=lower, upper=upper)

    def to_arviz(self) -> Any:
        """The draws as the installed ArviZ takes them: `InferenceData` before version 1, else an `xarray.DataTree`."""
        import xarray

        attributes = {"inference_library": "montecert", "method": self.method, "grade": self.grade.value}
        tree = xarray.DataTree.from_dict({"posterior": self.draws.to_dataset().assign_attrs(attributes)})
        if any(installed.version.startswith("0.") for installed in distributions(name="arviz")):
            return import_module("arviz").from_datatree(tree)
        return tree

    def to_dict(self) -> dict[str, Any]:
        """The result without its draws, ready for JSON."""
        return {
            "grade": self.grade.value,
            "method": self.method,
            "reliable": self.reliable,
            "rows": self.rows,
            "draws": self.draws.count,
            "seed": self.seed,
            "notes": list(self.notes),
            "priors": self.priors,
            "parameters": self.summary()[["mean", "sd", "q05", "q50", "q95", "ess"]].to_dict("index"),
            "certificates": [certificate.to_dict() for certificate in self.certificates],
        }

    def report(self, *, effects: bool = False) -> str:
        """The table, the priors and the verdict, as text. Group effects are listed only on request."""
        return report(self.summary(), self._description, self._run, effects=effects)

    def __repr__(self) -> str:
        return "\n".join([self.report(), *(f"Note: {printable(note)}" for note in self.notes)])
