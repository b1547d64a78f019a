"""What a module of this folder lists in its `JOBS`."""

from collections.abc import Callable
from typing import NamedTuple


class Job(NamedTuple):
    """One public call, measured in a fresh process whose working folder is a temporary one.

    `call` is its name as users write it, such as "fit", "Posterior.predict", "stein.clt_bound" or "montecert fit".
    `case` says what is run and what `sizes` count: a small size, the usual one, and ten times that.
    `prepare(size)` makes the input, untimed. It returns the call to time, which must wait for its result, or else a
    command's arguments after "montecert". The job's natural cost is the size to the power `growth`.

    A module imports heavy libraries inside `prepare`, lest they count in the memory of its other jobs.
    """

    call: str
    case: str
    sizes: tuple[int, int, int]
    prepare: Callable[[int], Callable[[], object] | list[str]]
    growth: float = 1.0
