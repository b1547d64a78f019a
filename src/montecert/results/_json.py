"""A result as the commands print it with --json."""

import math
from typing import TYPE_CHECKING, Any

from montecert.results._record import ChainRun
from montecert.results._score_record import ScoreRun

if TYPE_CHECKING:
    from montecert.results._posterior import Posterior


def _finite(numbers: dict[str, float]) -> dict[str, float | None]:
    return {name: number if math.isfinite(number) else None for name, number in numbers.items()}


def _own_fields(posterior: Posterior) -> dict[str, Any]:
    """What only this kind of run has."""
    if isinstance(posterior._run, ChainRun):
        return {
            "chains": posterior.draws.chains,
            "gradient_evaluations": posterior.gradient_evaluations,
            "divergences": posterior.divergences,
            "modes": [{"weight": float(mode.weight), "means": _finite(mode.means)} for mode in posterior.modes],
        }
    return {"gradient_evaluations": posterior.gradient_evaluations} if isinstance(posterior._run, ScoreRun) else {}


def fields(posterior: Posterior) -> dict[str, Any]:
    """All but the draws. None stands for a number that is not finite."""
    return {
        "grade": posterior.grade.value,
        "method": posterior.method,
        "reliable": posterior.reliable,
        "interrupted": posterior.interrupted,
        "stopped": posterior.stopped,
        "rows": posterior.rows,
        "draws": posterior.draws.count,
        "seed": posterior.seed,
        "notes": list(posterior.notes),
        "priors": posterior.priors,
        **_own_fields(posterior),
        "parameters": {
            name: _finite({key: value for key, value in row.items() if not key.endswith("_error")})
            for name, row in zip(posterior.draws.names, posterior._table(), strict=True)
        },
        "certificates": [certificate.to_dict() for certificate in posterior.certificates],
    }
