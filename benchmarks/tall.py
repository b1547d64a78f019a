"""Time and peak memory for 4,000 draws of 10 coefficients as simulated tables grow tall."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# Peak memory is read from /proc, because getrusage would count the parent's too.
_RUN = """
import json, re, sys, time
from montecert import fit
start = time.perf_counter()
posterior = fit("y ~ .", sys.argv[1], family=sys.argv[2], seed=1)
posterior.summary()
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([seconds, peak, posterior.method]))
"""


def _write(path, rows, family):
    generator = np.random.default_rng(rows)
    design = generator.standard_normal((rows, 9)) + generator.standard_normal((rows, 1))
    mean = design @ np.linspace(-0.4, 0.5, 9) - 0.5
    outcomes = {
        "bernoulli": mean + generator.logistic(size=rows) > 0,
        "poisson": generator.poisson(np.exp(mean)),
        "gaussian": mean + generator.standard_normal(rows),
    }
    frame = pd.DataFrame(design).add_prefix("x").assign(y=outcomes[family] * 1)
    frame.to_csv(path, index=False, float_format="%.6f")


def _measure(path, rows, family):
    _write(path, rows, family)
    command = [sys.executable, "-c", _RUN, str(path), family]
    return sorted(json.loads(subprocess.check_output(command)) for _ in range(3))[1]


def measure_growth():
    print("| Family | Route | 100,000 rows, s | 1,000,000 rows, s | Ratio (target 12) | Peak GB (target 2) |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for family in ("bernoulli", "poisson", "gaussian"):
            small, large = (_measure(Path(folder) / "tall.csv", rows, family) for rows in (100_000, 1_000_000))
            print(
                f"| {family} | {large[2]} | {small[0]:.2f} | {large[0]:.2f} | {large[0] / small[0]:.1f} "
                f"| {large[1] / 1e9:.2f} |",
                flush=True,
            )
