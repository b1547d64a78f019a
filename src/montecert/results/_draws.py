"""Draws by name."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from montecert.errors import InputError, suggestion
from montecert.rounding import Floats
from montecert.variables import Variable


class UnknownParameterError(InputError, KeyError):
    """A name that no parameter has. It is a KeyError too, as mappings promise."""

    __str__ = InputError.__str__


class Draws(Mapping[str, Floats]):
    """Read-only arrays shaped (chain, draw, ...).

    The keys are a model's variables, or a formula's coefficients, scales and sets of group effects. A whole term,
    such as `party`, and one number of an array, such as `1|county[7]` or `L[1, 0]`, can be looked up too.
    """

    def __init__(self, values: Floats, variables: tuple[Variable, ...], chains: int = 1) -> None:
        """`values` has a row for each scalar and a column for each draw, one whole chain after another."""
        values.flags.writeable = False
        self.values_by_position, self.variables, self.chains = values, variables, chains
        self._variables = {one.name: one for one in variables}
        self._keys = [
            name for one in variables for name in (one.scalars if one.role in ("coefficient", "scale") else [one.name])
        ]

    def __getitem__(self, name: str) -> Floats:
        if name in self._variables:
            return self.array(self._variables[name])
        return self.scalar(name).reshape(self.chains, -1)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<{self.count:,} draws of {self._keys}>"

    @property
    def count(self) -> int:
        """The number of draws, over all chains."""
        return int(self.values_by_position.shape[1])

    @cached_property
    def names(self) -> list[str]:
        """The name of each scalar, in the order of the variables."""
        return [name for one in self.variables for name in one.scalars]

    @cached_property
    def rows(self) -> list[int]:
        """The position of each of `names`."""
        return [row for one in self.variables for row in range(one.span.start, one.span.stop)]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each scalar's row, by name."""
        return dict(zip(self.names, self.rows, strict=True))

    def array(self, variable: Variable) -> Floats:
        """All draws of one variable."""
        return self.values_by_position[variable.span].T.reshape(self.chains, self.count // self.chains, *variable.shape)

    def position(self, name: str) -> int:
        """The row of one scalar. The spaces between its indices are optional."""
        for spelling in (name, re.sub(r"\s*,\s*", ", ", str(name))):
            if spelling in self.positions:
                return self.positions[spelling]
        parts = self._variables[name].scalars if name in self._variables else []
        hint = f"Name one of its parts, such as {parts[0]!r}." if parts else suggestion(str(name), self.positions)
        raise UnknownParameterError(f"No single parameter is named {name!r}. {hint}")

    def scalar(self, name: str) -> Floats:
        """All draws of one scalar, in a flat array."""
        return np.asarray(self.values_by_position[self.position(name)])

    def one_by_one(self) -> Iterator[Draws]:
        """Each draw alone."""
        shared = vars(self) | {"positions": self.positions, "chains": 1}
        for at in range(self.count):
            single = object.__new__(Draws)
            vars(single).update(shared, values_by_position=self.values_by_position[:, at : at + 1])
            yield single
