"""`audit`: run each check in turn."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from montecert.auditing import _verdict
from montecert.auditing._comparison import Sample, distance_certificates, joint_p_value, marginals, visits
from montecert.auditing._gaussian import gaussian_draws, gaussian_of, moments, total_variation
from montecert.auditing._matching import matched
from montecert.auditing._report import Audit
from montecert.auditing._scores import Scored, Scorer, discrepancy
from montecert.auditing._sources import Submitted, submitted
from montecert.auditing._subject import subject_of
from montecert.certificate import Certificate
from montecert.chains import diagnose
from montecert.chains.coupling import BurnIn, couple
from montecert.densities import float64
from montecert.errors import InputError, NoExactRouteError
from montecert.options import fraction, positive, seed_of
from montecert.results import Posterior
from montecert.rounding import Floats

__all__ = ["audit"]

# We make as many draws as are audited, within these limits.
_OUR_DRAWS = 4000, 10_000
# The marginals' certificates may miss with half of the chance allowed, and the three others share the rest.
_MARGINAL_SHARE, _OTHER_SHARE = 1 / 2, 1 / 6


def _adding(
    found: Audit,
    failures: Iterable[str] = (),
    notes: Iterable[str] = (),
    certificates: Iterable[Certificate] = (),
    **parts: Any,
) -> Audit:
    return replace(
        found,
        failures=(*found.failures, *failures),
        notes=(*found.notes, *notes),
        certificates=(*found.certificates, *certificates),
        **parts,
    )


def _diagnosed(given: Submitted, names: list[str], seed: int) -> Audit:
    diagnostics = diagnose(given.values)
    failures = *diagnostics.failures(names), *_verdict.chain_failures(given)
    notes = [f"The sampler recorded {given.divergences:,} divergent moves."] if given.divergences else []
    return Audit(tuple(names), seed, diagnostics, failures, (*given.notes, *notes))


def _with_discrepancy(found: Audit, theirs: Scored, ours: Scored, reference: Posterior) -> Audit:
    measured, confidence, failures = discrepancy(theirs, ours), reference.confidence, []
    if not measured.p_value > _verdict.ALARM:
        if reference.reliable and _verdict.is_misled(measured, ours):
            note = (
                "The kernel Stein discrepancy is left out, because our own draws fail it too. "
                "It needs a density without edges or jumps."
            )
            return _adding(found, notes=[note])
        failures.append(_verdict.discrepancy_failure(measured))
    certificate = replace(measured.certificate(1 - _OTHER_SHARE * (1 - confidence)), confidence=confidence)
    return _adding(found, failures, certificates=(certificate,), discrepancy=measured)


def _with_comparison(found: Audit, values: Floats, our_values: Floats, reference: Posterior) -> Audit:
    names, exact = list(found.names), reference.method != "mcmc"
    theirs = Sample.of(values, found.diagnostics.ess)
    ours = Sample.of(our_values, np.inf if exact else reference.diagnostics["ess"][names].to_numpy())
    modes = visits(theirs, ours, names, reference)
    found = _adding(found, _verdict.mode_failures(modes), modes=modes, reference=reference.method)
    if not reference.reliable:
        return _adding(found, notes=[f"Our own chains failed on this model. {reference.notes[0]}"], complete=False)
    compared, sizes = marginals(theirs, ours, names), dict(zip(names, ours.sizes.tolist(), strict=True))
    certificates = distance_certificates(compared, sizes, reference, _MARGINAL_SHARE * (1 - reference.confidence))
    return _adding(found, _verdict.marginal_failures(compared, exact=exact), (), certificates, marginals=compared)


def _with_burn_in(found: Audit, burn_in: BurnIn, confidence: float) -> Audit:
    apart, notes = int(np.isinf(burn_in.meetings).sum()), []
    if apart:
        notes.append(f"{apart} pairs of our coupled chains did not meet, so the estimate of burn-in is infinite.")
    certificate = burn_in.certificate(0 if apart else int(burn_in.iterations), 1 - _OTHER_SHARE * (1 - confidence))
    return _adding(found, (), notes, (replace(certificate, confidence=confidence),), burn_in=burn_in)


def audit(
    draws: Any,
    model: Any,
    *,
    init: Any = None,
    data: Any = None,
    family: str | None = None,
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    burn_in: bool | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
    budget: float = 20.0,
    drop_missing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Audit:
    """Judge whether draws that any tool made come from the model's posterior. Check `reliable`.

    Args:
        draws: On the constrained scale: ArviZ data, a `Posterior`, a DataFrame, an array or a dict of arrays shaped
            (chains, draws, ...) or (draws, ...); or the paths of netCDF, CmdStan CSV, .npy or .npz files.
            Or a `Gaussian`, or a .json file of its mean and covariance.
        model: As for `sample`, or a formula. It must have the priors that the other tool used.
        init: As for `sample`.
        data: A formula's table. This and `family`, `link`, `priors`, `drop_missing`, `separator`, `decimal` and
            `encoding` are as for `fit`.
        burn_in: Estimate the burn-in of our own kernel on this model. By default, only if our MCMC made the draws.
        confidence: The chance that all the certificates hold. It does not move the verdict.
        seed: Fixes the result. Without one, a fresh seed is made and recorded.
        budget: The most work for our own draws, and again for the coupling, in predicted seconds of one core.
        progress: Called with a line of text as our own draws are made.

    Raises:
        InputError: The model or an option is bad, or the draws cannot be read as the model's. Wrong numbers, NaN
            among them, fail the audit instead.
    """
    confidence, seed, budget = fraction(confidence, "confidence"), seed_of(seed), positive(budget, "budget")
    if not isinstance(burn_in, bool | None):
        raise InputError(f"burn_in must be True, False or None, not {burn_in!r}.")
    # The audited draws may be ours, from this very seed, and must stay independent of those made here.
    drawing, sampling, coupling = np.random.SeedSequence([seed, *b"audit"]).spawn(3)
    table = {"data": data, "family": family, "link": link, "priors": priors, "drop_missing": drop_missing}
    table |= {"separator": separator, "decimal": decimal, "encoding": encoding}
    with threadpool_limits(1, "blas"), float64(), np.errstate(all="ignore"), ThreadPoolExecutor(2) as pool:
        subject, generator = subject_of(model, init, table), np.random.default_rng(drawing)
        fitted = moments(gaussian, subject) if (gaussian := gaussian_of(draws)) else None
        given = gaussian_draws(*fitted, subject, pool, generator) if fitted else submitted(draws, subject.variables)
        found = _diagnosed(given, subject.names, seed)
        if not found.diagnostics.finite.all():
            return found
        scorer = Scorer(subject, pool)
        theirs = scorer(given.values.reshape(len(given.values), -1))
        if impossible := list(_verdict.support_failures(theirs, found.names)):
            return _adding(found, impossible)

        reference = subject.sample(
            draws=int(np.clip(given.values[0].size, *_OUR_DRAWS)),
            confidence=confidence,
            seed=int(sampling.generate_state(1, np.uint64)[0]),
            budget=budget,
            progress=progress,
        )
        values = matched(reference.draws, subject.variables)
        found = _with_comparison(found, given.values, values, reference)
        ours = scorer(values.reshape(len(values), -1))
        found = _with_discrepancy(found, theirs, ours, reference)
        if found.reliable and len(values) > 1:
            p_value = joint_p_value(given.values, theirs.heights, values, ours.heights)
            found = _adding(found, _verdict.joint_failures(p_value))
        if fitted:
            try:
                bound = total_variation(*fitted, subject, _OTHER_SHARE * (1 - confidence), confidence, generator)
                found = _adding(found, certificates=(bound,), total_variation=bound)
            except NoExactRouteError as error:
                found = _adding(found, notes=[f"There is no bound on the total variation. {error}"])
        if burn_in or (burn_in is None and isinstance(draws, Posterior) and draws.method == "mcmc"):
            found = _with_burn_in(found, couple(subject.density, budget, pool, coupling), confidence)
    return found
