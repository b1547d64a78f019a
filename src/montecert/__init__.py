"""Monte Carlo with certificates: exact posterior draws, and proof of how wrong the answer can be."""

from typing import TYPE_CHECKING

from montecert.certificate import Certificate, Grade, Hypothesis, Status
from montecert.errors import EnvelopeError, InputError, NoExactRouteError
from montecert.lazy import lazy_names

if TYPE_CHECKING:
    from montecert import importance, risk, stein
    from montecert.auditing import Audit, Gaussian, audit
    from montecert.densities.numpyro import from_numpyro
    from montecert.densities.pymc import from_pymc
    from montecert.intervals import Enclosure, enclose, enclosure
    from montecert.networks import load_network, verify
    from montecert.results import Posterior
    from montecert.results.storage import load
    from montecert.runs.curvature import curvature
    from montecert.runs.envelope import envelope
    from montecert.runs.formula import fit
    from montecert.runs.minibatch import Minibatch
    from montecert.runs.oracle import restricted_gaussian
    from montecert.runs.own_model import sample
    from montecert.runs.resuming import resume
    from montecert.runs.score import sample_score
    from montecert.runs.score_plan import plan_score

__all__ = [
    "Audit",
    "Certificate",
    "Enclosure",
    "EnvelopeError",
    "Gaussian",
    "Grade",
    "Hypothesis",
    "InputError",
    "Minibatch",
    "NoExactRouteError",
    "Posterior",
    "Status",
    "audit",
    "curvature",
    "enclose",
    "enclosure",
    "envelope",
    "fit",
    "from_numpyro",
    "from_pymc",
    "importance",
    "load",
    "load_network",
    "plan_score",
    "restricted_gaussian",
    "resume",
    "risk",
    "sample",
    "sample_score",
    "stein",
    "verify",
]

# These load NumPy, and JAX or pandas, so they wait until they are asked for.
_HOMES = {
    "auditing": ("Audit", "Gaussian", "audit"),
    "densities.numpyro": ("from_numpyro",),
    "densities.pymc": ("from_pymc",),
    "importance": (),
    "intervals": ("Enclosure", "enclose", "enclosure"),
    "networks": ("load_network", "verify"),
    "results": ("Posterior",),
    "results.storage": ("load",),
    "risk": (),
    "runs.curvature": ("curvature",),
    "runs.envelope": ("envelope",),
    "runs.formula": ("fit",),
    "runs.minibatch": ("Minibatch",),
    "runs.oracle": ("restricted_gaussian",),
    "runs.own_model": ("sample",),
    "runs.resuming": ("resume",),
    "runs.score": ("sample_score",),
    "runs.score_plan": ("plan_score",),
    "stein": (),
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
