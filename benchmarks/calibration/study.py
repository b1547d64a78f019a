"""What a module of this folder lists in its `STUDIES`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from montecert import Certificate


class Claim(NamedTuple):
    """A certificate, and the true value of its quantity. Widths are reported in multiples of `unit`."""

    certificate: Certificate
    truth: float
    unit: float = 1.0


class Verdict(NamedTuple):
    """An answer with no interval, such as `unsat` or a test that passes, which is `right` with chance `confidence`."""

    right: bool
    confidence: float
    grade: str


class Study(NamedTuple):
    """A problem to run `repeats` times.

    `trial(seed)` maps each kind of certificate to a `Claim`, a `Verdict`, or a list of claims that are said to hold
    together. A run declines by returning None, as when it is not reliable, or by raising `InputError`. That is
    counted, and fails the study unless `may_decline` is set.
    """

    problem: str
    trial: Callable[[int], Mapping[str, Claim | Verdict | list[Claim]] | None]
    repeats: int
    may_decline: bool = False


class RankStudy(NamedTuple):
    """Simulation-based calibration: data come from the prior, so the truth's rank among the draws is uniform.

    `trial(seed)` gives the route that ran and, for each quantity, its true value and an array of independent draws.
    It declines as a `Study` does.
    """

    model: str
    trial: Callable[[int], tuple[str, Mapping[str, tuple]] | None]
    repeats: int
    may_decline: bool = False
