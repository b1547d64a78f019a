"""One sampler on one posterior: `python -m chains.worker JOB FOLDER`. It imports only what that sampler needs."""

import json
import sys
from pathlib import Path

import numpy as np

from .job import OURS, Job, Stopwatch


def main():
    job, folder = Job(**json.loads(sys.argv[1])), Path(sys.argv[2])
    stopwatch = Stopwatch(job)
    if job.sampler == OURS:
        from .ours import run
    elif job.sampler.startswith("nutpie"):
        from .nutpie_peer import run
    else:
        from .jax_peers import run
    np.savez(folder / "draws.npz", **run(job, stopwatch))
    (folder / "record.json").write_text(json.dumps(stopwatch.record))


if __name__ == "__main__":
    main()
