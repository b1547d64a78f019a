"""What one fresh process is asked to do, and the timed draws that it hands back."""

import signal
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

OURS = "montecert"
CORES = 2
# Sampling is timed for at least this many seconds.
TIMED_SECONDS = 1.0
# Fewer draws than this give a noisy ESS, and the least of many noisy ones is too low.
FEWEST_DRAWS = 4000
_FEWEST_IN_A_CHAIN = 200


class Job(NamedTuple):
    interface: str
    posterior: str
    sampler: str
    seed: int
    tables: str
    # Seconds allowed for a peer's start-up, or for the whole of our run.
    limit: float
    acceptance: float = 0.8
    draws: int | None = None
    # For formulas only.
    priors: dict | None = None
    noncentered: bool = False

    @property
    def folder(self) -> Path:
        return Path(self.tables)


class Stopwatch:
    """Marks the end of start-up, on the clock that the parent reads too, and then times sampling."""

    def __init__(self, job: Job) -> None:
        self._longest = job.limit / 3
        self.record: dict = {}
        # The default action ends the process, even inside compiled code.
        signal.setitimer(signal.ITIMER_REAL, job.limit)

    def ready(self) -> None:
        self.record |= {"ready": time.monotonic(), "startup_cpu_seconds": time.process_time()}
        signal.setitimer(signal.ITIMER_REAL, 0)

    def count(self, chains: int, draws: int) -> bool:
        """Note the draws made since `ready`, over all chains, and say whether they are enough."""
        seconds = time.monotonic() - self.record["ready"]
        self.record |= {
            "timed_draws": draws,
            "sampling_seconds": seconds,
            "sampling_cpu_seconds": time.process_time() - self.record["startup_cpu_seconds"],
        }
        enough = seconds > TIMED_SECONDS and draws >= max(FEWEST_DRAWS, _FEWEST_IN_A_CHAIN * chains)
        return enough or (seconds > self._longest and draws >= 16 * chains)


def kept_length(chains: int, scalars: int) -> int:
    """How much of each chain it takes to estimate the ESS per draw."""
    return max(int(np.clip(8 * 10**6 // scalars, FEWEST_DRAWS, 200_000)) // chains, _FEWEST_IN_A_CHAIN)
