"""The MCMC benchmark's options, and its loop over models and seeds."""

import itertools
import json
import sys
from pathlib import Path

from .measure import rate, read_reference
from .report import print_tables
from .schedule import POSTERIORS, SAMPLERS, Schedule
from .verdicts import REFERENCE, REFERENCE_DRAWS


def add_options(parser):
    group = parser.add_argument_group("mcmc", "Reference summaries are read from ../reference, beside --tables.")
    group.add_argument("--interfaces", nargs="+", choices=POSTERIORS, default=tuple(POSTERIORS))
    group.add_argument("--posteriors", nargs="+", choices=POSTERIORS["function"], default=POSTERIORS["function"])
    group.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    group.add_argument("--seeds", type=int, default=1, help="how many; tables show medians")
    group.add_argument("--patience", type=float, default=1.0, help="multiplies every time limit")
    group.add_argument(
        "--raw", type=Path, default=Path("mcmc.jsonl"), help="rows are added to this file, and tables are made from it"
    )


def _rows(options):
    schedule = Schedule(options.tables, options.samplers, options.patience)
    for interface, posterior in itertools.product(options.interfaces, options.posteriors):
        if posterior not in POSTERIORS[interface]:
            continue
        if moments := read_reference(options.tables, interface, posterior):
            model = {"interface": interface, "posterior": posterior}
            yield model | {"sampler": REFERENCE, "ess": REFERENCE_DRAWS, "moments": moments}
        for seed in range(1, options.seeds + 1):
            for row in schedule.rows(interface, posterior, seed):
                outcome = row.get("failure") or f"{row['startup_seconds']:.1f} s, {rate(row):,.0f} ESS/s"
                details = filter(None, (row.get("purpose"), outcome, row.get("error")))
                print(interface, posterior, row["sampler"], *details, file=sys.stderr)
                yield row


def compare_samplers(options):
    with options.raw.open("a") as file:
        for row in _rows(options):
            print(json.dumps(row), file=file, flush=True)
    print_tables(options.raw)
