"""What a fit keeps of its table, and the rows that it later predicts for."""

import ast
from collections.abc import Collection, Mapping
from copy import copy

import numpy as np
import pandas as pd

from montecert.formulas import Design, Leaf, Outcome, TypedTable, numbers, row_constants
from montecert.models._description import Description, KeptRows, Recipe
from montecert.models._prior_choice import PriorChoice
from montecert.rounding import Floats
from montecert.tables import Data, Factor, FileFormat, Table, load_table


def recipe_of(design: Design, outcome: Outcome, choice: PriorChoice, names: list[str]) -> Recipe:
    """The recipe of a model whose priors are settled."""
    priors = choice.coefficients | choice.scales | choice.correlations
    laws = {name: [prior.law, *map(float, prior.arguments)] for name, prior in priors.items()}
    return Recipe(names, design.reading.memory, outcome.name, list(outcome.levels), laws, choice.floors)


def keep_rows(design: Design, outcome: Outcome) -> KeptRows:
    """What the formula read. Numbers are copied, since they may be views of the user's table."""
    reading = design.reading
    return KeptRows(
        positions=reading.table.positions,
        numbers={name: values.copy() for name, values in reading.numeric.items()},
        codes={name: factor.codes for name, factor in reading.labelled.items()},
        levels={name: list(factor.levels) for name, factor in reading.labelled.items()},
        outcome={name: values for name, values in vars(outcome).items() if isinstance(values, np.ndarray)},
    )


class Inputs(Table):
    """Rows whose columns have been read, as numbers or labels or both, in the way that the fit read them."""

    def __init__(self, table: Table, numeric: dict[str, Floats], labelled: dict[str, Factor]) -> None:
        super().__init__(pd.DataFrame(index=table.frame.index), from_file=table.from_file)
        self.positions, self.numeric, self.labelled = table.positions, numeric, labelled
        # The "trials" or the known "errors" of new outcomes, and fitted rows' "weights", whose mean is 1.
        self.given: dict[str, Floats] = {}

    def column(self, name: str) -> Floats | Factor:
        return self.numeric[name] if name in self.numeric else self.labelled[name]

    def labels(self, name: str) -> Factor:
        return self.labelled[name]

    def __getitem__(self, rows: slice) -> Inputs:
        part = copy(self)
        part.frame, part.positions = self.frame.iloc[rows], self.positions[rows]
        part.numeric = {name: values[rows] for name, values in self.numeric.items()}
        part.labelled = {name: Factor(one.codes[rows], one.levels) for name, one in self.labelled.items()}
        part.given = {role: values[rows] for role, values in self.given.items()}
        return part

    def changed(self, numeric: Mapping[str, Floats], labelled: Mapping[str, Factor]) -> Inputs:
        """The rows with other values in some columns. A single value serves for every row."""
        other, size = copy(self), len(self)
        other.numeric = self.numeric | {name: np.broadcast_to(values, size) for name, values in numeric.items()}
        other.labelled = self.labelled | {
            name: Factor(np.broadcast_to(one.codes, size), one.levels) for name, one in labelled.items()
        }
        return other


def fitted_inputs(kept: KeptRows, outcome: Leaf) -> Inputs:
    """The rows that the fit kept."""
    table = Table(pd.DataFrame(index=kept.positions))
    table.positions = kept.positions
    labelled = {name: Factor(codes, tuple(kept.levels[name])) for name, codes in kept.codes.items()}
    inputs = Inputs(table, kept.numbers, labelled)
    inputs.given = {name: kept.outcome[name] for name in row_constants(outcome)}
    if (weights := kept.outcome.get("weights")) is not None:
        inputs.given["weights"] = weights / weights.mean()
    return inputs


def read_inputs(
    data: Data, description: Description, names: Collection[str], form: FileFormat, outcome: Leaf | None = None
) -> Inputs:
    """The named predictors of new rows. With `outcome`, also their trials or known errors."""
    kept, given = description.kept, row_constants(outcome) if outcome else {}
    mentioned = {
        node.id
        for trees in given.values()
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and outcome and node.id in outcome.columns
    }
    wanted = [*names, *sorted(mentioned - set(names))]
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = {name: [value] for name, value in data.items()}
    table = load_table(data, wanted, kept.codes, form, everything=not wanted)
    table.settle_missing(wanted, drop=False, advice="Fill it in, or leave the row out.")
    typed = TypedTable(table, [], description.recipe.memory)
    inputs = Inputs(
        table,
        {name: np.asarray(typed.column(name)) for name in names if name in kept.numbers},
        {name: table.labels(name) for name in names if name in kept.codes},
    )
    for role, trees in given.items():
        inputs.given[role] = values = np.sum([numbers(tree, typed) for tree in trees], axis=0)
        subject = repr(" + ".join(map(ast.unparse, trees)))
        if role == "errors":
            table.require(values > 0, subject, values, "a standard error must be positive.")
        else:
            counts = (values >= 0) & (values < 1e15) & (values % 1 == 0)
            table.require(counts, subject, values, "trials must be a whole number from 0 to 1e15.")
    return inputs
