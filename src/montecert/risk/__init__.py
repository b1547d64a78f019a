"""Certificates for a trained model's risk on new rows: PAC-Bayes bounds, with the hold-out bound beside them."""

from typing import TYPE_CHECKING

from montecert.lazy import lazy_names
from montecert.risk._bounds import bound
from montecert.risk._selection import Selection, select
from montecert.risk._split import Split, split

if TYPE_CHECKING:
    from montecert.risk._anneal import GibbsRuns, anneal_gibbs
    from montecert.risk._certify import certify
    from montecert.risk._model import Model, Preprocessing
    from montecert.risk._networks import linear, mlp
    from montecert.risk._result import CertifiedModel
    from montecert.risk._storage import load
    from montecert.risk._table import fit

__all__ = [
    "CertifiedModel",
    "GibbsRuns",
    "Model",
    "Preprocessing",
    "Selection",
    "Split",
    "anneal_gibbs",
    "bound",
    "certify",
    "fit",
    "linear",
    "load",
    "mlp",
    "select",
    "split",
]

# These load JAX, so they wait until they are asked for.
_HOMES = {
    "_anneal": ("GibbsRuns", "anneal_gibbs"),
    "_certify": ("certify",),
    "_model": ("Model", "Preprocessing"),
    "_networks": ("linear", "mlp"),
    "_result": ("CertifiedModel",),
    "_storage": ("load",),
    "_table": ("fit",),
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
