"""Time montecert beside Bambi, nutpie, NumPyro and BlackJAX, and print Markdown tables."""

import argparse
from importlib.metadata import version
from pathlib import Path

from cases import other_cases, posteriordb_cases, untuned_cases
from chains import command as chains
from rates import compare_rates
from tall import measure_growth
from whole_process import compare_processes, measure_start

EXACT_PARTS = ("start", "process", "rates", "others", "untuned", "tall")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder with posteriordb's data sets as CSV")
    parser.add_argument("--parts", nargs="+", choices=(*EXACT_PARTS, "mcmc", "mcmc-tables"), default=EXACT_PARTS)
    chains.add_options(parser)
    options = parser.parse_args()
    if {"process", "rates", "mcmc"} & set(options.parts) and options.tables is None:
        parser.error("process, rates and mcmc need --tables")
    packages = ("montecert", "numpy", "bambi", "pymc", "nutpie", "jax", "numpyro", "blackjax")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    for part in options.parts:
        print(f"\n{part}\n")
        if part == "start":
            measure_start()
        elif part == "process":
            cases = posteriordb_cases(options.tables)
            compare_processes([cases[name] for name in ("wells", "kidiq", "radon")], options.tables)
        elif part == "rates":
            compare_rates(posteriordb_cases(options.tables).values(), 10)
        elif part == "others":
            compare_rates(other_cases().values(), 2)
        elif part == "untuned":
            compare_rates(untuned_cases().values(), 2)
        elif part == "mcmc":
            chains.compare_samplers(options)
        elif part == "mcmc-tables":
            chains.print_tables(options.raw)
        else:
            measure_growth()


if __name__ == "__main__":
    main()
