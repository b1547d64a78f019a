"""Print a table for each area."""

from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from benchmarks.areas import area_parser, print_header, print_row

from .measure import measure_listed

_HEADER = ("Call", "Case", "Sizes", "Seconds", "Peak MB", "Growth", "Natural")


def _shown(seconds: float) -> str:
    return "<0.001" if seconds < 1e-3 else f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}"


def main() -> None:
    options = area_parser(__package__, {"job", "measure"}).parse_args()
    for area in options.areas:
        print_header(area.replace("_", " ").capitalize(), _HEADER)
        for index, job in enumerate(import_module(f"{__package__}.{area}").JOBS):
            if options.match not in f"{job.call} {job.case}":
                continue
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peaks = zip(*pool.submit(measure_listed, area, index).result(), strict=True)
            print_row(
                (
                    f"`{job.call}`",
                    job.case,
                    " / ".join(f"{size:,}" for size in job.sizes),
                    " / ".join(map(_shown, seconds)),
                    " / ".join(f"{peak / 1e6:,.0f}" for peak in peaks),
                    f"{seconds[2] / seconds[1]:.1f}",
                    f"{(job.sizes[2] / job.sizes[1]) ** job.growth:.0f}",
                )
            )


if __name__ == "__main__":
    main()
