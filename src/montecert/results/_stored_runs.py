"""The stored form of each kind of run: JSON fields, and vectors.

Every later release must read these fields, so they are listed by name. Give a new one a default when it is read.
"""

from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.certificate import Certificate, Hypothesis
from montecert.chains import Diagnostics
from montecert.chains.scores import Plan
from montecert.results._annealed import Annealed
from montecert.results._record import ChainRun, ExactRun, Mode
from montecert.results._score_record import ScoreRun

Fields = dict[str, Any]
Vectors = Mapping[str, NDArray[Any]]

_COMMON = "seed confidence notes"
_PLAIN = {
    ExactRun: f"{_COMMON} flat_priors stopped precision sequential method proposals log_bound evidence_margin "
    "pilot_acceptance",
    ChainRun: f"{_COMMON} flat_priors stopped precision reliable gradient_evaluations warm_up_seconds sampling_seconds",
    ScoreRun: f"{_COMMON} gradient_evaluations strong_convexity",
}
_PIECES = ("chances", "lows", "highs")
_DIAGNOSTICS = "finite structural stuck rhat nested_rhat ess_bulk ess_tail ess_squared ess_mean mcse_mean"
# The module of `chains.scores` that has each kind of plan.
_PLANS = {
    "Plan": "_plan",
    "ProximalPlan": "_proximal_plan",
    "PicardPlan": "_picard_plan",
    "LangevinPlan": "langevin_plan",
}


def _exact_to_data(run: ExactRun) -> tuple[Fields, Vectors]:
    spreads = run.spreads.values()
    fields = {
        "kind": "exact",
        "hypotheses": [asdict(one) for one in run.hypotheses],
        "log_concave": sorted(run.log_concave),
        "spreads": {name: {"pieces": len(one.lows), "overshoot": one.overshoot} for name, one in run.spreads.items()},
    }
    return fields, {
        f"spread_{name}": np.concatenate([getattr(one, name) for one in spreads]) for name in _PIECES if spreads
    }


def _exact_from_data(plain: Fields, fields: Fields, vectors: Vectors) -> ExactRun:
    from montecert.exact import Spread

    spreads, end = {}, 0
    for name, one in fields["spreads"].items():
        start, end = end, end + one["pieces"]
        pieces = {part: vectors[f"spread_{part}"][start:end] for part in _PIECES}
        spreads[name] = Spread(**pieces, overshoot=one["overshoot"])
    hypotheses = tuple(Hypothesis(**one) for one in fields["hypotheses"])
    return ExactRun(**plain, hypotheses=hypotheses, log_concave=frozenset(fields["log_concave"]), spreads=spreads)


def _chains_to_data(run: ChainRun) -> tuple[Fields, Vectors]:
    vectors = {f"diagnostic_{name}": getattr(run.diagnostics, name) for name in _DIAGNOSTICS.split()}
    annealed, constant = run.evidence if isinstance(run.evidence, Annealed) else Annealed(None), None
    if annealed.found:
        vectors["annealing_weights"], *constant = annealed.found
    fields = {
        "kind": "mcmc",
        "diagnosed": {"chains": run.diagnostics.chains, "draws": run.diagnostics.draws},
        "modes": [{"weight": mode.weight, "means": mode.means} for mode in run.modes],
        "evidence": {"fault": annealed.fault, "constant": constant},
    }
    return fields, vectors


def _chains_from_data(plain: Fields, fields: Fields, vectors: Vectors, statistics: Vectors) -> ChainRun:
    columns: Fields = {name: vectors[f"diagnostic_{name}"] for name in _DIAGNOSTICS.split()}
    fault, constant = fields["evidence"]["fault"], fields["evidence"]["constant"]
    return ChainRun(
        **plain,
        diagnostics=Diagnostics(**fields["diagnosed"], **columns),
        divergent=statistics["diverging"],
        log_density=statistics["lp"],
        modes=tuple(Mode(**mode) for mode in fields["modes"]),
        evidence=Annealed(fault, constant and (vectors["annealing_weights"], *constant)),
    )


def _score_to_data(run: ScoreRun) -> tuple[Fields, Vectors]:
    plan: Fields = asdict(run.plan) | {"kind": type(run.plan).__name__, "certificate": run.plan.certificate.to_dict()}
    if "stages" in plan:
        plan["stages"] = [stage._asdict() for stage in plan["stages"]]
    return {"kind": "score", "coordinates": sorted(run.coordinates), "plan": plan}, {}


def _plan_from_data(kind: str, **fields: Any) -> Plan:
    home = import_module(f"montecert.chains.scores.{_PLANS[kind]}")
    fields["certificate"] = Certificate.from_dict(fields["certificate"])
    if "call" in fields:
        fields["call"] = home.CallError(**fields["call"])
    if "stages" in fields:
        fields["stages"] = tuple(home.Stage(**stage) for stage in fields["stages"])
    plan: Plan = getattr(home, kind)(**fields)
    return plan


def run_to_data(run: ExactRun | ChainRun | ScoreRun) -> tuple[Fields, Vectors]:
    """Everything but a chain's statistics for each draw. Vectors whose names begin with one word have one length."""
    match run:
        case ExactRun():
            fields, vectors = _exact_to_data(run)
        case ChainRun():
            fields, vectors = _chains_to_data(run)
        case ScoreRun():
            fields, vectors = _score_to_data(run)
    return fields | {name: getattr(run, name) for name in _PLAIN[type(run)].split()}, vectors


def run_from_data(fields: Fields, vectors: Vectors, statistics: Vectors) -> ExactRun | ChainRun | ScoreRun:
    """The inverse of `run_to_data`. `statistics` is ArviZ's group `sample_stats`."""
    kind = {"exact": ExactRun, "mcmc": ChainRun, "score": ScoreRun}[fields["kind"]]
    plain = {name: fields[name] for name in _PLAIN[kind].split()}
    plain |= {name: tuple(value) for name, value in plain.items() if isinstance(value, list)}
    if kind is ExactRun:
        return _exact_from_data(plain, fields, vectors)
    if kind is ChainRun:
        return _chains_from_data(plain, fields, vectors, statistics)
    return ScoreRun(**plain, plan=_plan_from_data(**fields["plan"]), coordinates=frozenset(fields["coordinates"]))
