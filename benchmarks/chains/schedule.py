"""Which processes to run for one model, and with what settings."""

import math
from collections.abc import Iterator
from pathlib import Path

from montecert.models.regression import build_regression

from .formulas import FORMULAS
from .job import CORES, OURS, TIMED_SECONDS, Job
from .measure import composed_seconds, measure

_SHARED = ("kidiq", "wells", "eight_schools", "radon", "irt")
POSTERIORS = {
    "function": (
        *("kidiq", "diamonds", "kilpisjarvi", "eight_schools", "eight_schools_centred", "ar5", "garch"),
        *("gp_poisson", "mixture", "hmm", "lynx_hare", "wells", "radon", "irt", "ovarian"),
    ),
    "numpyro": _SHARED,
    "pymc": _SHARED,
    "formula": tuple(FORMULAS),
}
SAMPLERS = ("nutpie", "nutpie-low-rank", "numpyro", "blackjax", "chees", OURS)
TARGETS = (1000, 10_000)
# The purpose recorded for a run of ours that missed its target.
SHORT = "too short"

# The peers' acceptance targets, where 0.8 leaves them diverging.
_ACCEPTANCES = {"eight_schools": 0.9, "eight_schools_centred": 0.95, "gp_poisson": 0.95, "ovarian": 0.95}
_LIMIT = 40.0
# These take longer to warm up, and may still sample fastest.
_LONGER_LIMITS = {("radon", "nutpie-low-rank"): 150.0, **{("ovarian", sampler): 90.0 for sampler in SAMPLERS}}
# Our limit covers sampling too, where a peer's covers only its start-up.
_LONGER_LIMITS["ovarian", OURS] = 200.0
_MOST_VALUES = 10**8
# Asking for a few more draws than seem needed spares most repeats.
_MARGIN = 1.1


def formula_priors(posterior: str, folder: Path) -> dict[str, str]:
    formula, family = FORMULAS[posterior]
    return build_regression(formula, folder / f"{posterior}.csv", family=family).description.priors


def _cached_files() -> int:
    import pytensor

    return sum(1 for _ in Path(pytensor.config.base_compiledir).rglob("*.nbi"))


def _measure_warm(job):
    """A run that had to fill PyTensor's disk cache is repeated."""
    for _ in range(3):
        before = _cached_files()
        row = measure(job)
        if _cached_files() == before:
            break
    return row


def _gradient_seconds(row):
    """The cost of a gradient on one core."""
    return math.inf if "failure" in row else CORES * row["sampling_seconds"] / row["gradients"]


def _lengthen(job, row, factor):
    return job._replace(draws=math.ceil(min(factor * row["timed_draws"], _MOST_VALUES / len(row["moments"]))))


class Schedule:
    """Runs the chosen samplers. `patience` multiplies every time limit."""

    def __init__(self, folder: Path, samplers: tuple[str, ...], patience: float) -> None:
        self._folder, self._samplers, self._patience = folder.resolve(), samplers, patience
        self._numba_rows: dict[tuple, dict] = {}

    def rows(self, interface: str, posterior: str, seed: int) -> Iterator[dict]:
        job = Job(interface, posterior, OURS, seed, str(self._folder), _LIMIT)
        if interface == "formula":
            job = job._replace(priors=formula_priors(posterior, self._folder))
        else:
            job = job._replace(acceptance=_ACCEPTANCES.get(posterior, job.acceptance))
        rows = []
        for row in self._peers(job):
            rows.append(row)
            yield row
        if interface == "formula" and "|" in FORMULAS[posterior][0]:
            yield from self._noncentred(job, rows)
        if OURS in self._samplers:
            yield from self._ours(self._assign(job, OURS))

    def _assign(self, job, sampler):
        limit = _LONGER_LIMITS.get((job.posterior, sampler.removesuffix("-jax")), _LIMIT)
        return job._replace(sampler=sampler, limit=limit * self._patience)

    def _peers(self, job):
        metrics = [sampler for sampler in self._samplers if sampler.startswith("nutpie")]
        yield from self._nutpie(job, metrics)
        for sampler in self._samplers:
            if sampler not in (OURS, *metrics):
                yield _measure_warm(self._assign(job, sampler))

    def _numba(self, job):
        """nutpie is quickest on a PyMC model, so that stands in for the function too."""
        source = job._replace(interface="pymc") if job.interface == "function" else job
        key = (source.interface, job.posterior, job.sampler, job.seed)
        if key not in self._numba_rows:
            self._numba_rows[key] = _measure_warm(source)
        return self._numba_rows[key] | {"interface": job.interface}

    def _nutpie(self, job, metrics):
        """Each metric under numba. JAX starts sooner, so it runs the quicker one, and both if it is no slower."""
        numba_seconds = math.inf
        if job.interface != "numpyro":
            rows = []
            for sampler in metrics:
                rows.append(self._numba(self._assign(job, sampler)))
                yield rows[-1]
            metrics = [row["sampler"] for row in sorted(rows, key=lambda row: composed_seconds(row, TARGETS[0]))]
            numba_seconds = min(map(_gradient_seconds, rows), default=math.inf)
        for sampler in metrics:
            yield (row := _measure_warm(self._assign(job, f"{sampler}-jax")))
            if _gradient_seconds(row) > numba_seconds:
                break

    def _noncentred(self, job, rows):
        """Bambi's other form of the group effects, for the quickest nutpie setting and the quickest other peer."""
        for is_nutpie in (True, False):
            kind = [row for row in rows if row["sampler"].startswith("nutpie") == is_nutpie]
            if best := min(kind, key=lambda row: composed_seconds(row, TARGETS[0]), default=None):
                yield _measure_warm(self._assign(job, best["sampler"])._replace(noncentered=True))

    def _ours(self, job):
        """A run that reaches each target, and then one that is long enough to time."""
        row = longest = _measure_warm(job._replace(draws=TARGETS[0]))
        for target in TARGETS:
            for _ in range(3):
                if "failure" in row or row["ess"] >= target:
                    break
                yield row | {"purpose": SHORT}
                factor = _MARGIN * target / max(row["ess"], 1)
                if factor * row["sampling_seconds"] > job.limit:
                    break
                row = measure(_lengthen(job, row, factor))
                longest = longest if "failure" in row else row
            yield row | {"purpose": target}
        if longest.get("sampling_seconds", math.inf) < TIMED_SECONDS / 2:
            longest = measure(_lengthen(job, longest, TIMED_SECONDS / longest["sampling_seconds"]))
        yield longest | {"purpose": "rate"}
