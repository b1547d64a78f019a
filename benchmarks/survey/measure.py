"""Measure one job at its three sizes. This needs Linux."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from importlib import import_module
from pathlib import Path

# The peak is read from /proc, because getrusage would count the parent's too.
_COMMAND = """
import sys
from montecert.cli import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read(), file=sys.stderr)
sys.exit(status)
"""


def _peak_bytes(status: str) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[-1])


def _run_command(arguments: list[str]) -> str:
    command = [sys.executable, "-c", _COMMAND, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(f"montecert {arguments} ended with status {done.returncode}:\n{done.stderr}")
    return done.stderr


def _measure(work) -> tuple[float, int]:
    # This resets the peak, so that making the input does not count.
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    if callable(work):
        work()
        status = Path("/proc/self/status").read_text()
    else:
        status = _run_command(work)
    return time.perf_counter() - start, _peak_bytes(status)


def measure_listed(area: str, index: int) -> list[tuple[float, int]]:
    """Seconds and peak bytes, from the smallest size up. Only the first call pays for what a process loads once."""
    job = import_module(f"{__package__}.{area}").JOBS[index]
    figures = []
    for size in job.sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            figures.append(_measure(job.prepare(size)))
    return figures
