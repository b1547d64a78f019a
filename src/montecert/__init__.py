"""Monte Carlo with certificates: exact posterior draws, and proof of how wrong the answer can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from montecert.certificate import Certificate, Grade, Hypothesis, Status
from montecert.errors import EnvelopeError, InputError, NoExactRouteError

if TYPE_CHECKING:
    from montecert.densities.numpyro import from_numpyro
    from montecert.densities.pymc import from_pymc
    from montecert.results import Posterior
    from montecert.runs.formula import fit
    from montecert.runs.own_model import sample

__all__ = [
    "Certificate",
    "EnvelopeError",
    "Grade",
    "Hypothesis",
    "InputError",
    "NoExactRouteError",
    "Posterior",
    "Status",
    "fit",
    "from_numpyro",
    "from_pymc",
    "sample",
]

# These load NumPy, and JAX or pandas, so they wait until they are asked for.
_HOMES = {
    "Posterior": "montecert.results",
    "fit": "montecert.runs.formula",
    "sample": "montecert.runs.own_model",
    "from_numpyro": "montecert.densities.numpyro",
    "from_pymc": "montecert.densities.pymc",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'montecert' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
