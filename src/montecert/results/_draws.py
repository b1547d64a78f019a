"""Draws by name."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from montecert.errors import InputError, suggestion
from montecert.rounding import Floats
from montecert.variables import Variable

if TYPE_CHECKING:
    import xarray


class UnknownParameterError(InputError, KeyError):
    """A name that no parameter has. It is a KeyError too, as mappings promise."""

    __str__ = InputError.__str__


class Draws(Mapping[str, Floats]):
    """Read-only arrays shaped (chain, draw, ...).

    The keys are the coefficients, the scales and each set of group effects. A whole term, such as
    `party`, and one effect, such as `1|county[7]`, can be looked up too.
    """

    def __init__(self, values: Floats, variables: tuple[Variable, ...]) -> None:
        """`values` has a row for each scalar parameter and a column for each draw."""
        values.flags.writeable = False
        self.values_by_position, self.variables = values, variables
        self.positions = {name: one.start + at for one in variables for at, name in enumerate(one.scalars)}
        self._vectors = {one.name: one.span for one in variables if one.axes}
        self._keys = [name for one in variables for name in ([one.name] if one.role == "effects" else one.scalars)]

    def __getitem__(self, name: str) -> Floats:
        if name in self._vectors:
            return self.values_by_position[self._vectors[name]].T[None]
        return self.scalar(name)[None]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<{self.count:,} draws of {self._keys}>"

    @property
    def count(self) -> int:
        """The number of draws."""
        return int(self.values_by_position.shape[1])

    def scalar(self, name: str) -> Floats:
        """All draws of one scalar parameter, in a flat array."""
        if name not in self.positions:
            raise UnknownParameterError(f"No single parameter is named {name!r}. {self._hint(name)}")
        return np.asarray(self.values_by_position[self.positions[name]])

    def _hint(self, name: str) -> str:
        for variable in self.variables:
            if variable.name == name:
                return f"Name one of its parts, such as {variable.scalars[0]!r}."
        return suggestion(str(name), self.positions)

    def one_by_one(self) -> Iterator["Draws"]:
        """Each draw alone."""
        for at in range(self.count):
            single = object.__new__(Draws)
            vars(single).update(vars(self), values_by_position=self.values_by_position[:, at : at + 1])
            yield single

    def to_dataset(self) -> "xarray.Dataset":
        """The draws with labelled dimensions."""
        import xarray

        arrays, coordinates = {}, {"chain": np.arange(1), "draw": np.arange(self.count)}
        for variable in self.variables:
            # xarray reads a slash as a path, and lets no variable share a dimension's name.
            name = variable.name.replace("/", "\N{DIVISION SLASH}")
            while name in coordinates or name in arrays:
                name += "_"
            dimensions = ["chain", "draw"]
            if variable.axes:
                dimensions.append(f"{name}__dim" if f"{name}_dim" in self else f"{name}_dim")
                coordinates[dimensions[-1]] = np.array(variable.axes[0].labels)
            arrays[name] = (dimensions, self[variable.name].copy())
        return xarray.Dataset(arrays, coordinates)
