"""`montecert verify`."""

import os
import threading
import time
from json import dumps
from pathlib import Path

from montecert.cli._output import show, tell

_UNDECIDED = 3


def verify(network: Path, property: Path, /, *, timeout: float = 300.0, json: bool = False) -> int:
    """Prove that no input of a neural network is unsafe (unsat), or print one that is (sat).

    The first line is unsat, sat, unknown or timeout. The verdict is about the network in real arithmetic.

    Args:
        network: An ONNX file.
        property: A VNN-LIB file, whose assertions describe the unsafe set.
        timeout: The most seconds to take.
        json: Print the verdict, the counterexample and the certificate as JSON.
    """
    started = time.monotonic()
    from montecert import networks

    if timeout > 0:
        timeout = max(timeout - (time.monotonic() - started), 1e-9)
    result = networks.verify(network, property, timeout=timeout)
    show(dumps(result.to_dict(), allow_nan=False) if json else str(result))
    for note in result.notes:
        tell(f"Note: {note}")
    return 0 if result.certificate else _UNDECIDED


def abandon_search(status: int) -> None:
    """End the process now if a stopped search is still compiling, which cannot be interrupted and Python waits for."""
    if any(thread.name.startswith("montecert-verify") for thread in threading.enumerate()):
        os._exit(status)
