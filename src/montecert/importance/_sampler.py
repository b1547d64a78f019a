"""Draw until a tolerance is certified."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from montecert.arrays import reals
from montecert.certificate import Certificate, Grade, Hypothesis, Status, grade_of
from montecert.errors import InputError
from montecert.importance._accumulator import Accumulator
from montecert.importance._finite import Clipped, Finite
from montecert.importance._laws import is_law
from montecert.importance._mixture import Mixture, Tilted
from montecert.importance._sources import (
    BATCH,
    Batch,
    LogFunction,
    Plain,
    Points,
    Pointwise,
    Source,
    called,
    log_density_of,
    mapped,
)
from montecert.options import chosen, fraction, positive, seed_of, whole
from montecert.rounding import Floats, Reals

_FIRST_LOOK, _GROWTH = 256, 1.25
_WITHIN = Hypothesis("the target has no mass outside the points that the proposal lists", Status.DECLARED)

type Expectation = Callable[[Any], ArrayLike] | tuple[Callable[[Any], ArrayLike], float, float]


@dataclass(frozen=True, eq=False)
class Weighted:
    """The result of `sample`.

    Attributes:
        certificates: By quantity: "log_normaliser", "cost_factor" and "mean[name]". They hold together. If there is
            no bound on the weights, "pareto_k" is listed too.
        estimates: The plain estimates from all the draws, moved into their intervals if a tight bound cuts them off.
        certified: Whether every tolerance was met. If not, the intervals still hold, and `notes` says why.
        draws: How many draws were made.
        points: The first of them, along the first axis, and then any points whose weight was clipped.
        log_weights: Their log weights. Normalised, these weigh `points` as the target does.
    """

    certificates: dict[str, Certificate]
    estimates: dict[str, float]
    certified: bool
    draws: int
    seed: int
    notes: tuple[str, ...]
    points: Points = field(repr=False)
    log_weights: Reals = field(repr=False)

    @property
    def grade(self) -> Grade:
        """The weakest of the certificates' grades."""
        return grade_of(hypothesis for one in self.certificates.values() for hypothesis in one.hypotheses)

    def __str__(self) -> str:
        verdict = "The tolerance is certified" if self.certified else "The tolerance is NOT certified"
        lines = (f"  {one.headline}" for one in self.certificates.values())
        return "\n".join([f"{verdict} after {self.draws:,} draws.", *lines, *self.notes])


def _source(target: Any, proposal: Any, ratio_bound: float | None, log_weight_bound: float | None) -> Source:
    declares = ratio_bound is not None or log_weight_bound is not None
    if is_law(target) or callable(target):
        if proposal is None:
            raise InputError("A density needs a proposal. For a model that has an exact route, use mc.envelope.")
        function, covered = log_density_of(target, proposal) if is_law(target) else (target, False)
        if declares or is_law(proposal):
            return Plain(function, proposal, ratio_bound, log_weight_bound)
        # Nothing shows that a bare function has no mass past the table's end.
        return Clipped(Finite(function), proposal, () if covered else (_WITHIN,))
    if declares:
        raise InputError("This target has its own bound. ratio_bound and log_weight_bound apply only to a function.")
    if isinstance(target, Source):
        if proposal is not None:
            raise InputError("An envelope is its own proposal, so it takes no other.")
        return target
    if isinstance(target, Tilted):
        return Mixture(target, proposal)
    if not isinstance(target, Finite):
        target = Finite(reals(target, "A target that is not a density, a Finite, a Tilted or an mc.envelope(model)"))
    return Clipped(target, proposal)


def _precision() -> AbstractContextManager[None]:
    """Float64 for the user's JAX functions, of which there are none unless JAX is loaded."""
    if "jax" not in sys.modules:
        return nullcontext()
    from montecert.densities import float64

    return float64()


class _Run:
    """Feeds a source's draws to an accumulator, and keeps the first of them."""

    def __init__(self, source: Source, expectations: Mapping[str, Expectation], confidence: float, keep: int) -> None:
        ranges: dict[str, Any] = {}
        self._functions, self._source, self._keep = dict[str, Any](), source, keep
        for name, one in expectations.items():
            function, *ends = one if isinstance(one, tuple | list) and one else (one,)
            if not callable(function):
                raise InputError(f"{name!r} must be an event's function, or (function, least, greatest).")
            self._functions[name], ranges[name] = Pointwise(function, repr(name)), ends or None
        self.accumulator = Accumulator.under(source.bounds, 1 - (1 - confidence) / (2 + len(ranges)), ranges)
        self._kept, self._log_exact, self._exact_means = list[Batch](), -math.inf, dict.fromkeys(ranges, 0.0)
        if exact := source.exact:
            self._log_exact, shares = float(logsumexp(exact.log_weights)), softmax(exact.log_weights)
            self._exact_means = {name: float(shares @ column) for name, column in self._values(exact).items()}

    def _values(self, batch: Batch) -> dict[str, Floats]:
        """The functions are called only where the target is positive, since they may be undefined elsewhere."""
        live, values = np.flatnonzero(batch.log_weights > -math.inf), {}
        for name, function in self.accumulator.functions.items():
            values[name] = np.full(len(batch.log_weights), function.low)
            if len(live):
                found = called(self._functions[name], mapped(lambda array: array[live], batch.points), repr(name))
                values[name][live] = function.checked(found, len(live))
        return values

    def extend(self, generator: np.random.Generator, total: int) -> None:
        accumulator = self.accumulator
        while (count := min(BATCH, total - accumulator.count)) > 0:
            batch = self._source.draw(generator, count)
            if accumulator.count < self._keep:
                self._kept.append(batch)
            log_weights, values = batch.log_weights, self._values(batch)
            if self._source.exact:
                # Each draw carries the mass that was cut off, and its value is mixed with that mass's mean.
                log_weights = np.logaddexp(log_weights, self._log_exact)
                for name, column in values.items():
                    column += np.exp(self._log_exact - log_weights) * (self._exact_means[name] - column)
            accumulator.record(log_weights, values)

    def kept(self) -> Batch:
        points = mapped(lambda *arrays: np.concatenate(arrays)[: self._keep], *(one.points for one in self._kept))
        log_weights = np.concatenate([one.log_weights for one in self._kept], dtype=np.float64)[: self._keep]
        if exact := self._source.exact:
            points = mapped(lambda *arrays: np.concatenate(arrays), points, exact.points)
            log_weights = np.concatenate([log_weights, exact.log_weights + math.log(len(log_weights))])
        return Batch(points, log_weights)


def _widths(tolerance: float | Mapping[str, float], accumulator: Accumulator) -> dict[str, float]:
    """The greatest width of each interval that is asked for. The cost factor's is that of its log."""
    spans = {one.quantity: one.high - one.low for one in accumulator.functions.values()}
    if not isinstance(tolerance, Mapping):
        tolerance = dict.fromkeys(["log_normaliser", *spans], tolerance)
    widths = {}
    for name, given in tolerance.items():
        chosen(name, "quantity", ["log_normaliser", "cost_factor", *spans])
        allowed = positive(given, "tolerance")
        widths[name] = 2 * (allowed * spans[name] if name in spans else math.log1p(allowed))
    if not widths:
        raise InputError("tolerance names no quantity.")
    return widths


def _is_met(certificate: Certificate, width: float) -> bool:
    if certificate.quantity == "cost_factor":
        return math.log(certificate.upper / certificate.lower) <= width
    return certificate.upper - certificate.lower <= width


def sample(
    target: LogFunction | ArrayLike | Finite | Tilted | Source,
    proposal: Any = None,
    *,
    tolerance: float | Mapping[str, float] = 0.05,
    expectations: Mapping[str, Expectation] | None = None,
    ratio_bound: float | None = None,
    log_weight_bound: float | None = None,
    confidence: float = 0.95,
    max_draws: int = 10_000_000,
    keep: int = 10_000,
    seed: int | None = None,
) -> Weighted:
    """Draw from the proposal until the tolerance is certified. Check `certified`.

    Args:
        target: What bounds the weights depends on its form. An array of log masses or a `Finite` is enumerated. A
            `Tilted` gets a defensive mixture. `mc.envelope(model)` has an exact route's bound. A bare function, which
            gives the unnormalised log density at points along the first axis, has only the bounds declared here.
        proposal: A SciPy distribution, or an array of chances. The default is uniform for a finite target and the
            prior for a `Tilted`.
        tolerance: The normalising constant is wanted within the factor 1 + tolerance of its interval's middle, and
            each expectation within this share of its range. A dict sets it by quantity, "cost_factor" included.
        expectations: By name, a function of the points that gives booleans, or (function, least, greatest).
        ratio_bound: As for `cost_factor`.
        log_weight_bound: As for `cost_factor`.
        confidence: The chance that all the listed certificates hold.
        max_draws: Stop here, certified or not. With no bound, the run also stops once the normalising constant's
            lower limit is within the tolerance of its estimate.
        keep: How many of the draws to return.
        seed: Fixes the draws. Without one, a fresh seed is made and recorded.

    Raises:
        InputError: The input is bad, no draw has a positive weight, or the draws refute something declared.
    """
    confidence, seed = fraction(confidence, "confidence"), seed_of(seed)
    max_draws, keep = whole(max_draws, "max_draws", 1), whole(keep, "keep", 1)
    if not isinstance(expectations, Mapping | None):
        raise InputError(f"expectations must be a dict from names to functions, not {type(expectations).__name__}.")
    with _precision():
        source = _source(target, proposal, ratio_bound, log_weight_bound)
        run, generator = _Run(source, expectations or {}, confidence, keep), np.random.default_rng(seed)
        accumulator, two_sided = run.accumulator, source.bounds.two_sided
        widths, done = _widths(tolerance, accumulator), False
        queries = {"log_normaliser": accumulator.log_normaliser, "cost_factor": accumulator.cost_factor}
        queries |= {one.quantity: partial(accumulator.expectation, at) for at, one in accumulator.functions.items()}
        while not done and accumulator.count < max_draws:
            run.extend(generator, min(max_draws, max(_FIRST_LOOK, math.ceil(_GROWTH * accumulator.count))))
            if two_sided:
                done = all(_is_met(queries[name](), width) for name, width in widths.items())
            elif (lower := accumulator.log_normaliser().lower) > -math.inf:
                width = widths.get("log_normaliser", 2 * math.log1p(0.05))
                done = accumulator.estimates["log_normaliser"] - lower <= width / 2
    certificates = {name: replace(query(), confidence=confidence) for name, query in queries.items()}
    plain, notes = accumulator.estimates, source.notes
    estimates = {name: min(max(plain[name], one.lower), one.upper) for name, one in certificates.items()}
    if not two_sided:
        certificates["pareto_k"] = replace(accumulator.pareto_k(), confidence=confidence)
        notes += ("No bound on the weights is known, so only lower limits hold: a rare huge weight may be unseen.",)
    elif not done:
        notes += ("The run stopped at max_draws. A closer proposal, or a tighter bound on the weights, needs fewer.",)
    return Weighted(certificates, estimates, done and two_sided, accumulator.count, seed, notes, *run.kept())
