"""The draws of a formula's contrasts and average marginal effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from montecert.errors import InputError, suggestion
from montecert.models.prediction import Data, FileFormat, Inputs, Model, Prediction
from montecert.results._effects import Found
from montecert.rounding import Floats
from montecert.variables import Axis, Variable

Setting = Mapping[str, object]


def _words(setting: Setting) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items()) or "the rows' own values"


@dataclass(frozen=True)
class Averages:
    """Averages of the mean or the linear predictor, as `kind` says, over the rows of `data` or the fitted ones."""

    model: Model
    prediction: Prediction
    data: Data | None
    kind: str

    def _check(self, names: Sequence[str], known: Sequence[str]) -> None:
        for name in names:
            if name not in known:
                hint = suggestion(str(name), known) if known else "It has none."
                raise InputError(f"{name!r} is not one of the formula's predictors. {hint}")

    def _at(self, inputs: Inputs, setting: Setting) -> Floats:
        """The average, with these values put in every row."""
        if not setting:
            return self.prediction.average(inputs, self.kind)
        for name, value in setting.items():
            if not pd.api.types.is_scalar(value):
                raise InputError(f"Set {name!r} to one number or label, not to a {type(value).__name__}.")
        try:
            row = self.model.read(setting, FileFormat(), but=set(self.model.predictors.columns) - set(setting))
            return self.prediction.average(inputs.changed(row.numeric, row.labelled), self.kind)
        except InputError as error:
            raise InputError(f"With {_words(setting)} put in every row: {error}") from None

    def _found(self, name: str, axes: list[Axis], values: Floats, inputs: Inputs, meaning: str) -> Found:
        description, count = self.model.description, len(inputs)
        rows = f"the {count:,} {'fitted' if self.data is None else 'given'} row{'s' * (count > 1)}"
        rows += ", by their weights," * ("weights" in inputs.given)
        subject = "the linear predictor"
        if self.kind == "mean":
            chance = "trials" in description.kept.outcome or description.recipe.levels
            subject = f"the {'probability' if chance else 'mean'} of {description.recipe.outcome}"
        if categories := self.prediction.categories(self.kind):
            axes = [*axes, Axis(tuple(categories))]
        variable = Variable(name, "coefficient", 0, tuple(axes))
        return f"The average over {rows} of {subject}{meaning}", variable, values.reshape(-1, values.shape[-1])

    def contrast(self, first: Setting, second: Setting, *, ratio: bool) -> Found:
        """The average under one setting less, or over, that under another."""
        self._check([*first, *second], self.model.predictors.columns)
        inputs = self.model.averaged(self.data, but=first.keys() & second.keys())
        values = (np.divide if ratio else np.subtract)(self._at(inputs, first), self._at(inputs, second))
        meaning = f" at {_words(first)}, {'divided by' if ratio else 'minus'} that at {_words(second)}."
        return self._found("contrast", [], values, inputs, meaning)

    def marginal_effects(self, names: Sequence[str] | None) -> Found:
        """Each number's average slope, and each level's average difference from its reference."""
        predictors, numeric = self.model.predictors, self.model.description.kept.numbers
        self._check(names or [], predictors.active)
        inputs, found, remarks = self.model.averaged(self.data), dict[str, Floats](), []
        for name in predictors.active if names is None else names:
            if levels := predictors.levels(name):
                values = pd.to_numeric(levels, errors="coerce") if name in numeric else levels
                reference, *others = (self._at(inputs, {name: value}) for value in values)
                found |= {f"{name}={level}": one - reference for level, one in zip(levels[1:], others, strict=True)}
                remarks.append(f"its change from {name}={levels[0]}")
            elif predictors.is_smooth(name):
                found[name] = self.prediction.average_slope(inputs, self.kind, name)
                remarks.append(f"its slope in {name}")
            else:
                raise InputError(
                    f"The formula jumps at some values of {name!r}, so it has no slope there. Compare two values, as "
                    f"in contrast({{{name!r}: 1}}, {{{name!r}: 0}}), and name the other predictors here."
                )
        if not found:
            raise InputError("There is no predictor whose effect could be averaged.")
        values = np.stack([*found.values()])
        return self._found("effect", [Axis(tuple(found))], values, inputs, f": {'; '.join(remarks)}.")
