"""From a file to a printed table of 4,000 draws, in a fresh process."""

import statistics
import subprocess
import sys
import time

_PEER = """
import sys, arviz, bambi, pandas
path, formula, family = sys.argv[1:]
model = bambi.Model(formula, pandas.read_csv(path), family=family)
trace = model.fit(inference_method="nutpie", draws=2000, chains=2, cores=2, random_seed=1, progressbar=False)
print(arviz.summary(trace, kind="stats"))
"""


def _seconds(command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return time.perf_counter() - start


def measure_start():
    print("| Command | Median of 21, s | Target |")
    print("| --- " * 3 + "|")
    for arguments in ["-c", "import montecert"], ["-m", "montecert", "--help"]:
        name = " ".join(arguments[1:])
        print(f"| `{name}` | {statistics.median(_seconds(arguments) for _ in range(21)):.3f} | 0.2 |")


def compare_processes(cases, folder):
    print("| Table | montecert, s | Bambi with nutpie, s | Share of its time | Target |")
    print("| --- " * 5 + "|")
    for case in cases:
        path = str(folder / f"{case.name}.csv")
        commands = (
            ["-m", "montecert", "fit", path, case.formula, "--family", case.family, "--effects"],
            ["-c", _PEER, path, case.formula, case.family],
        )
        # The first round warms both tools' caches.
        rounds = [[_seconds(command) for command in commands] for _ in range(4)][1:]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {case.name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | 0.25 |", flush=True)
