"""What a run hands over, besides its draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from numpy.typing import ArrayLike

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.chains import Diagnostics
from montecert.errors import InputError
from montecert.rounding import Floats, Mask
from montecert.variables import Variable

if TYPE_CHECKING:
    from montecert.exact import Spread

# Why a run ended short of its goal: Ctrl-C, its time limit, or the limit on the number of draws.
Stop = Literal["interrupted", "time", "size"]


def library_versions() -> dict[str, str]:
    """The installed releases of the libraries that decide the draws."""
    from importlib.metadata import version

    return {name: version(name) for name in ("montecert", "numpy", "scipy", "jax")}


def check_proper(flat_priors: Sequence[str]) -> None:
    """Refuse the evidence under an improper prior."""
    if flat_priors:
        raise InputError(
            f"The evidence is undefined, because {flat_priors[0]!r} has a flat prior. Give it a proper one."
        )


@dataclass(frozen=True)
class Mode:
    """One of several separated modes: its share of the posterior, and the mean of each parameter within it."""

    weight: float
    means: dict[str, float]


@dataclass(frozen=True)
class ExactRun:
    """A finished run of rejection sampling."""

    # Exact draws leave nothing to diagnose, and use no gradient of the log density.
    reliable: ClassVar[bool] = True
    gradient_evaluations: ClassVar[int] = 0
    divergences: ClassVar[int] = 0
    modes: ClassVar[tuple[Mode, ...]] = ()

    method: str
    seed: int
    confidence: float
    hypotheses: tuple[Hypothesis, ...]
    # The number of proposals that the draws took, and the log of the envelope's mass.
    proposals: int
    log_bound: float
    evidence_margin: float
    # The acceptance rate before the run, which is independent of its draws.
    pilot_acceptance: float
    # The scalars whose own law is known to be log-concave, and where the envelope puts others, if it can say.
    log_concave: frozenset[str] = frozenset()
    spreads: Mapping[str, Spread] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # The variables whose priors are improper, which leaves the evidence undefined.
    flat_priors: tuple[str, ...] = ()
    stopped: Stop | None = None
    precision: float | None = None
    # Whether the number of draws was not fixed beforehand, so that intervals must hold at every number at once.
    sequential: bool = False


@dataclass(frozen=True, eq=False)
class ChainRun:
    """A finished run of Markov chains."""

    method: ClassVar[str] = "mcmc"

    seed: int
    confidence: float
    diagnostics: Diagnostics
    reliable: bool
    notes: tuple[str, ...]
    gradient_evaluations: int
    # These two are shaped (chains, draws).
    divergent: Mask
    log_density: Floats
    # Empty unless there are several.
    modes: tuple[Mode, ...]
    warm_up_seconds: float
    sampling_seconds: float
    # From a confidence, and whether an estimate is wanted, to the log evidence. The first call anneals.
    evidence: Callable[[float, bool], Certificate] | None = None
    flat_priors: tuple[str, ...] = ()
    stopped: Stop | None = None
    precision: float | None = None

    @property
    def divergences(self) -> int:
        """The number of draws whose trajectory diverged."""
        return int(self.divergent.sum())

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        """What every certificate of the run rests on. Diagnostics can confirm none of it."""
        converged = (
            "the chains have converged and missed no mode, which passing diagnostics suggest but cannot show"
            if self.reliable
            else "the chains have converged, but the run is NOT RELIABLE, so this interval may be far off"
        )
        sizes = "the estimated effective sample size accounts for the autocorrelation"
        return Hypothesis(converged, Status.APPROXIMATE), Hypothesis(sizes, Status.APPROXIMATE)


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The log likelihood of each observation, with a row for each term of `variables` and a column for each draw."""

    values: Floats
    variables: tuple[Variable, ...]
    data: Mapping[str, ArrayLike]
