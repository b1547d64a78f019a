"""PyMC models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from montecert.densities._density import Density, Model
from montecert.errors import InputError
from montecert.extras import optional_library

__all__ = ["from_pymc"]


def from_pymc(model: object) -> Model:
    """A `pymc.Model` for `sample`. Its data is read when sampling starts, so `pymc.set_data` takes effect."""
    if not isinstance(model, optional_library("pymc").Model):
        raise InputError(
            f"from_pymc takes a pymc.Model, as made by `with pm.Model() as model:`, not {type(model).__name__}."
        )
    return _PyMCModel(model)


@dataclass(frozen=True, eq=False, repr=False)
class _PyMCModel(Model):
    model: Any

    def density(self, init: Mapping[str, ArrayLike] | None) -> Density:
        from montecert.densities.pymc._density import pymc_density

        return pymc_density(self.model, init)
