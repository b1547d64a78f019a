"""Time montecert beside Bambi with nutpie, and print Markdown tables."""

import argparse
from importlib.metadata import version
from pathlib import Path

from cases import other_cases, posteriordb_cases, untuned_cases
from rates import compare_rates
from tall import measure_growth
from whole_process import compare_processes

PARTS = ("process", "rates", "others", "untuned", "tall")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder with wells, kidiq, diamonds and radon as CSV")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if {"process", "rates"} & set(options.parts) and options.tables is None:
        parser.error("process and rates need --tables")
    print(", ".join(f"{name} {version(name)}" for name in ("montecert", "numpy", "bambi", "pymc", "nutpie")))
    for part in options.parts:
        print(f"\n{part}\n")
        if part == "process":
            cases = posteriordb_cases(options.tables)
            compare_processes([cases[name] for name in ("wells", "kidiq", "radon")], options.tables)
        elif part == "rates":
            compare_rates(posteriordb_cases(options.tables).values(), 10)
        elif part == "others":
            compare_rates(other_cases().values(), 2)
        elif part == "untuned":
            compare_rates(untuned_cases().values(), 2)
        else:
            measure_growth()


if __name__ == "__main__":
    main()
