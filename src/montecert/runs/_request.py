"""The options that every verb takes, checked."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from montecert.errors import InputError, NoExactRouteError
from montecert.options import chosen, fraction, positive, seed_of, whole
from montecert.pools import Place, checked_place
from montecert.runs._stopping import Goal

if TYPE_CHECKING:
    from montecert.runs._folder import Folder

_MOST_CHAINS = 4096
_METHODS = ("auto", "exact", "mcmc")


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large it keeps freed memory, which spares each batch its page faults."""
    np.empty(31 * 2**20, np.uint8)


@contextmanager
def tuned_process() -> Iterator[None]:
    """Set the process up for a run."""
    keep_freed_memory()
    # Our threads use the cores; those inside BLAS would fight them, and make rounding depend on the machine.
    with threadpool_limits(1, "blas"):
        yield


@dataclass(frozen=True)
class Request:
    """What the user asked of a run."""

    method: str
    draws: int
    confidence: float
    seed: int
    budget: float
    progress: Callable[[str], None]
    chains: int | None = None
    pointwise: bool = False
    executor: Place | None = None
    # This and `draws` stay as they were first asked, because they shape the plan. Later goals are `extensions`.
    precision: float | None = None
    extensions: tuple[Goal, ...] = ()
    keep: tuple[str, ...] | None = None
    # On the clock of `time.monotonic`.
    deadline: float = math.inf
    out: Path | None = None
    overwrite: bool = False
    # The folder at `out`, once it is locked.
    folder: Folder | None = None

    @property
    def goals(self) -> tuple[Goal, ...]:
        """The first goal, and each that a resumed run was extended to."""
        return Goal(self.draws, self.precision), *self.extensions


def by_any_method[T](request: Request, exactly: Callable[[], T], by_chains: Callable[[list[str]], T]) -> T:
    """Draw by the method asked for. `by_chains` is given the notes that say why "auto" came to MCMC."""
    if request.method == "mcmc":
        return by_chains([])
    if request.chains:
        return by_chains(["The option chains selects MCMC. Without it, exact draws are tried first."])
    try:
        return exactly()
    except NoExactRouteError as error:
        if request.method != "auto":
            raise
        note = f"{error} MCMC was used instead, so the grade is estimated."
    return by_chains([note])


def plain_request(
    method: str, draws: int, confidence: float, seed: int | None, budget: float, progress: Callable[[str], None] | None
) -> Request:
    """The options that every method takes, with a fresh seed if there is none. `method` is already checked."""
    if not isinstance(budget, Real) or not budget > 0:
        raise InputError(f"budget must be a positive number of seconds, not {budget!r}.")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function that takes a line of text, such as print, not {progress!r}.")
    return Request(
        method,
        whole(draws, "draws", 2),
        fraction(confidence, "confidence"),
        seed_of(seed),
        float(budget),
        progress or (lambda line: None),
    )


def _names(keep: Iterable[str] | None) -> tuple[str, ...] | None:
    if keep is None:
        return None
    names = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"keep must list the names of one or more variables, not {keep!r}.")
    return tuple(map(str, names))


def folder_path(path: object, role: str) -> Path:
    """The path of a run's folder."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"{role} must be the path of a folder, not {path!r}.")
    return Path(path).expanduser()


def checked_request(
    *,
    method: str,
    draws: int,
    confidence: float,
    seed: int | None,
    chains: int | None,
    log_likelihood: bool,
    budget: float,
    executor: Place | None,
    progress: Callable[[str], None] | None,
    precision: float | None = None,
    time_limit: float | None = None,
    keep: Iterable[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Request:
    """The request of `fit` or `sample`."""
    if method not in _METHODS:
        # This loads SciPy, which chains do not need.
        from montecert.exact import ROUTES

        chosen(method, "method", (*_METHODS, *ROUTES))
    if chains is not None and method not in ("auto", "mcmc"):
        raise InputError(f"chains applies only to MCMC, not to the method {method!r}.")
    if chains is not None and (whole(chains, "chains", 1) % 4 or chains > _MOST_CHAINS):
        raise InputError(f"chains must be a multiple of 4, up to {_MOST_CHAINS:,}, not {chains!r}.")
    if not isinstance(log_likelihood, bool):
        raise InputError(f"log_likelihood must be True or False, not {log_likelihood!r}.")
    if not isinstance(overwrite, bool):
        raise InputError(f"overwrite must be True or False, not {overwrite!r}.")
    if overwrite and out is None:
        raise InputError("overwrite applies only to a run with a folder. Name one with out.")
    request = plain_request(method, draws, confidence, seed, budget, progress)
    return replace(
        request,
        chains=None if chains is None else int(chains),
        pointwise=log_likelihood,
        executor=checked_place(executor),
        precision=None if precision is None else positive(precision, "precision"),
        keep=_names(keep),
        deadline=math.inf if time_limit is None else time.monotonic() + positive(time_limit, "time_limit"),
        out=None if out is None else folder_path(out, "out"),
        overwrite=overwrite,
    )
