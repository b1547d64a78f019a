"""`verify`: read both files, search within the time allowed, and state what was proved."""

import math
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from pathlib import Path
from threading import TIMEOUT_MAX, Event
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.errors import InputError
from montecert.extras import optional_library
from montecert.networks._counterexamples import Counterexample
from montecert.networks._network import Network
from montecert.networks._property import Property
from montecert.networks._search import Search
from montecert.networks._vnnlib import read_property
from montecert.pools import cores

_QUANTITY = "the number of unsafe inputs"


class Verdict(StrEnum):
    """Whether some input is unsafe, in the words of VNN-COMP."""

    UNSAT = "unsat"
    SAT = "sat"
    UNKNOWN = "unknown"
    TIMEOUT = "timeout"


@dataclass(frozen=True, eq=False)
class Verification:
    """The verdict, with a `certificate` if it is `unsat` or `sat`, and a `counterexample` if it is `sat`."""

    verdict: Verdict
    certificate: Certificate | None
    counterexample: Counterexample | None
    branches: int
    seconds: float
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        raise TypeError("A verification is neither true nor false. Compare its verdict with 'unsat' or 'sat'.")

    def __str__(self) -> str:
        if not (found := self.counterexample):
            return self.verdict.value
        named = ("X", found.inputs), ("Y", found.outputs)
        pairs = [f"({letter}_{at} {value!r})" for letter, values in named for at, value in enumerate(values.tolist())]
        return "sat\n(" + "\n ".join(pairs) + ")"

    def to_dict(self) -> dict[str, Any]:
        """What the command prints as JSON."""
        found = self.counterexample
        return {
            "verdict": self.verdict.value,
            "counterexample": found and {name: values.tolist() for name, values in vars(found).items()},
            "certificates": [self.certificate.to_dict()] if self.certificate else [],
            "branches": self.branches,
            "seconds": self.seconds,
            "notes": list(self.notes),
        }


def load_network(path: str | os.PathLike[str]) -> Network:
    """Read an ONNX file as a JAX function, which `montecert.enclose` and `montecert.verify` accept.

    An unknown batch size is taken as 1. The weights are kept exactly, in float64.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_network takes the path of an ONNX file, not a {type(path).__name__}.")
    optional_library("onnx")
    from montecert.networks._onnx import read_network

    return read_network(Path(path))


def _certificate(lower: float, upper: float, theorem: str, statement: str, *others: Hypothesis) -> Certificate:
    hypotheses = Hypothesis(statement, Status.CHECKED), *others
    return Certificate(_QUANTITY, lower, upper, 1, f"{theorem}, for the network in real arithmetic", hypotheses)


class _Run:
    """The work of one call. It has its own thread, so that the caller need not wait for a compilation to end."""

    def __init__(self) -> None:
        self.started, self.stop = time.monotonic(), Event()
        self.search: Search | None = None

    def result(
        self, verdict: Verdict, *notes: str, proof: Certificate | None = None, found: Counterexample | None = None
    ) -> Verification:
        branches = self.search.branches if self.search else 0
        return Verification(verdict, proof, found, branches, time.monotonic() - self.started, notes)

    def read_and_decide(self, network: Network | str | os.PathLike[str], path: Path) -> Verification:
        network = network if isinstance(network, Network) else load_network(network)
        claim = read_property(path)
        if (claim.inputs, claim.outputs) != (network.inputs, network.outputs):
            raise InputError(
                f"The property declares {claim.inputs} inputs and {claim.outputs} outputs, "
                f"but the network has {network.inputs} and {network.outputs}."
            )
        if not claim.regions:
            statement = "the assertions contradict each other, whatever the network"
            proof = _certificate(0, 0, "exact comparison of the property's bounds", statement)
            return self.result(Verdict.UNSAT, f"The verdict is vacuous: {statement}.", proof=proof)
        with jax.enable_x64(True), np.errstate(all="ignore"), ThreadPoolExecutor(cores()) as pool:
            return self.decide(network, claim, pool)

    def decide(self, network: Network, claim: Property, pool: ThreadPoolExecutor) -> Verification:
        self.search = search = Search(network, claim, pool, self.stop)
        if found := search.run():
            statement = "the counterexample and all outputs in its enclosure satisfy the assertions exactly"
            proof = _certificate(
                1, math.inf, "an enclosure of the outputs at one input", statement, *search.engine.hypotheses()
            )
            notes = []
            if (found.inputs.astype(network.input_type) != found.inputs).any():
                notes.append(f"The counterexample is not exact in the network's {network.input_type.__name__}.")
            return self.result(Verdict.SAT, *notes, proof=proof, found=found)
        if search.undecided:
            note = "Some inputs lie within rounding error of the unsafe set's edge, or the network is undefined there."
            return self.result(Verdict.UNKNOWN, note)
        statement = f"the input set is covered by branches that hold no unsafe input ({search.branches:,} were bounded)"
        theorem = "branch and bound with linear relaxations, rounded outward"
        proof = _certificate(0, 0, theorem, statement, *search.engine.hypotheses())
        return self.result(Verdict.UNSAT, proof=proof)


def verify(
    network: Network | str | os.PathLike[str], property: str | os.PathLike[str], *, timeout: float = 300.0
) -> Verification:
    """Prove that no input of a network is unsafe (`unsat`), or find one that is (`sat`).

    The verdict is about the network in real arithmetic, on its stored weights. It does not cover a runtime's rounding.

    Args:
        network: An ONNX file, or what `load_network` made of one.
        property: A VNN-LIB 1.0 file. Its assertions describe the unsafe set.
        timeout: The most seconds to take, reading and compiling included. It may be `math.inf`.
    """
    if not (isinstance(timeout, Real) and timeout > 0):
        raise InputError(f"The timeout must be a positive number of seconds, not {timeout!r}.")
    if not isinstance(network, Network | str | os.PathLike) or not isinstance(property, str | os.PathLike):
        raise InputError("verify takes the path of an ONNX file, or a loaded Network, and the path of a VNN-LIB file.")
    run, thread = _Run(), ThreadPoolExecutor(1, "montecert-verify")
    finished = set[Future[Verification]]()
    try:
        with threadpool_limits(1, "blas"):
            work = thread.submit(run.read_and_decide, network, Path(property))
            finished, _ = wait([work], min(float(timeout), TIMEOUT_MAX))
        return work.result() if finished else run.result(Verdict.TIMEOUT)
    finally:
        run.stop.set()
        thread.shutdown(wait=bool(finished))
