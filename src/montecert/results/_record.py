"""What the certificates of a run rest on, besides its draws."""

from dataclasses import dataclass

from montecert.certificate import Hypothesis
from montecert.exact import Spread


@dataclass(frozen=True)
class Run:
    """A finished run of rejection sampling."""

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
    log_concave: bool
    # Where the envelope puts each parameter, if it can say and the posterior is not log-concave.
    spreads: dict[str, Spread]
