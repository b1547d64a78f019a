"""What a result needs to know about its model: names, priors and provenance."""

from dataclasses import dataclass

from montecert.rounding import Floats
from montecert.variables import Variable


@dataclass(frozen=True)
class Description:
    """A model as its user named it."""

    formula: str
    family: str
    link: str
    rows: int
    variables: tuple[Variable, ...]
    # Each prior as it was applied.
    priors: dict[str, str]
    default_priors: tuple[str, ...]
    flat_priors: tuple[str, ...]
    # Equal for two models exactly when they explain the same outcomes in the same rows.
    outcome_digest: str
    notes: tuple[str, ...]
    # The named coefficients are this matrix times the sampled ones.
    uncentring: Floats
