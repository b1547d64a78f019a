"""The part that each column plays on the right side of a fitted formula."""

import ast

import numpy as np

from montecert.formulas import CODERS, Formula, Leaf
from montecert.models._description import Description
from montecert.models.prediction._new_rows import Inputs
from montecert.rounding import Floats
from montecert.tables import look_of

_STEP = 1e-5


def _jumps(leaf: Leaf) -> bool:
    return any(isinstance(node, ast.Compare | ast.BoolOp | ast.Not) for node in ast.walk(leaf.tree))


def _steep(leaf: Leaf) -> list[str]:
    """The columns whose logarithm or root it takes."""
    calls = (node for node in ast.walk(leaf.tree) if isinstance(node, ast.Call) and node.args)
    firsts = (one.args[0] for one in calls if ast.unparse(one.func).endswith(("log", "log2", "log10", "sqrt")))
    return [one.id for one in firsts if isinstance(one, ast.Name)]


class Predictors:
    """`columns` are all that a new row needs, and `active` those that are more than a grouping or an offset."""

    def __init__(self, formula: Formula, description: Description) -> None:
        self._kept, self._memory = description.kept, description.recipe.memory
        # A sample can miss a rare value.
        self._seen = description.whole or description.kept
        self._leaves = [leaf for term in (*formula.terms, *(slope for slope, _ in formula.groups)) for leaf in term]
        groupings = [leaf for _, grouping in formula.groups for leaf in grouping]
        self.active = list(dict.fromkeys(name for leaf in self._leaves for name in leaf.columns))
        others = [*formula.offsets, *groupings]
        self.columns = list(dict.fromkeys([*self.active, *(name for leaf in others for name in leaf.columns)]))
        coded = [*groupings, *(leaf for leaf in self._leaves if leaf.calls(*CODERS))]
        self._compared = list(filter(_jumps, self._leaves + others))
        rough = [*self._compared, *(leaf for leaf in coded if not leaf.is_bare)]
        self._steep = {name for leaf in self._leaves + others for name in _steep(leaf)}
        self._rough = {name for leaf in rough for name in leaf.columns}

    def check_compared(self, inputs: Inputs) -> None:
        """Refuse a new spelling of a label that the formula compares with, which would silently be unequal to it."""
        for leaf in self._compared:
            constants = (node.value for node in ast.walk(leaf.tree) if isinstance(node, ast.Constant))
            labels = [value for value in constants if isinstance(value, str)]
            for name in [name for name in leaf.columns if labels and name in inputs.labelled]:
                factor, known = inputs.labelled[name], {*labels, *self._seen.levels[name]}
                looks = set(map(look_of, labels))
                good = np.array([level in known or look_of(level) not in looks for level in factor.levels])
                inputs.require(good[factor.codes], repr(name), factor.words, f"spell it as in {leaf.name}.")

    def levels(self, name: str) -> list[str]:
        """The values to compare, with the reference first. A number that is not just 0 or 1 has none."""
        for leaf in self._leaves:
            if leaf.columns == (name,) and leaf.is_bare and (levels := self._memory.get(f"levels of {leaf.name}")):
                return list(levels)
        if name not in self._kept.numbers:
            return self._seen.levels[name]
        return ["0", "1"] if np.array_equal(np.unique(self._seen.numbers[name]), [0, 1]) else []

    def is_smooth(self, name: str) -> bool:
        """Whether the formula has no jump in this numeric column."""
        return name not in self._rough

    def either_side(self, name: str, values: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """Values below and above, by these shares of a small step. It shrinks near 0, where a logarithm would end."""
        deviation = float(self._kept.numbers[name].std()) or 1.0
        least = 0.0 if name in self._steep else _STEP * deviation
        step = _STEP * np.where(values == 0, deviation, np.clip(np.abs(values), least, deviation))
        step = np.maximum(step * shares, 4 * np.abs(np.spacing(values)))
        return values - step, values + step
