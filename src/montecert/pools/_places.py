"""What a user may name as the place where chunks run."""

import os
import sys
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from montecert.errors import InputError
from montecert.extras import optional_library

if TYPE_CHECKING:
    from distributed import Client

# Text is the address of a Dask scheduler.
type Place = Executor | Client | str


def cores() -> int:
    """The number of cores that this process may use."""
    return os.process_cpu_count() or 1


def is_cluster(place: object) -> bool:
    """Whether this is a Dask scheduler's address, a Dask client or a client's executor."""
    if isinstance(place, str) or "distributed" not in sys.modules:
        return isinstance(place, str)
    from distributed import Client
    from distributed.cfexecutor import ClientExecutor

    return isinstance(place, Client | ClientExecutor)


def checked_place(executor: Place | None) -> Place | None:
    """The option `executor`."""
    if not (executor is None or isinstance(executor, Executor) or is_cluster(executor)):
        raise InputError(f"executor must be an Executor, a Dask client or a scheduler's address, not {executor!r}.")
    if isinstance(executor, str):
        optional_library("distributed")
    return executor
