"""The result of a run."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from montecert.certificate import Certificate, Grade, Status, grade_of
from montecert.chains.scores import Plan
from montecert.errors import InputError, printable
from montecert.options import fraction
from montecert.results._answers import Answers
from montecert.results._certifier import Certifier, Share
from montecert.results._comparison import check_comparable, log_ratio, ratio
from montecert.results._draws import Draws
from montecert.results._events import Event, occurrences
from montecert.results._json import fields
from montecert.results._record import ChainRun, ExactRun, Pointwise, library_versions
from montecert.results._report import report
from montecert.results._score_record import ScoreRun
from montecert.results._summary import listed_certificates, summary_columns
from montecert.rounding import Floats

if TYPE_CHECKING:
    import pandas as pd

    from montecert.models import Description

_DIAGNOSTICS = ("rhat", "nested_rhat", "ess", "ess_bulk", "ess_tail", "ess_squared", "mcse_mean", "stuck", "structural")


class Posterior(Answers):
    """Draws from a posterior, exact, near it or from Markov chains, and certificates on their Monte Carlo error.

    A certificate says how well the draws pin down a number of the stated model. It is not a credible
    interval, and says nothing of how well the model fits. Those in `certificates` hold together. Each later
    query holds singly, if it was not tailored to the draws.
    """

    def __init__(
        self,
        draws: Draws,
        description: Description | None,
        run: ExactRun | ChainRun | ScoreRun,
        pointwise: Pointwise | None = None,
    ) -> None:
        """`description` is a formula's, and None for the user's own model."""
        self.draws, self._description, self._run, self._pointwise = draws, description, run, pointwise
        self.method, self.seed, self.confidence = run.method, run.seed, run.confidence
        self.reliable, self.gradient_evaluations = bool(run.reliable), int(run.gradient_evaluations)
        self.modes, self.divergences = run.modes, run.divergences
        self.stopped = None if isinstance(run, ScoreRun) else run.stopped
        self.interrupted = self.stopped == "interrupted"
        self.rows = description.rows if description else None
        self.priors = dict(description.priors) if description else {}
        self.notes = (*(description.notes if description else ()), *run.notes)
        self.data_digest = description.data_digest if description else None

    @cached_property
    def versions(self) -> dict[str, str]:
        """The releases of Python and of the libraries that made the draws."""
        from platform import python_version

        return {"python": python_version()} | library_versions()

    @property
    def grade(self) -> Grade:
        """How far the computation can be trusted."""
        return grade_of(self._run.hypotheses)

    @property
    def acceptance(self) -> float:
        """The share of an exact run's proposals that became draws."""
        if not isinstance(self._run, ExactRun):
            other = "For MCMC, see `diagnostics`" if isinstance(self._run, ChainRun) else "For these, see `plan`"
            raise InputError(f"Only exact draws have an acceptance rate. {other}.")
        return self.draws.count / self._run.proposals

    @property
    def plan(self) -> Plan:
        """The step size, steps and distance from the target of a run that used only gradients."""
        if not isinstance(self._run, ScoreRun):
            raise InputError(f"Only a run from a score has a plan, and these draws came by {self.method!r}.")
        return self._run.plan

    def _chain_run(self, wanted: str) -> ChainRun:
        if not isinstance(self._run, ChainRun):
            kind = "exact and independent" if isinstance(self._run, ExactRun) else "independent"
            raise InputError(f"Only MCMC has {wanted}, and these draws are {kind}.")
        return self._run

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The chains' diagnostics, with a row for each scalar."""
        found = self._chain_run("diagnostics").diagnostics
        return self._frame({name: getattr(found, name)[self.draws.rows] for name in _DIAGNOSTICS})

    @property
    def timings(self) -> dict[str, float]:
        """The seconds that the chains spent warming up and sampling."""
        run = self._chain_run("timings")
        return {"warm_up_seconds": run.warm_up_seconds, "sampling_seconds": run.sampling_seconds}

    @property
    def log_likelihood(self) -> Draws:
        """The log likelihood of each observation in each draw, by the outcome's name."""
        if not self._pointwise:
            raise InputError("The pointwise log likelihood was not kept. Pass log_likelihood=True to fit or sample.")
        return Draws(self._pointwise.values, self._pointwise.variables, self.draws.chains)

    @cached_property
    def _certifier(self) -> Certifier:
        # These load SciPy.
        from montecert.results._chain_certifier import ChainCertifier
        from montecert.results._exact_certifier import ExactCertifier
        from montecert.results._score_certifier import ScoreCertifier

        if isinstance(self._run, ScoreRun):
            return ScoreCertifier(self.draws, self._run)
        if isinstance(self._run, ChainRun):
            return ChainCertifier(self.draws, self._run)
        return ExactCertifier(self.draws, self._run)

    @cached_property
    def _ordered(self) -> Floats:
        ordered = np.ascontiguousarray(self.draws.values_by_position[self.draws.rows])
        ordered.sort(axis=1)
        return ordered

    @cached_property
    def certificates(self) -> tuple[Certificate, ...]:
        """Three quantiles and the mean of each scalar, the log evidence and the draws' distance, where certified."""
        listed = listed_certificates(self._certifier, self.draws, self._ordered, self.confidence)
        return (*listed, self._run.plan.certificate) if isinstance(self._run, ScoreRun) else listed

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return summary_columns(self._certifier, self._ordered, self.certificates)

    def _frame(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(columns, index=pd.Index(self.draws.names, name="parameter"), copy=True)

    def summary(self) -> pd.DataFrame:
        """A row for each scalar. `q50_error` bounds the Monte Carlo error of `q50`, where that is certified."""
        return self._frame(self._columns)

    def _alone(self, confidence: float | None) -> Share:
        confidence = self.confidence if confidence is None else fraction(confidence, "confidence")
        return 1 - confidence, confidence

    def quantile(self, name: str, q: float, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior's quantile `q` of one scalar. Too few draws leave an end open."""
        rows, ordered = [self.draws.position(name)], np.sort(self.draws.scalar(name))[None]
        return self._certifier.quantiles([name], rows, ordered, fraction(q, "q"), self._alone(confidence))[0]

    def probability(self, event: Event, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior probability of a comparison such as "age < 0", or of a function of the draws."""
        label = event if isinstance(event, str) else getattr(event, "__name__", "event")
        return self._certifier.probability(label, occurrences(event, self.draws), self._alone(confidence))

    def mean(self, name: str, *, confidence: float | None = None) -> Certificate:
        """Bounds on the posterior mean of one scalar. Exact draws give none where nothing bounds its tails."""
        row = self.draws.position(name)
        if not self._certifier.has_mean(name):
            raise InputError(
                f"The mean of {name!r} cannot be certified, because no bound on its tails is proved. "
                f"quantile({name!r}, 0.5) certifies the median, and summary() has the mean as a plain estimate."
            )
        return self._certifier.mean(name, row, self._alone(confidence))

    def log_evidence(self, *, confidence: float | None = None, estimate: bool = False) -> Certificate:
        """Bounds on the log marginal likelihood, under the priors as applied. Refused for flat priors.

        After MCMC the first call anneals. It gives a proved lower limit, or with `estimate` an estimated interval.
        """
        certify = self._certifier.estimated_log_evidence if estimate else self._certifier.log_evidence
        return certify(self._alone(confidence))

    def log_bayes_factor(self, other: Posterior, *, confidence: float | None = None) -> Certificate:
        """Bounds on this model's log evidence less the other's. After MCMC they are estimated.

        Both models need the same rows and the user's own priors.
        """
        if not isinstance(other, Posterior):
            raise InputError(
                f"A Bayes factor compares two results of fit or sample, not one and {type(other).__name__}."
            )
        miss, confidence = self._alone(confidence)
        same_rows = Status.DECLARED
        if self._description and other._description:
            check_comparable(self._description, other._description)
            same_rows = Status.CHECKED
        top, bottom = (one.log_evidence(confidence=1 - miss / 2, estimate=True) for one in (self, other))
        return log_ratio(top, bottom, confidence, same_rows)

    def bayes_factor(self, other: Posterior, *, confidence: float | None = None) -> Certificate:
        """The exponential of `log_bayes_factor`. Above 1, the data favour this model."""
        return ratio(self.log_bayes_factor(other, confidence=confidence))

    def to_arviz(self) -> Any:
        """The result as the installed ArviZ takes it: `InferenceData` before version 1, else an `xarray.DataTree`."""
        from montecert.results._arviz import to_arviz

        return to_arviz(self.draws, self._run, self._pointwise)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file that `montecert.load` and ArviZ read. A file that exists is replaced only if asked."""
        from montecert.results.storage import save

        save(self, path, overwrite=overwrite)

    def _table(self) -> list[dict[str, float]]:
        """The summary's rows, without the cost of loading pandas."""
        rows = zip(*(column.tolist() for column in self._columns.values()), strict=True)
        return [dict(zip(self._columns, row, strict=True)) for row in rows]

    def to_dict(self) -> dict[str, Any]:
        """The result without its draws, ready for JSON. None stands for a number that is not finite."""
        return fields(self)

    def report(self, *, effects: bool = False) -> str:
        """The table, the priors and the verdict, as text. `effects` lists group effects and large arrays in full."""
        return report(self._table(), self.draws, self._description, self._run, effects=effects)

    def to_html(self) -> str:
        """One self-contained page: the verdict, plots, a predictive check, diagnostics and every certificate."""
        from montecert.results._html import page

        return page(self)

    def _repr_html_(self) -> str:
        from montecert.results._html import view

        return view(self)

    def __repr__(self) -> str:
        return "\n".join([self.report(), *(f"Note: {printable(note)}" for note in self.notes)])
