"""Turn a study's trials into rows of a table, each with its verdict."""

import math
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

import numpy as np
from scipy import stats

from montecert import InputError

from .study import Claim, RankStudy, Study, Verdict

# A sound row fails with at most this chance, so that a whole sound table seldom has a failure.
LEVEL = 1e-4
COVERAGE = ("Problem", "Certificate", "Grade", "Runs", "Declined", "Claimed", "Observed", "Median width", "Verdict")
RANKS = ("Model", "Route", "Runs", "Declined", "Quantities", "In the central 90%", "Adjusted p", "Verdict")
SUMMARY = ("Area", "Grade", "Claimed", "Rows", "Answers", "Observed", "Lowest row", "Rows that miss")


class Count(NamedTuple):
    grade: str
    claimed: str
    runs: int
    misses: int


class Row(NamedTuple):
    header: tuple[str, ...]
    cells: tuple[str, ...]
    passed: bool
    count: Count | None = None


class _Outcome(NamedTuple):
    right: bool
    confidence: float
    grade: str
    width: float


def _outcome(answer: Claim | Verdict | list[Claim]) -> _Outcome:
    if isinstance(answer, Verdict):
        return _Outcome(bool(answer.right), answer.confidence, answer.grade, math.nan)
    claims = [answer] if isinstance(answer, Claim) else answer
    certificates = [claim.certificate for claim in claims]
    return _Outcome(
        all(one.lower <= truth <= one.upper for one, truth, _ in claims),
        min(one.confidence for one in certificates),
        ", ".join(sorted({one.grade for one in certificates})),
        np.median([(one.upper - one.lower) / unit for one, _, unit in claims]),
    )


def _trials(study: Study | RankStudy, repeats: int) -> list:
    results = []
    for seed in range(repeats):
        try:
            results.append(study.trial(seed))
        except InputError:
            if not study.may_decline:
                raise
    return [result for result in results if result is not None]


def _row(header: tuple[str, ...], cells: tuple, passed: bool) -> Row:
    return Row(header, (*map(str, cells), "ok" if passed else "**miss**"), passed)


def _coverage(study: Study, trials: list, declined: int) -> list[Row]:
    kinds = defaultdict(list)
    for trial in trials:
        for kind, answer in trial.items():
            kinds[kind].append(_outcome(answer))
    rows = []
    for kind, outcomes in kinds.items():
        rights, confidences, grades, widths = zip(*outcomes, strict=True)
        runs, misses, claimed = len(outcomes), rights.count(False), min(confidences)
        passed = stats.binom.sf(misses - 1, runs, 1 - claimed) >= LEVEL and (study.may_decline or not declined)
        width = np.median(widths)
        shown = "" if math.isnan(width) else "one-sided" if math.isinf(width) else f"{width:.2g}"
        grade = ", ".join(sorted(set(grades)))
        cells = (study.problem, kind, grade, runs, declined, f"{claimed:.1%}", f"{1 - misses / runs:.1%}", shown)
        rows.append(_row(COVERAGE, cells, passed)._replace(count=Count(grade, cells[5], runs, misses)))
    return rows or [_row(COVERAGE, (study.problem, "none issued", "", 0, declined, "", "", ""), study.may_decline)]


def _ranks(study: RankStudy, trials: list, declined: int) -> list[Row]:
    generator, places = np.random.default_rng(0), defaultdict(list)
    for _, quantities in trials:
        for name, (truth, draws) in quantities.items():
            # A uniform jitter across ties and one more place makes the rank exactly uniform on (0, 1).
            below, tied = np.sum(draws < truth), np.sum(draws == truth)
            places[name].append((below + generator.random() * (tied + 1)) / (np.size(draws) + 1))
    # Folding the ranks makes the test see a wrong spread as well as it sees a shift.
    samples = [one for ranks in map(np.array, places.values()) for one in (ranks, np.abs(2 * ranks - 1))]
    chance = min(1.0, len(samples) * min((stats.kstest(one, "uniform").pvalue for one in samples), default=0.0))
    central = np.mean(np.concatenate(samples[1::2]) < 0.9) if samples else math.nan
    routes = ", ".join(sorted({route for route, _ in trials}))
    cells = (study.model, routes, len(trials), declined, len(places), f"{central:.1%}", f"{chance:.2g}")
    return [_row(RANKS, cells, chance >= LEVEL and (study.may_decline or not declined))]


def tally(study: Study | RankStudy, share: float = 1.0) -> list[Row]:
    """Run `share` of a study's repeats."""
    repeats = math.ceil(share * study.repeats)
    trials = _trials(study, repeats)
    summarise = _ranks if isinstance(study, RankStudy) else _coverage
    return summarise(study, trials, repeats - len(trials))


def summary(area: str, rows: list[Row]) -> Iterator[tuple]:
    """An area's rows of coverage, pooled by grade and by claimed confidence."""
    pools = defaultdict(list)
    for row in rows:
        if row.count:
            pools[row.count.grade, row.count.claimed].append(row)
    for key, pool in sorted(pools.items(), reverse=True):
        counts = [row.count for row in pool]
        runs, misses = sum(one.runs for one in counts), sum(one.misses for one in counts)
        worst = max(counts, key=lambda one: one.misses / one.runs)
        lowest, failed = f"{worst.runs - worst.misses} of {worst.runs}", sum(not row.passed for row in pool)
        yield area, *key, len(pool), f"{runs:,}", f"{1 - misses / runs:.1%}", lowest, failed


def tally_listed(area: str, index: int, share: float) -> list[Row]:
    """A worker finds its study by position, since closures do not pickle."""
    return tally(import_module(f"{__package__}.{area}").STUDIES[index], share)
