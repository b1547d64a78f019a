"""Verify the instances that a folder's verdicts.csv lists, and compare with its verdicts."""

import argparse
import csv
import statistics
import subprocess
import sys
import time
from itertools import groupby
from pathlib import Path

EXPECTED = {"holds": "unsat", "violated": "sat"}
TIMEOUT = 116


def instances(folder, families=None):
    with (folder / "verdicts.csv").open(newline="") as file:
        rows = [row | {"family": row["onnx"].split("/")[0]} for row in csv.DictReader(file)]
    return [row for row in rows if not families or row["family"] in families]


def measure_networks(folder, families=None, timeout=TIMEOUT):
    """Print one row for each family, all run in this process. Imports and compilation are counted."""
    print("| Family | Instances | unsat | sat | Undecided | Contrary | Total (s) | Median (s) | Longest (s) |")
    print("| --- " * 9 + "|")
    started = time.perf_counter()
    from montecert.networks import verify

    for family, rows in groupby(instances(folder, families), lambda row: row["family"]):
        verdicts, seconds, contrary = [], [], 0
        for row in rows:
            result = verify(folder / row["onnx"], folder / row["vnnlib"], timeout=timeout)
            verdicts.append(result.verdict)
            now = time.perf_counter()
            seconds.append(now - started)
            started = now
            contrary += result.certificate is not None and result.verdict != EXPECTED[row["verdict"]]
            print(row["onnx"], row["vnnlib"], result.verdict, result.branches, f"{seconds[-1]:.2f}", file=sys.stderr)
        unsat, sat = verdicts.count("unsat"), verdicts.count("sat")
        times = (f"{summary(seconds):.2f}" for summary in (sum, statistics.median, max))
        cells = family, len(verdicts), unsat, sat, len(verdicts) - unsat - sat, contrary, *times
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def measure_command(folder, repeats=3):
    """Print the median wall time of the whole command on an ACAS Xu network that holds, and on one that does not."""
    for name in ("test_unsat", "test_sat"):
        files = folder / "test" / f"{name}.onnx", folder / "test" / "test_prop.vnnlib"
        seconds = []
        for _ in range(repeats):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "montecert", "verify", *files], capture_output=True, check=True
            )
            seconds.append(time.perf_counter() - started)
        print(f"{name}: {done.stdout.split()[0].decode()} in {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", help="the folders to run, such as acasxu")
    parser.add_argument("--timeout", type=float, default=TIMEOUT)
    parser.add_argument("--command", action="store_true", help="time the whole command instead")
    options = parser.parse_args()
    if options.command:
        measure_command(options.folder)
    else:
        measure_networks(options.folder, options.families, options.timeout)
