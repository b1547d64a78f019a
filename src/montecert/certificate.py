"""The one result type: an interval, with the theorem behind it and what was checked."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from montecert.errors import InputError, printable

__all__ = ["Certificate", "Grade", "Hypothesis", "Status", "grade_of"]


class Status(StrEnum):
    """How far a hypothesis is known to hold."""

    CHECKED = "checked"
    DECLARED = "declared"
    APPROXIMATE = "approximate"


class Grade(StrEnum):
    """How far a certificate can be trusted."""

    PROVED = "proved"
    ASSUMED = "assumed"
    ESTIMATED = "estimated"


@dataclass(frozen=True)
class Hypothesis:
    """One condition of a theorem."""

    statement: str
    status: Status

    def __post_init__(self) -> None:
        if self.status not in list(Status):
            raise InputError(f"A hypothesis is checked, declared or approximate, not {self.status!r}.")
        object.__setattr__(self, "status", Status(self.status))


def grade_of(hypotheses: Iterable[Hypothesis]) -> Grade:
    """The grade of the weakest hypothesis. With none on record, nothing is proved."""
    statuses = {hypothesis.status for hypothesis in hypotheses}
    if not statuses or Status.APPROXIMATE in statuses:
        return Grade.ESTIMATED
    return Grade.ASSUMED if Status.DECLARED in statuses else Grade.PROVED


@dataclass(frozen=True, repr=False)
class Certificate:
    """`quantity` lies in [`lower`, `upper`] with probability at least `confidence`, by `theorem`.

    The grade follows from the hypotheses and cannot be set.
    """

    quantity: str
    lower: float
    upper: float
    confidence: float
    grade: Grade = field(init=False)
    theorem: str
    hypotheses: tuple[Hypothesis, ...]

    def __post_init__(self) -> None:
        for name in ("lower", "upper", "confidence"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not (self.lower <= self.upper and self.lower < math.inf and self.upper > -math.inf):
            raise InputError(f"[{self.lower}, {self.upper}] is not an interval for {self.quantity!r}.")
        if not 0 < self.confidence <= 1:
            raise InputError(f"A confidence lies in (0, 1], not {self.confidence}.")
        object.__setattr__(self, "hypotheses", tuple(self.hypotheses))
        object.__setattr__(self, "grade", grade_of(self.hypotheses))

    @property
    def headline(self) -> str:
        """The claim in one line, with its ends rounded outward."""
        from montecert.rounding import format_interval

        return (
            f"{self.quantity} lies in {format_interval(self.lower, self.upper)} "
            f"with {100 * self.confidence:.10g}% confidence ({self.grade})"
        )

    def __repr__(self) -> str:
        lines = [
            self.headline,
            f"  by: {self.theorem}",
            *(f"  {hypothesis.status}: {hypothesis.statement}" for hypothesis in self.hypotheses),
        ]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, in which an open end is None."""
        return {
            "quantity": self.quantity,
            "lower": self.lower if math.isfinite(self.lower) else None,
            "upper": self.upper if math.isfinite(self.upper) else None,
            "confidence": self.confidence,
            "grade": self.grade.value,
            "theorem": self.theorem,
            "hypotheses": [
                {"statement": hypothesis.statement, "status": hypothesis.status.value} for hypothesis in self.hypotheses
            ],
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Certificate:
        """The inverse of `to_dict`. A grade that its hypotheses do not give is refused."""
        try:
            certificate = cls(
                quantity=fields["quantity"],
                lower=-math.inf if fields["lower"] is None else fields["lower"],
                upper=math.inf if fields["upper"] is None else fields["upper"],
                confidence=fields["confidence"],
                theorem=fields["theorem"],
                hypotheses=tuple(Hypothesis(one["statement"], one["status"]) for one in fields["hypotheses"]),
            )
            stated = fields["grade"]
        except KeyError as error:
            raise InputError(f"The certificate has no field {error}.") from None
        if stated != certificate.grade:
            raise InputError(f"The certificate says {stated!r}, but its hypotheses give {certificate.grade}.")
        return certificate

    def to_json(self) -> str:
        """The certificate as JSON text."""
        return json.dumps(self.to_dict(), allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> Certificate:
        """The inverse of `to_json`."""
        return cls.from_dict(json.loads(text))
