"""What a result needs to know about its model: names, priors and provenance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.rounding import Floats, Integers
from montecert.variables import Axis, Variable

_MOST_SAMPLED = 10_000


@dataclass(frozen=True)
class Recipe:
    """What turns new rows into a design, and priors into draws. Every field is plain JSON."""

    # The columns that a dot ranges over.
    names: list[str]
    # The levels, knots and scales that the formula learned.
    memory: dict[str, Any]
    outcome: str
    # Those of a categorical or ordinal outcome.
    levels: list[str]
    # Each prior's law and arguments, and the least value of a parameter whose prior is cut off.
    laws: dict[str, list[Any]]
    floors: dict[str, float]


@dataclass(frozen=True, eq=False)
class KeptRows:
    """The fitted rows, or some of them."""

    # Where each stood in the user's table, from 0.
    positions: Integers
    # The predictors that the formula reads as numbers, and as labels. A column can be both.
    numbers: dict[str, Floats]
    codes: dict[str, Integers]
    levels: dict[str, list[str]]
    # The outcome's "values", and its "trials", "errors", "weights", "censoring" or "upper" ends if it has any.
    outcome: dict[str, Floats]

    def sample(self) -> KeptRows:
        """A random few of many rows. Which they are depends only on how many there are."""
        if (count := len(self.positions)) <= _MOST_SAMPLED:
            return self
        rows = np.sort(np.random.default_rng(0).choice(count, _MOST_SAMPLED, replace=False))
        codes, levels = {}, {}
        for name, every in self.codes.items():
            present, codes[name] = np.unique(every[rows], return_inverse=True)
            levels[name] = [self.levels[name][at] for at in present.tolist()]
        numbers, outcome = ({name: one[rows] for name, one in group.items()} for group in (self.numbers, self.outcome))
        return KeptRows(self.positions[rows], numbers, codes, levels, outcome)


_ARRAY_GROUPS = ("numbers", "codes", "outcome")


@dataclass(frozen=True)
class Description:
    """A model as its user named it."""

    formula: str
    family: str
    link: str
    rows: int
    variables: tuple[Variable, ...]
    # Each prior as it was applied.
    priors: dict[str, str]
    default_priors: tuple[str, ...]
    flat_priors: tuple[str, ...]
    # Equal for two models exactly when they explain the same outcomes in the same rows.
    outcome_digest: str
    # Changes with any number or label that the model reads from its table, but not with the format of a file.
    data_digest: str
    notes: tuple[str, ...]
    # The named coefficients are this matrix times the sampled ones.
    uncentring: Floats
    recipe: Recipe
    # Only the sample is saved, so a large fit that was loaded lacks the whole.
    kept: KeptRows
    whole: KeptRows | None

    def to_data(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Plain JSON, and vectors of float64 or int64 whose names hold none of the user's text."""
        changed = np.flatnonzero(self.uncentring != np.eye(len(self.uncentring)))
        arrays = {"positions": self.kept.positions}
        kept: dict[str, Any] = {"levels": self.kept.levels}
        for group in _ARRAY_GROUPS:
            kept[group] = list(columns := getattr(self.kept, group))
            arrays |= {f"{group}_{at}": values for at, values in enumerate(columns.values())}
        fields = vars(self) | {
            "variables": [
                [one.name, one.role, one.start, [axis.labels for axis in one.axes]] for one in self.variables
            ],
            "uncentring": [len(self.uncentring), changed.tolist(), self.uncentring.flat[changed].tolist()],
            "recipe": vars(self.recipe),
            "kept": kept,
        }
        del fields["whole"]
        return fields, arrays

    @classmethod
    def from_data(cls, fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Description:
        """The inverse of `to_data`. Damaged data raise KeyError, IndexError, TypeError or ValueError."""
        size, changed, entries = fields["uncentring"]
        uncentring, kept = np.eye(size), fields["kept"]
        uncentring.flat[changed] = entries
        groups = {
            group: {name: arrays[f"{group}_{at}"] for at, name in enumerate(kept[group])} for group in _ARRAY_GROUPS
        }
        rows = KeptRows(arrays["positions"], levels=kept["levels"], **groups)
        restored: dict[str, Any] = {
            **fields,
            **{name: tuple(fields[name]) for name in ("default_priors", "flat_priors", "notes")},
            "variables": tuple(
                Variable(name, role, start, tuple(Axis(tuple(labels)) for labels in axes))
                for name, role, start, axes in fields["variables"]
            ),
            "uncentring": uncentring,
            "recipe": Recipe(**fields["recipe"]),
            "kept": rows,
            "whole": rows if len(rows.positions) == fields["rows"] else None,
        }
        return cls(**restored)
