"""A result in ArviZ's groups, with names that both xarray and netCDF accept. This loads neither."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from montecert.certificate import grade_of
from montecert.errors import printable
from montecert.results._draws import Draws
from montecert.results._record import ChainRun, ExactRun, Pointwise
from montecert.results._score_record import ScoreRun
from montecert.variables import Axis, numbered

_SAMPLE_DIMENSIONS = ("chain", "draw")


class Member(NamedTuple):
    """An array of a group, with the labels of each of its dimensions."""

    name: str
    dimensions: dict[str, Iterable[object]]
    values: NDArray[Any]


def _acceptable(name: str) -> str:
    # A slash or a lone dot would be read as a path.
    return f"{name}_" if name in ("", ".") else printable(name).replace("/", "\N{DIVISION SLASH}")


class _Names:
    """No variable shares a dimension's name, and each dimension has one set of labels."""

    def __init__(self, variables: Iterable[str]) -> None:
        self._variables = {name: name for name in variables}
        self._taken = {*_SAMPLE_DIMENSIONS, *self._variables}
        self._dimensions: dict[tuple[str, Axis, int], str] = {}
        for name in self._variables:
            if name in _SAMPLE_DIMENSIONS or name != _acceptable(name):
                self._variables[name] = self._fresh(name)

    def _fresh(self, name: str) -> str:
        name = _acceptable(name)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def member(self, name: str, axes: tuple[Axis, ...], values: NDArray[Any]) -> Member:
        """The last dimensions of the values are `axes`. Any before them are the chain and the draw."""
        name, leading = self._variables[name], values.shape[: values.ndim - len(axes)]
        dimensions: dict[str, Iterable[object]] = dict(zip(_SAMPLE_DIMENSIONS, map(range, leading), strict=False))
        for at, axis in enumerate(axes):
            wanted = str(axis.name or (f"{name}_dim_{at}" if axes[1:] else f"{name}_dim"))
            # A square matrix uses one axis twice, and needs two names for it.
            key = wanted, axis, axes[:at].count(axis)
            if key not in self._dimensions:
                self._dimensions[key] = self._fresh(wanted)
            dimensions[self._dimensions[key]] = axis.labels
        return Member(name, dimensions, values)


def groups_of(
    draws: Draws, run: ExactRun | ChainRun | ScoreRun, pointwise: Pointwise | None
) -> dict[str, dict[str, Member]]:
    """The members of each group, by the names that the user gave them. The values are not copied."""
    groups = {"posterior": [(one.name, one.axes, draws.array(one)) for one in draws.variables]}
    if isinstance(run, ChainRun):
        groups["sample_stats"] = [("diverging", (), np.asarray(run.divergent)), ("lp", (), run.log_density)]
    if pointwise:
        terms = Draws(pointwise.values, pointwise.variables, draws.chains)
        groups["log_likelihood"] = [(one.name, one.axes, terms.array(one)) for one in terms.variables]
        known = {(one.name, one.shape): one.axes for one in terms.variables}
        observed = {name: np.asarray(data) for name, data in pointwise.data.items()}
        groups["observed_data"] = [
            (name, known.get((name, data.shape), numbered(data.shape)), data) for name, data in observed.items()
        ]
    names = _Names(name for members in groups.values() for name, _, _ in members)
    return {group: {one[0]: names.member(*one) for one in members} for group, members in groups.items()}


def attributes_of(run: ExactRun | ChainRun | ScoreRun) -> dict[str, str]:
    """What each group says of the run. All are text, since netCDF has no truth values and no long integers."""
    return {
        "inference_library": "montecert",
        "method": run.method,
        "grade": grade_of(run.hypotheses).value,
        "reliable": "true" if run.reliable else "false",
        "seed": str(run.seed),
    }
