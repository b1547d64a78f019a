"""From the raw rows of one model to each sampler's figures, as medians over seeds."""

import math
import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from .job import OURS
from .measure import composed_seconds, rate
from .schedule import TARGETS

REFERENCE = "reference"
REFERENCE_DRAWS = 10_000
UNCONVERGED = "wrong: R-hat"
_WORST_RHAT = 1.05
# Five standard errors are rare even among thousands of means.
_WORST_ERRORS = 5


class Verdict(NamedTuple):
    """A figure that was not measured is NaN."""

    name: str
    rate: float
    bulk_rate: float
    startup: float
    # Seconds from launch to each of TARGETS.
    cold: tuple[float, ...]
    mean_error: float
    sd_error: float
    rhat: float
    divergences: float
    # Why the figures do not count, if they do not.
    fault: str
    # The time limit, if the sampler was stopped by it.
    stopped: float | None


def _median(values):
    values = list(values)
    return statistics.median(values) if values else math.nan


def _yardstick(rows):
    """The published reference, or else the converged peer with the most effective draws."""
    published = [row for row in rows if row["sampler"] == REFERENCE]
    converged = [row for row in rows if row["sampler"] != OURS and row.get("rhat", math.inf) <= _WORST_RHAT]
    return max(published or converged, key=lambda row: row["ess"], default=None)


def _errors(row, yardstick):
    """The largest error of a mean in sds, that of an sd as a fraction, and whether chance explains the first."""
    if yardstick is None:
        return math.nan, math.nan, True
    means, sds = np.array(list(yardstick["moments"].values())).T
    found_means, found_sds = np.array([row["moments"][name] for name in yardstick["moments"]]).T
    # The wider sd, since one huge draw of a heavy-tailed scalar moves its mean and its sd together.
    chance = np.maximum(sds, found_sds) * math.sqrt(1 / max(row["ess"], 1) + 1 / max(yardstick["ess"], 1))
    gaps = np.abs(found_means - means)
    return (gaps / sds).max(), np.abs(found_sds / sds - 1).max(), bool((gaps <= _WORST_ERRORS * chance).all())


def _fault(row, yardstick):
    if "failure" in row:
        return row["failure"]
    if not row["rhat"] <= _WORST_RHAT:
        return UNCONVERGED
    return "" if _errors(row, yardstick)[2] else "wrong: means"


def _verdict(name, rows, yardstick):
    timed = [row for row in rows if row.get("purpose", "rate") == "rate"]
    faults = [_fault(row, yardstick) for row in timed]
    sound = [row for row, fault in zip(timed, faults, strict=True) if not fault]
    # A peer counts if any seed is right, and we count only if all are.
    fault = "" if sound and name != OURS else max(faults, default="unfinished")
    shown = sound or [row for row in timed if "failure" not in row]
    if name == OURS:
        cold = [
            _median(
                row["startup_seconds"] if row.get("ess", 0) >= target else math.inf
                for row in rows
                if row["purpose"] == target
            )
            for target in TARGETS
        ]
    else:
        cold = [_median(composed_seconds(row, target) for row in shown) for target in TARGETS]
    return Verdict(
        name,
        rate=_median(map(rate, shown)),
        bulk_rate=_median(rate(row, "ess_bulk") for row in shown),
        startup=_median(row["startup_seconds"] for row in shown if name != OURS),
        cold=tuple(cold),
        mean_error=_median(_errors(row, yardstick)[0] for row in shown),
        sd_error=_median(_errors(row, yardstick)[1] for row in shown),
        rhat=_median(row["rhat"] for row in shown),
        divergences=_median(1000 * row["divergences"] / row["timed_draws"] for row in shown if name != OURS),
        fault=fault,
        stopped=timed[0]["limit"] if fault == "time limit" else None,
    )


def verdicts(rows: list[dict]) -> dict[str, Verdict]:
    groups = defaultdict(list)
    for row in rows:
        if row["sampler"] != REFERENCE:
            groups[row["sampler"] + (", non-centred" if row["noncentered"] else "")].append(row)
    yardstick = _yardstick(rows)
    return {name: _verdict(name, group, yardstick) for name, group in groups.items()}
