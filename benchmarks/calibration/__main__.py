"""Print the tables, and exit with status 1 if any row misses."""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from benchmarks.areas import area_parser, print_header, print_row

from .tally import SUMMARY, summary, tally_listed


def main() -> int:
    parser = area_parser(__package__, {"study", "tally"})
    parser.add_argument("--share", type=float, default=1.0, help="multiplies the repeats of every study")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    rows, table = {area: [] for area in options.areas}, None
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        pending = [
            (area, pool.submit(tally_listed, area, index, options.share))
            for area in options.areas
            for index, study in enumerate(import_module(f"{__package__}.{area}").STUDIES)
            if options.match in study[0]
        ]
        for area, future in pending:
            for row in future.result():
                if table != (table := (area, row.header)):
                    print_header(area.replace("_", " ").capitalize(), row.header)
                print_row(row.cells)
                rows[area].append(row)
    print_header("Summary", SUMMARY)
    for area, found in rows.items():
        for cells in summary(area.replace("_", " "), found):
            print_row(cells)
    misses = sum(not row.passed for found in rows.values() for row in found)
    print(f"\nRows that miss: {misses}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
