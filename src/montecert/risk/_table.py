"""From a table and a formula to a certified classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.errors import InputError
from montecert.formulas import LabelledTable
from montecert.options import chosen, seed_of, whole
from montecert.risk._certify import certify
from montecert.risk._giveaways import codes_of, names_cases, numbers_rows, refuse_telling_counter, restates
from montecert.risk._model import Model
from montecert.risk._networks import Network, linear, mlp
from montecert.risk._repeats import Cases, separate_cases
from montecert.risk._result import CertifiedModel
from montecert.risk._split import Examples, Split, finite_array, require_rows, sealed_count, shuffled
from montecert.rounding import Floats, Integers
from montecert.tables import Data

_MODELS = {"auto": [linear(), mlp()], "linear": [linear()], "mlp": [mlp()]}
_SCALING_ROWS = 30
# The numbers or level codes, and whether their order means anything.
type Column = tuple[Floats, bool]


def _fewest_open(labels: NDArray[Any], most: int) -> int:
    """Ten rows for each class seen. The count reads only the rows that it opens, so the rest stay independent."""
    opened = _SCALING_ROWS
    while opened < most and not 2 <= len(np.unique(labels[:opened])) <= opened / 10:
        opened += 10
    return min(opened, most)


def _cases(columns: dict[str, Column], labels: Integers, repeats: str, seed: int) -> Cases:
    """The rows that are no copies, and no further rows of a case that some column names."""
    inputs = [
        values
        for values, ordered in columns.values()
        if not (restates(values, labels) or (numbers_rows(values) if ordered else len(set(values)) == len(values)))
    ]
    cases = separate_cases(np.reshape(inputs, (-1, len(labels))).T, labels, repeats, seed)
    for name, (values, ordered) in columns.items():
        if repeats != "chance" and names_cases(values[cases.kept], labels[cases.kept], ordered=ordered):
            reason = f"share their {name!r} and its one label with another, as rows of one person do"
            cases = cases.thinned(codes_of(values[cases.kept]), 1, reason, seed)
    return cases


def _restated_labels(columns: dict[str, Column], labels: Integers, opened: Integers) -> tuple[list[str], int]:
    """The columns that are the label in another form, and among how many models the sealed rows thereby choose.

    The open rows name the suspects. The others say only whether all of those go or none, which is paid for.
    """
    shown = codes_of(labels[opened])
    suspects = [name for name, (values, _) in columns.items() if restates(values[opened], shown)]
    confirmed = any(restates(columns[name][0], labels) for name in suspects)
    return suspects if confirmed else [], 2 if suspects else 1


def fit(
    formula: str,
    data: Data,
    *,
    model: str | Model | Network | Sequence[Model | Network] = "auto",
    held_out: float | None = None,
    confidence: float = 0.95,
    attempts: int = 1,
    repeats: str = "auto",
    seed: int | None = None,
    prior: str = "split",
    posterior: str = "principal-axes",
    headline: str = "best",
    epsilon: float | None = None,
    input_range: Sequence[float] | None = None,
    steps: int | None = None,
    drop_missing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> CertifiedModel:
    """Train a classifier on a table, and certify how often it can be wrong on new rows.

    Scales, factor levels, spline knots and the list of classes all come from the open rows alone.

    Args:
        formula: Such as "label ~ .", without group terms or offsets. Labels may be text or numbers.
        data: A data frame, a dict of columns or the path of a CSV file, read as by `montecert.fit`, whose
            `drop_missing`, `separator`, `decimal` and `encoding` apply here too.
        model: "linear", "mlp", "auto" to let validation on the open rows choose, or what `certify` takes.
        held_out: As in `split`, like `confidence`, `repeats` and `seed`. With a data-free prior, the default leaves
            open only about ten rows for each class, and at least 30.
        attempts: How many runs on this table you will choose among. Each gets that share of the allowed failure.
        prior: As in `certify`, like `posterior`, `headline`, `input_range` and `steps`.
        epsilon: As in `certify`. Numeric columns move by this much in their own units, and factors stay as they are.
    """
    models = _MODELS[chosen(model, "model", _MODELS)] if isinstance(model, str) else model
    seed = seed_of(seed)
    table = LabelledTable(
        formula, data, drop_missing=drop_missing, separator=separator, decimal=decimal, encoding=encoding
    )
    require_rows(len(table.labels))
    columns, labels = table.predictors(), codes_of(table.labels)
    cases = _cases(columns, labels, repeats, seed)
    count, order = len(cases.kept), shuffled(cases, seed)
    sealed = sealed_count(count, held_out)
    if prior == "data-free" and held_out is None:
        sealed = count - _fewest_open(table.labels[order], count - sealed)
    if count - sealed < 2:
        raise InputError("A table needs open rows, for its scales, levels and classes. Lower held_out.")
    opened = order[: count - sealed]
    restated, choices = _restated_labels(columns, labels, opened)
    counters = [
        name
        for name, (values, ordered) in columns.items()
        if ordered and (numbers_rows(values) or numbers_rows(values[cases.kept]))
    ]
    giveaways = dict.fromkeys(counters, "numbers the rows") | dict.fromkeys(restated, "is the label in another form")
    encoder, features, widths = table.encode(opened, giveaways if len(giveaways) < len(columns) else ())
    notes, used = [], encoder.columns
    for name, reason in giveaways.items():
        if name not in used:
            notes.append(f"Left out {name!r}, which {reason}. To use it, name it in the formula.")
        elif numbers_rows(values := columns[name][0][cases.kept]):
            refuse_telling_counter(repr(name), values, labels[cases.kept])
    examples = Examples(finite_array(features, "The formula's features"), table.labels)
    attempts = choices * whole(attempts, "attempts", 1)
    unused = [name for name in counters if name not in used]
    rows = Split(examples, cases, sealed, confidence=confidence, attempts=attempts, seed=seed, counters=unused)
    radii = None
    if epsilon is not None:
        if (size := finite_array([epsilon], "epsilon")).shape != (1,):
            raise InputError(f"For a table, epsilon must be one number, not {epsilon!r:.80}.")
        radii = size * np.repeat(table.movable(encoder), widths)
    result = certify(
        models,
        rows,
        prior=prior,
        posterior=posterior,
        headline=headline,
        epsilon=radii,
        input_range=input_range,
        steps=steps,
    )
    return replace(result, notes=(*table.notes, *notes, *result.notes), _encoder=encoder)
