"""Markdown tables from a file of raw rows."""

import json
import math
import statistics
from collections import defaultdict
from pathlib import Path

from .job import OURS
from .schedule import SHORT, TARGETS
from .verdicts import REFERENCE, UNCONVERGED, verdicts


def _number(value, digits=1):
    return f"{value:,.{digits}f}" if math.isfinite(value) else "-"


def _print_table(header, lines):
    for cells in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(cells)} |")
    print()


def _lead(peers, ours, cost, could_win=lambda stopped, best: True):
    """The least cost of a sound peer over ours, and its cell. A dagger says that another might be better."""
    best = min((peer for peer in peers if not peer.fault), key=cost, default=None)
    if best is None or ours.fault or not math.isfinite(cost(ours)):
        return math.nan, "-"
    doubt = any(could_win(peer.stopped, cost(best)) for peer in peers if peer.stopped)
    # Chains that are merely short fail R-hat too.
    doubt |= any(peer.fault == UNCONVERGED and peer.rate > 0 and cost(peer) < cost(best) for peer in peers)
    ratio = cost(best) / cost(ours)
    return ratio, f"{ratio:.1f} ({best.name}){'†' if doubt else ''}"


def _leads(ours, peers):
    nutpie = [peer for peer in peers if peer.name.startswith("nutpie")]
    return [
        _lead(peers, ours, lambda one: 1 / one.rate),
        _lead(nutpie, ours, lambda one: 1 / one.rate),
        _lead(peers, ours, lambda one: 1 / one.bulk_rate),
        *(
            _lead(peers, ours, lambda one, at=at: one.cold[at], lambda stopped, best: stopped < best)
            for at in range(len(TARGETS))
        ),
    ]


def _mean_cell(ratios):
    known = [ratio for ratio in ratios if math.isfinite(ratio)]
    if not known:
        return "-"
    return f"{statistics.geometric_mean(known):.1f}" + ("" if len(known) == len(ratios) else f" (of {len(known)})")


def _print_leads(models):
    lines, ratios = [], []
    for posterior, rows in models.items():
        samplers = verdicts(rows)
        if (ours := samplers.pop(OURS, None)) is None:
            continue
        leads = _leads(ours, list(samplers.values()))
        ratios.append([ratio for ratio, _ in leads])
        flagged = not all(row.get("reliable", True) for row in rows if row.get("purpose") != SHORT)
        name = posterior + (" (flagged unreliable)" if flagged else "")
        seconds = " / ".join(_number(value, 2) for value in ours.cold)
        lines.append([name, ours.fault or _number(ours.rate, 0), seconds, *(cell for _, cell in leads)])
    if lines:
        header = ["Posterior", "Our ESS/s", "Our cold seconds", "Sampling", "Against nutpie", "Bulk ESS only"]
        lines.append(["Geometric mean", "", "", *map(_mean_cell, zip(*ratios, strict=True))])
        _print_table(header + [f"Cold to {target:,}" for target in TARGETS], lines)


def _print_samplers(models):
    header = ["Posterior", "Sampler", "ESS/s", "Bulk ESS/s", "Start-up, s", "Cold seconds", "Error of means, sd"]
    header += ["Error of sds, %", "R-hat", "Divergences in 1,000", "Excluded"]
    lines = [
        [
            posterior + ("" if any(row["sampler"] == REFERENCE for row in rows) else "*"),
            one.name,
            _number(one.rate, 0),
            _number(one.bulk_rate, 0),
            _number(one.startup),
            " / ".join(map(_number, one.cold)),
            _number(one.mean_error, 3),
            _number(100 * one.sd_error),
            _number(one.rhat, 3),
            _number(one.divergences),
            one.fault + (f" of {one.stopped:.0f} s" if one.stopped else ""),
        ]
        for posterior, rows in models.items()
        for one in verdicts(rows).values()
    ]
    _print_table(header, lines)


def print_tables(raw: Path) -> None:
    interfaces = defaultdict(lambda: defaultdict(dict))
    for row in map(json.loads, raw.read_text().splitlines()):
        # A later run of the same job replaces the earlier, so one sampler can be measured again alone.
        job = tuple(row.get(key) for key in ("sampler", "seed", "noncentered", "purpose"))
        interfaces[row["interface"]][row["posterior"]][job] = row
    for print_one in (_print_leads, _print_samplers):
        for interface, models in interfaces.items():
            print(f"{interface}\n")
            print_one({posterior: list(rows.values()) for posterior, rows in models.items()})
    print("† A peer that reached its time limit, or was excluded for its R-hat, might have done better.")
    print("\\* No published reference: errors are from the peer with the most effective draws.")
