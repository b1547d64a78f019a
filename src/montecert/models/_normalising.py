"""The constant that a formula's `Density` leaves out. With it, the density's integral is the evidence."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from scipy import special, stats

from montecert.densities import float64
from montecert.errors import EnvelopeError
from montecert.formulas import NONE
from montecert.models._arrays import Values
from montecert.models._density import density
from montecert.models._parts import Parts
from montecert.models._priors import CoefficientPrior
from montecert.models._scale_laws import HalfStudent, LogNormal, PowerGamma, ScaleLaw
from montecert.models._special import LOG_ROOT_TAU
from montecert.models._start import find_start
from montecert.rounding import FUNCTION_ERROR

_PROBES, _CELLS, _MOST_SCATTER = 8, 20_000, 1.0
# An allowance for the error of a censored row's log chance, which was measured at up to 6e-7.
_TAIL_ERROR = 1e-6


def _likelihood_gaps(parts: Parts) -> tuple[float, float]:
    """Bounds on the rows' whole log likelihood less the merged form that is sampled, measured near the start."""
    with float64():
        posterior = density(parts)

        def totals(position: Values) -> tuple[Values, Values]:
            assert posterior.observed
            assert posterior.terms
            return posterior.observed.log_likelihood(position).sum(), posterior.terms(position)[parts.outcome.name]

        positions = 0.01 * np.random.default_rng(0).standard_normal((_PROBES, len(posterior.start)))
        program = jax.jit(totals).lower(positions[0]).compile({"xla_backend_optimization_level": 0})
        whole, merged = np.array([program(position) for position in positions]).T
    gaps = whole - merged
    if not (scatter := float(np.ptp(gaps))) < _MOST_SCATTER:
        raise EnvelopeError("The sampled likelihood does not differ from the rows' own by a constant.")
    # The scatter shows the rounding that varies. Log factorials of large counts cancel, and theirs does not.
    counts = np.abs(parts.outcome.values if parts.outcome.trials is None else parts.outcome.trials)
    factorials = float((parts.outcome.copies * counts) @ np.log(counts + 2))
    sizes = float(np.abs(whole).max()) + (0.0 if parts.link == "identity" else factorials)
    margin = 2 * scatter + FUNCTION_ERROR * sizes
    if parts.outcome.censoring is not None:
        margin += _TAIL_ERROR * float(parts.outcome.copies @ (parts.outcome.censoring != NONE))
    return float(gaps.min()) - margin, float(gaps.max()) + margin


def _scale_constant(law: ScaleLaw) -> float:
    """What the law's `log_density` lacks."""
    match law:
        case PowerGamma():
            return math.log(abs(law.power)) - math.lgamma(law.shape)
        case HalfStudent():
            return math.log(2 / law.scale / math.sqrt(law.freedom)) - float(special.betaln(0.5, law.freedom / 2))
        case LogNormal():
            return -math.log(law.deviation) - LOG_ROOT_TAU
    raise TypeError(f"{law!r} has no known constant.")


def _prior_constants(parts: Parts) -> Iterator[float]:
    """The priors' normalising constants, and the constant parts of the Jacobians."""
    start, priors = find_start(parts), parts.priors
    shapes = {variable.name: variable.shape for variable in parts.description.variables}
    yield parts.coefficient_prior.log_constant + float(np.linalg.slogdet(start.basis)[1] + np.log(start.gaps).sum())
    for name, prior in priors.scales.items():
        law = prior.distribution
        kept = float(law.chance(np.array([priors.floors[name]]), above=True)[0]) if name in priors.floors else 1.0
        yield math.prod(shapes[name]) * (_scale_constant(law) - math.log(kept))
    yield -LOG_ROOT_TAU * sum(math.prod(shapes[name]) for name in parts.effects)
    for block in (block for block in parts.blocks if len(block.members) > 1):
        # Each angle's density is cosh^(-2 shape), where its partial correlation has a symmetric beta law.
        size, concentration = len(block.members), priors.correlations[block.correlation].arguments[0]
        beta_shapes = concentration + (size - 2 - np.triu_indices(size, 1)[0]) / 2
        yield -(len(parts.outcome.categories) or 1) * float(special.betaln(0.5, beta_shapes).sum())


def _log_chance_of_order(priors: Sequence[CoefficientPrior]) -> tuple[float, float]:
    """Bounds on the log chance that independent draws of these priors increase."""
    if len(set(priors)) <= 1:
        return (-math.lgamma(len(priors) + 1),) * 2
    families = {"normal": stats.norm, "laplace": stats.laplace}
    laws = [
        families[one.law](one.location, one.scale)
        if one.law in families
        else stats.t(one.freedom, one.location, one.scale)
        for one in priors
    ]
    levels = special.expit(np.linspace(-30, 30, _CELLS))
    edges = np.unique(np.r_[-np.inf, *(law.ppf(levels) for law in laws), np.inf])
    # Draws in increasing cells increase, and increasing draws lie in cells that do not decrease.
    strict = loose = np.zeros(len(edges) - 1)
    with np.errstate(divide="ignore"):
        for law in laws:
            masses = np.log(
                np.abs(np.where(edges[1:] <= law.median(), np.diff(law.cdf(edges)), np.diff(law.sf(edges))))
            )
            least, loose = np.logaddexp.accumulate(masses + strict), np.logaddexp.accumulate(masses + loose)
            strict = np.r_[-np.inf, least[:-1]]
    return float(least[-1]), float(loose[-1])


def log_constant(parts: Parts) -> tuple[float, float]:
    """Bounds on the constant. Every prior must be proper."""
    terms, (low, high) = list(_prior_constants(parts)), _likelihood_gaps(parts)
    least, most = _log_chance_of_order(list(parts.priors.coefficients.values())[: parts.outcome.thresholds])
    total, margin = math.fsum(terms), 1e-10 * sum(map(abs, terms))
    return total + low - most - margin, total + high - least + margin
