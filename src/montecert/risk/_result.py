"""A model with the certificates that cover it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from montecert.certificate import Certificate, Grade
from montecert.errors import InputError, printable
from montecert.risk._networks import Network
from montecert.risk._split import finite_array
from montecert.risk._task import Predictor
from montecert.rounding import format_interval

if TYPE_CHECKING:
    from montecert.formulas import Encoder


class Trial(NamedTuple):
    """One way to certify: its certificate, its model's mean loss on the rows that it counts, and its chance to fail."""

    certificate: Certificate
    empirical_risk: float
    examples: int
    miss: float


@dataclass(frozen=True, kw_only=True, eq=False)
class CertifiedModel:
    """The model that the headline certificate, `risk`, covers. It is the one that predicts and is saved.

    Attributes:
        method: "hold-out" or "pac-bayes", whichever gave the headline.
        trials: Both of those, by name. They cover different models.
        shared: Whether they shared the confidence. If not, the headline had it all.
        adversary: What an adversary may do to each input, if the risk is adversarial.
    """

    method: str
    trials: Mapping[str, Trial]
    shared: bool
    adversary: str | None
    rows: int
    seed: int
    notes: tuple[str, ...]
    _predictor: Predictor = field(repr=False)
    _encoder: Encoder | None = field(default=None, repr=False)

    @property
    def risk(self) -> Certificate:
        """The bound on this model's expected loss on a new row."""
        return replace(self.trials[self.method].certificate, quantity="risk")

    @property
    def grade(self) -> Grade:
        """Always `assumed`, since no sample shows that rows are i.i.d."""
        return self.risk.grade

    @property
    def certificates(self) -> tuple[Certificate, ...]:
        """The headline, and the trials that hold together with it."""
        return self.risk, *(one.certificate for name, one in self.trials.items() if self.shared or name == self.method)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels that a built-in model can predict."""
        model = self._predictor.task.model
        return model.classes if isinstance(model, Network) else None

    @property
    def outcome(self) -> str | None:
        """The left side of the formula, if the model was fitted to a table."""
        return self._encoder.outcome if self._encoder else None

    @property
    def parameters(self) -> Any:
        """A copy of the certified weights, nested as the model's are."""
        return self._predictor.task.parameters(self._predictor.weights.copy())

    def predict(
        self,
        data: Any,
        *,
        note: Callable[[str], object] | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Any:
        """Each row's label, or its output if the model has a loss of its own.

        Args:
            data: Raw inputs, with rows along the first axis. A model from `fit` takes a table or a path instead, in
                which a level that it never saw adds nothing to the scores.
            note: Called with a line about each factor that has such levels.
            separator: As in `fit`, like `decimal` and `encoding`.
        """
        task = self._predictor.task
        if self._encoder:
            data, notes = self._encoder.read(data, separator=separator, decimal=decimal, encoding=encoding)
            if note:
                for line in notes:
                    note(line)
        elif separator or decimal or encoding:
            raise InputError("separator, decimal and encoding apply only to a model that was fitted to a table.")
        if (inputs := finite_array(data, "inputs")).shape[1:] != task.input_shape:
            raise InputError(f"The model takes rows of shape {task.input_shape}, not an array of shape {inputs.shape}.")
        outputs = self._predictor.predictions(inputs)
        if task.own_loss:
            return outputs
        if np.isnan(outputs).any():
            raise InputError(f"The model gives NaN for the input at index {np.isnan(outputs).any(axis=1).argmax()}.")
        return np.array(self.classes)[outputs.argmax(axis=1)] if self.classes else outputs.argmax(axis=1)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model and its certificates to a netCDF file, for `montecert.risk.load`."""
        from montecert.risk._storage import save

        save(self, Path(path), overwrite=overwrite)

    def to_dict(self) -> dict[str, Any]:
        """The JSON form. Comparisons hold singly, and not together with the certificates."""
        together = self.certificates
        return {
            "grade": self.grade.value,
            "method": self.method,
            "reliable": True,
            "model": self._description,
            "classes": self.classes and list(self.classes),
            "adversary": self.adversary,
            "rows": self.rows,
            "seed": self.seed,
            "notes": list(self.notes),
            "trials": {
                name: {"empirical_risk": one.empirical_risk, "examples": one.examples, "miss": one.miss}
                for name, one in self.trials.items()
            },
            "certificates": [certificate.to_dict() for certificate in together],
            "comparisons": [
                one.certificate.to_dict() for one in self.trials.values() if one.certificate not in together
            ],
        }

    @property
    def _description(self) -> str:
        model = self._predictor.task.model
        return str(model) if isinstance(model, Network) else "your JAX model"

    def __str__(self) -> str:
        meaning = "expected loss on" if self._predictor.task.own_loss else "chance of a wrong class for"
        classes = f" for {len(self.classes)} classes" if self.classes else ""
        lines = [
            self.risk.headline,
            f"That is the {meaning} a new row{f', when {self.adversary}' if self.adversary else ''}.",
            f"Model: {self._description}{classes}, from {self.rows:,} rows, with seed {self.seed}.",
            "",
            f"{'bound':<11}{'rows':>9}{'observed':>10}{'at most':>10}{'may fail':>10}",
        ]
        for name, (certificate, empirical, examples, miss) in self.trials.items():
            upper = format_interval(0, certificate.upper).removeprefix("[0, ").removesuffix("]")
            role = "  the headline" if name == self.method else "" if self.shared else "  a comparison, holds singly"
            lines.append(f"{name:<11}{examples:>9,}{empirical:>10.3g}{upper:>10}{miss:>10.3g}{role}")
        details = [f"{name}: {one.certificate.theorem}." for name, one in self.trials.items()]
        details += [f"{one.status}: {one.statement}" for one in self.risk.hypotheses]
        return "\n".join([*lines, "", *(fill(printable(line), 120, subsequent_indent="  ") for line in details)])
