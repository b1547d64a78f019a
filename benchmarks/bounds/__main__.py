"""Time `montecert.enclose` under `jit` beside auto_LiRPA, in one process, and compare the widths of their bounds."""

import argparse
import itertools
import statistics
import time
from importlib.metadata import version

import jax
import numpy as np

import montecert as mc

from .networks import networks
from .peer import peer_calls

BATCHES = {"interval": {"MLP": 256, "CNN": 256, "small": 256}, "crown": {"MLP": 16, "CNN": 16, "small": 256}}
DTYPES = ("float32", "float64")
# The libraries take turns, and the fastest round of each counts, since other load on a machine only adds time.
_ROUNDS = 4
_SECONDS_A_ROUND = 0.05
# Idle threads of either library spin for a while, which would slow the other.
_PAUSE = 0.04


def _our_call(network, method, lower, upper):
    def bounds(lower, upper):
        found = mc.enclose(network, lower, upper, method=method, dtype=lower.dtype)
        return found.lower, found.upper

    compiled = jax.jit(bounds if len(lower) == 1 else jax.vmap(bounds))
    box = jax.device_put((lower[0], upper[0]) if len(lower) == 1 else (lower, upper))
    return lambda: jax.block_until_ready(compiled(*box))


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _round(call):
    """The median time of as many calls as fit in a round, and of one at least."""
    time.sleep(_PAUSE)
    times, end = [], time.perf_counter() + _SECONDS_A_ROUND
    while time.perf_counter() < end:
        times.append(_seconds(call))
    return statistics.median(times)


def _widths(call):
    lower, upper = (np.asarray(end, np.float64).ravel() for end in call())
    return upper - lower


def _row(network, method, batch, dtype):
    box = network.boxes(batch, dtype)
    ours, peers = _our_call(network, method, *box), peer_calls(network, method, *box)
    first = _seconds(ours)
    peer = min(peers, key=_round)
    excess = np.max(_widths(ours) / _widths(peer)) - 1
    theirs, mine = np.min([(_round(peer), _round(ours)) for _ in range(_ROUNDS)], axis=0)
    return f"{theirs * 1e3:.3g} | {mine * 1e3:.3g} | {theirs / mine:.1f} | {excess:.1e} | {first:.1f}"


def main():
    cases, parser = networks(), argparse.ArgumentParser(description=__doc__)
    for name, choices in (("methods", BATCHES), ("networks", cases), ("dtypes", DTYPES)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    options = parser.parse_args()
    print(", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "auto-lirpa")), end="\n\n")
    print("| Method | Network | Boxes | Type | auto_LiRPA, ms | montecert, ms | Ratio | Extra width | First call, s |")
    print("| --- " * 9 + "|")
    for method, name in itertools.product(options.methods, options.networks):
        for batch, dtype in itertools.product((1, BATCHES[method][name]), options.dtypes):
            with jax.enable_x64(dtype == "float64"):
                row = _row(cases[name], method, batch, dtype)
            print(f"| {method} | {name} | {batch} | {dtype} | {row} |", flush=True)


if __name__ == "__main__":
    main()
