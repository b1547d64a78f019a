"""Run a job in a fresh process, and judge its draws with the estimator that serves every sampler."""

import csv
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from montecert.chains import diagnose

from .job import CORES, OURS, Job

_PEER_ENVIRONMENT = {
    "JAX_ENABLE_X64": "1",
    "XLA_FLAGS": f"--xla_cpu_prefer_vector_width=512 --xla_force_host_platform_device_count={CORES}",
    # The chains already fill both cores, so further threads only contend.
    "PJRT_NPROC": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "OPENBLAS_NUM_THREADS": "1",
}


def read_reference(folder: Path, interface: str, posterior: str) -> dict[str, list[float]]:
    """Each scalar's published mean and sd. Formula models have other priors, and so have none."""
    path = folder.resolve().parent / "reference" / f"{posterior.removesuffix('_centred')}.csv"
    if interface == "formula" or not path.exists():
        return {}
    with path.open() as file:
        return {row["parameter"]: [float(row["mean"]), float(row["sd"])] for row in csv.DictReader(file)}


def _scalars(job, draws):
    """The (chain, draw) arrays that count, named as in the references."""
    scalars = {}
    for name, values in draws.items():
        if values.ndim == 2:
            scalars[name] = values
        else:
            scalars |= {f"{name}[{at + 1}]": values[:, :, at] for at in range(values.shape[2])}
    if job.interface == "formula":
        # Bambi samples the intercept at the predictors' means, which is another quantity.
        del scalars["Intercept"]
    return {name: scalars[name] for name in read_reference(job.folder, job.interface, job.posterior) or scalars}


def _judge(scalars):
    values = np.array(list(scalars.values()))
    if values.shape[1] < 4:
        # The estimator wants a multiple of four chains, so fewer are cut into pieces.
        values = values[:, :, : values.shape[2] // 4 * 4].reshape(len(values), 4, -1)
    with ThreadPoolExecutor(CORES) as executor:
        diagnostics = diagnose(values, executor)
    moments = np.column_stack([values.mean(axis=(1, 2)), values.std(axis=(1, 2))])
    return {
        "judged_draws": values[0].size,
        # A scalar that never moves, or is not finite, has NaN statistics.
        "ess": float(np.nan_to_num(diagnostics.ess).min()),
        "ess_bulk": float(np.nan_to_num(diagnostics.ess_bulk).min()),
        "rhat": float(np.nan_to_num(diagnostics.rhat, nan=np.inf).max()),
        "moments": dict(zip(scalars, moments.tolist(), strict=True)),
    }


def measure(job: Job) -> dict:
    """The job's raw row. Its `failure` says why there are no draws."""
    row = {name: value for name, value in job._asdict().items() if name not in ("tables", "priors")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", f"{__package__}.worker", json.dumps(job._asdict()), folder]
        environment = os.environ | ({} if job.sampler == OURS else _PEER_ENVIRONMENT)
        launched = time.monotonic()
        try:
            process = subprocess.run(
                command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, timeout=3 * job.limit
            )
        except subprocess.TimeoutExpired:
            return row | {"failure": "time limit"}
        if process.returncode == -signal.SIGALRM:
            return row | {"failure": "time limit"}
        if process.returncode:
            complaint = process.stderr.decode(errors="replace")
            return row | {"failure": f"exit status {process.returncode}", "error": complaint[-2000:]}
        row |= json.loads(Path(folder, "record.json").read_text())
        row["startup_seconds"] = row.pop("ready") - launched
        with np.load(Path(folder, "draws.npz")) as draws:
            return row | _judge(_scalars(job, draws))


def rate(row: dict, size: str = "ess") -> float:
    """Effective draws per second of sampling."""
    return row[size] / row["judged_draws"] * row["timed_draws"] / row["sampling_seconds"]


def composed_seconds(row: dict, size: int) -> float:
    """A peer's time from launch to this many effective draws, without diagnostics."""
    return row["startup_seconds"] + size / rate(row) if row.get("ess") else math.inf
