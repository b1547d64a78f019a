"""What a result needs to know about its model: names, priors and provenance."""

from dataclasses import dataclass
from typing import Literal

from montecert.rounding import Floats


@dataclass(frozen=True)
class Variable:
    """A term, a scale or a set of group effects, which fills a point from `start` on."""

    name: str
    role: Literal["coefficient", "scale", "effects"]
    start: int
    labels: tuple[str, ...] | None = None

    @property
    def scalars(self) -> list[str]:
        """The name of each number in it."""
        return [self.name] if self.labels is None else [f"{self.name}[{label}]" for label in self.labels]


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
