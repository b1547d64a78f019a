"""Rows cut in two: the open ones, which may shape a prior, and the sealed ones, which certify."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montecert.arrays import reals
from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.options import fraction, positive, seed_of, whole
from montecert.risk._bounds import UP
from montecert.risk._giveaways import codes_of, numbers_rows, refuse_telling_counter
from montecert.risk._repeats import FEWEST_ROWS, Cases, separate_cases
from montecert.rounding import Floats, Integers

_FEWEST_SEALED = FEWEST_ROWS // 2


class Examples(NamedTuple):
    """Inputs and targets, with rows along the first axis."""

    inputs: Floats
    targets: NDArray[Any]

    def take(self, rows: slice | Integers) -> Examples:
        """Some of the rows."""
        return Examples(self.inputs[rows], self.targets[rows])


def finite_array(values: ArrayLike, role: str) -> Floats:
    """The values as float64, with rows along the first axis."""
    array = reals(values, role).astype(np.float64, copy=False)
    if not array.ndim or not array.size:
        raise InputError(f"{role} must have rows along the first axis, not the shape {array.shape}.")
    if not -1e100 < array.min() <= array.max() < 1e100:
        first = tuple(np.argwhere(~(np.abs(array) < 1e100))[0].tolist())
        raise InputError(f"{role} has {array[first]} at index {list(first)}: only numbers below 1e100 can be used.")
    return array


def target_array(values: ArrayLike, role: str) -> NDArray[Any]:
    """The values as text or as finite numbers. Whole numbers and truth values keep their type."""
    try:
        targets = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{role} must be an array: {error}.") from None
    if targets.dtype.kind == "U" and not isinstance(values, np.ndarray):
        # NumPy would turn a NaN in a list of text into the label "nan".
        targets = np.asarray(values, dtype=object)
    if targets.dtype.kind == "O" and any(isinstance(one, str) for one in targets.flat):
        for row, one in enumerate(targets.flat):
            if not isinstance(one, str):
                raise InputError(f"{role} has {one!r} at index {row}, among labels that are text.")
        return targets.astype(str)
    if targets.dtype.kind == "U" and targets.ndim == 1:
        return targets
    numbers = finite_array(targets, role)
    return targets if targets.dtype.kind in "biu" else numbers


def require_rows(count: int) -> None:
    """Refuse too few rows to cut in two."""
    if count < FEWEST_ROWS:
        raise InputError(f"There are too few rows to certify: {count}, where at least {FEWEST_ROWS} are needed.")


def sealed_count(rows: int, held_out: float | None = None) -> int:
    """How many rows to seal. By default, half of up to 8,100, falling to a fifth of 50,000 or more."""
    if held_out is None:
        return math.ceil(min(rows / 2, max(rows / 5, 45 * math.sqrt(rows))))
    if (held_out := positive(held_out, "held_out")) > 1 and not held_out.is_integer():
        raise InputError(f"held_out is a share of at most 1, or a whole number of rows, not {held_out:g}.")
    count = round(held_out if held_out > 1 else rows * held_out)
    if not _FEWEST_SEALED <= count <= rows:
        raise InputError(f"held_out would seal {count:,} rows. It must seal from {_FEWEST_SEALED} to all {rows:,}.")
    return count


def _centring_notes(inputs: Floats) -> list[str]:
    spans = np.ptp(inputs, axis=0)
    if not ((spans > 0).any() and (np.abs(inputs.mean(axis=0)) <= 1e-8 * spans)[spans > 0].all()):
        return []
    return [
        "Every column has mean 0, as if it had been centred on all the rows, which makes them depend on each "
        "other. Give the raw values: the built-in models scale them without the sealed rows."
    ]


def shuffled(cases: Cases, seed: int) -> Integers:
    """The rows to use, in the order in which they are opened."""
    return cases.kept[np.random.default_rng(seed).permutation(len(cases.kept))]


class Split:
    """Shuffled rows, of which `inputs` and `targets` are open to you and `sealed` more are kept for `certify`."""

    def __init__(
        self,
        examples: Examples,
        cases: Cases,
        sealed: int,
        *,
        confidence: float,
        attempts: int,
        seed: int,
        counters: Sequence[str] = (),
    ) -> None:
        # All the rows were read to find these, so the certificate declares them.
        self._findings = [f"{name!r} numbers the rows, and is no random draw" for name in counters]
        if len(cases.surplus):
            self._findings.append(
                f"the {len(cases.surplus):,} rows that were left out are repeats of other cases, not draws, "
                "so a new row is a new case"
            )
        self._examples, self._used = examples.take(shuffled(cases, seed)), 0
        self._surplus, self._guessed = examples.take(cases.surplus), cases.guessed
        self._confidence, self._attempts = fraction(confidence, "confidence"), whole(attempts, "attempts", 1)
        self._opened, self.seed = len(cases.kept) - sealed, seed
        self.inputs, self.targets = (part.copy() for part in self._examples.take(slice(self._opened)))
        self.notes: Sequence[str] = [*cases.notes, *_centring_notes(examples.inputs)]

    @property
    def sealed(self) -> int:
        """The number of sealed rows."""
        return len(self._examples.inputs) - self._opened

    def __repr__(self) -> str:
        return f"Split(open={self._opened}, sealed={self.sealed}, attempts_left={self._attempts - self._used})"


class Attempt:
    """One of the looks at the sealed rows that a split has paid for. It is spent when they are first read."""

    def __init__(self, rows: Split) -> None:
        if not isinstance(rows, Split):
            raise InputError(f"The rows must come from montecert.risk.split, not be a {type(rows).__name__}.")
        if rows._used == rows._attempts:
            raise InputError(
                f"These sealed rows have had the {rows._attempts} attempt(s) that the confidence paid for. To choose "
                "among several models or runs, say how many beforehand, with split(..., attempts=)."
            )
        self._rows, self._number = rows, rows._used + 1
        self.opened, self.total = rows._opened, len(rows._examples.inputs)
        self.confidence, self.miss = rows._confidence, (1 - rows._confidence) / rows._attempts / UP
        self.generator = np.random.default_rng([rows.seed, self._number])
        times = "once, with no rerun" if rows._attempts == 1 else f"at most {rows._attempts} times, which is paid for"
        unseen = f"the model and options were chosen without the sealed rows, which are used {times}"
        self.hypotheses = [Hypothesis(statement, Status.DECLARED) for statement in (unseen, *rows._findings)]

    @property
    def open(self) -> Examples:
        """The rows that a prior may see."""
        return self._rows._examples.take(slice(self.opened))

    @property
    def doubtful(self) -> Examples | None:
        """The rows that were left out on a guess that they are copies."""
        return self._rows._surplus if self._rows._guessed and len(self._rows._surplus.inputs) else None

    def require_two_classes(self) -> None:
        """Refuse rows that leave a classifier nothing to tell apart."""
        if ((targets := self._rows._examples.targets) == targets.item(0)).all():
            raise InputError(f"The rows have only one class, {targets.item(0)!r}. A classifier needs at least two.")

    def unseal(self) -> Examples:
        """All the rows, the open ones first."""
        self._rows._used = self._number
        return self._rows._examples


def split(
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    held_out: float | None = None,
    confidence: float = 0.95,
    attempts: int = 1,
    repeats: str = "auto",
    seed: int | None = None,
) -> Split:
    """Shuffle the rows and seal some of them, before any model is chosen.

    Args:
        inputs: Numbers, with rows along the first axis. Give raw values, or features that use one row at a time.
        targets: Each row's label, as a number or text, or whatever numbers your own loss takes.
        held_out: How many rows to seal, as a count or a share: 1.0 seals all. The default is half of a small table.
        confidence: The chance that every certificate made from this split holds.
        attempts: How many times `certify` may use the split. They share the confidence, so you may keep the best.
            Plan them all beforehand: one that is tuned to an earlier one's result has seen the sealed rows.
        repeats: What rows with equal inputs are: "copies" of one case, which count once, or equal by "chance".
            "auto" takes them for copies unless the columns have so few values that chance explains them.
        seed: Fixes the shuffle and all later draws.
    """
    examples = Examples(finite_array(inputs, "inputs"), target_array(targets, "targets"))
    rows, seed = len(examples.inputs), seed_of(seed)
    if len(examples.targets) != rows:
        raise InputError(f"There are {rows:,} inputs but {len(examples.targets):,} targets.")
    require_rows(rows)
    columns, labels = examples.inputs.reshape(rows, -1), codes_of(examples.targets)
    spans = np.ptp(columns, axis=0)
    serials = [at for at in np.flatnonzero(spans >= rows - 1) if numbers_rows(columns[:, at])]
    cases = separate_cases(np.delete(columns, serials, axis=1) if serials else columns, labels, repeats, seed)
    for at in np.flatnonzero(spans >= len(cases.kept) - 1):
        if numbers_rows(values := columns[cases.kept, at]):
            refuse_telling_counter(f"Column {at} of the inputs", values, labels[cases.kept])
    sealed = sealed_count(len(cases.kept), held_out)
    return Split(examples, cases, sealed, confidence=confidence, attempts=attempts, seed=seed)
