"""A result as plain text."""

import math
import textwrap
from decimal import ROUND_CEILING, Context, Decimal
from typing import TYPE_CHECKING

from montecert.certificate import Grade, grade_of
from montecert.errors import printable
from montecert.results._draws import Draws
from montecert.results._record import ChainRun, ExactRun, Mode
from montecert.results._score_record import ScoreRun

if TYPE_CHECKING:
    from montecert.models import Description

Row = dict[str, float]

# Of an array with more scalars than the first number, the table shows the second.
_LARGE, _FEW = 20, 4
_STOPS = {"interrupted": "INTERRUPTED", "time": "OUT OF TIME", "size": "AT THE SIZE LIMIT"}
_UNRELIABLE = "NOT RELIABLE: this run failed its checks, so do not trust its numbers. The notes say why."


def cells(row: Row) -> list[str]:
    """A row's numbers, all to the decimal place that its Monte Carlo error calls for."""
    if not (math.isfinite(row["mean"]) and math.isfinite(row["sd"])):
        return [f"{row[name]:.4g}" if name else "" for name in ("mean", "sd", "q05", "", "q50", "", "q95", "")]
    if math.isnan(row["ess"]):
        return [f"{row['mean']:.10g}", "0", *[""] * 6]
    unit = min((size for size in (row.get("q50_error", 0), row["sd"] / 10) if size > 0), default=1.0)
    place = math.floor(math.log10(unit)) - (unit / 10 ** math.floor(math.log10(unit)) < 3)
    # Very large or small parameters share one power of ten along the row.
    power = 0 if -7 <= place <= 4 else place + 2
    step, suffix = Decimal(1).scaleb(min(place - power, 0)), f"e{power}" if power else ""

    def rounded(value: float) -> Decimal:
        return Decimal(f"{Decimal(value).scaleb(-power):.{max(power - place, 0)}f}")

    texts = [f"{rounded(row[name]):f}{suffix}" for name in ("mean", "sd")]
    for name in ("q05", "q50", "q95"):
        shown, error = rounded(row[name]), "inf"
        if math.isfinite(row.get(f"{name}_error", math.inf)):
            # The printed error also covers the rounding of the printed value.
            gap = Decimal(row[f"{name}_error"]).scaleb(-power) + abs(shown - Decimal(row[name]).scaleb(-power))
            error = f"{(gap / step).to_integral_value(ROUND_CEILING) * step:f}{suffix}"
        texts += [f"{shown:f}{suffix}", f"±{error}" if f"{name}_error" in row else ""]
    return texts


def _aligned(rows: list[list[str]], errors: tuple[int, ...] = ()) -> list[str]:
    """The first column and those of `errors` to the left, and values to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            f" {cell:<{width}}" if at in errors else f"  {cell:>{width}}" if at else f"{cell:<{width}}"
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _table(rows: list[Row], draws: Draws, *, effects: bool) -> list[str]:
    diagnosed = "r_hat" in rows[0]
    table = [["", "mean", "sd", "5%", "", "50%", "", "95%", "", *(["ESS", "R-hat"] if diagnosed else [])]]
    omissions, start = [], 0
    for variable in draws.variables:
        size = shown = math.prod(variable.shape)
        if not effects and variable.role == "effects":
            shown = 0
            omissions.append(f"({size:,} effects of {printable(variable.name)} are not shown.)")
        elif not effects and variable.role != "coefficient" and size > _LARGE:
            shown = _FEW
            omissions.append(f"({size - shown:,} more values of {printable(variable.name)} are not shown.)")
        for at in range(start, start + shown):
            row = rows[at]
            table.append([printable(draws.names[at]), *cells(row)])
            if diagnosed:
                table[-1] += ["-", "-"] if math.isnan(row["ess"]) else [f"{row['ess']:,.0f}", f"{row['r_hat']:.3f}"]
        start += size
    return [*_aligned(table, (4, 6, 8)), *omissions, ""]


def heading(description: Description) -> list[str]:
    """The formula, the family and a blank line."""
    facts = f"{description.family} family, {description.link} link, {description.rows:,} rows"
    return [printable(" ".join(description.formula.split())), facts, ""]


def _priors(description: Description) -> list[str]:
    width = max(len(printable(name)) for name in description.priors)
    lines = [
        f"  {printable(name):<{width}}  {prior}{' (default)' if name in description.default_priors else ''}"
        for name, prior in description.priors.items()
    ]
    return ["Priors", *lines, ""]


def mode_lines(modes: tuple[Mode, ...], rows: list[Row], draws: Draws) -> list[str]:
    """Each mode's weight, and its means for the parameters that best tell the modes apart."""
    if not modes:
        return []
    deviations = {name: row["sd"] for name, row in zip(draws.names, rows, strict=True)}

    def separation(name: str) -> float:
        means, deviation = [mode.means[name] for mode in modes], deviations.get(name, math.inf)
        return (max(means) - min(means)) / deviation if deviation > 0 else 0.0

    names = sorted(modes[0].means, key=separation, reverse=True)[:_FEW]
    table = [["  weight", *map(printable, names)]]
    table += [[f"  {100 * mode.weight:.3g}%", *(f"{mode.means[name]:.4g}" for name in names)] for mode in modes]
    return [f"{len(modes)} separated modes, and the means within each", *_aligned(table), ""]


def _is_bounded(run: ExactRun | ChainRun | ScoreRun) -> bool:
    return grade_of(run.hypotheses) != Grade.ESTIMATED if isinstance(run, ScoreRun) else isinstance(run, ExactRun)


def legend(run: ExactRun | ChainRun | ScoreRun) -> str:
    """What the errors in the table mean."""
    if isinstance(run, ScoreRun) and not run.in_total_variation:
        return "The quantiles are the draws' own: a run planned in W2 certifies means, and no quantile."
    exact = _is_bounded(run)
    return (
        f"± {'bounds' if exact else 'estimates a bound on'} each quantile's Monte Carlo error. These bounds hold "
        f"together with {'' if exact else 'about '}{100 * run.confidence:.10g}% confidence. "
        "They are not credible intervals: more draws shrink them."
    )


def verdict(rows: list[Row], draws: Draws, run: ExactRun | ChainRun | ScoreRun) -> list[str]:
    """How the draws were made, and how far they can be trusted."""
    lines = [f"Method: {run.method}. Seed: {run.seed}."]
    if not isinstance(run, ScoreRun) and run.stopped:
        lines.append(f"{_STOPS[run.stopped]}: the run ended short of its goal.")
    grade = f"Computation {grade_of(run.hypotheses)}; model fit not checked."
    if isinstance(run, ScoreRun):
        distance = Context(3, ROUND_CEILING).create_decimal(repr(run.plan.certificate.upper))
        near = f"{'' if _is_bounded(run) else 'about '}{float(distance):.3g} of the target"
        metric = "total variation" if run.in_total_variation else "W2"
        return [*lines, f"{draws.count:,} independent draws, each within {near} in {metric}.", grade]
    if isinstance(run, ExactRun):
        return [*lines, f"{draws.count:,} exact independent draws. {grade}"]
    facts = f"{draws.count:,} draws in {draws.chains} chains, {run.divergences:,} divergent."
    if measured := [row for row in rows if not math.isnan(row["ess"])]:
        ess, rhat = min(row["ess"] for row in measured), max(row["r_hat"] for row in measured)
        facts += f" Least ESS {ess:,.0f}, largest R-hat {rhat:.3f}."
    return [*lines, facts, f"Diagnostics passed. {grade}" if run.reliable else _UNRELIABLE]


def report(
    rows: list[Row],
    draws: Draws,
    description: Description | None,
    run: ExactRun | ChainRun | ScoreRun,
    *,
    effects: bool,
) -> str:
    """The heading, the table of the summary's `rows`, the modes, the priors and the verdict."""
    lines = [
        *([] if run.reliable else [_UNRELIABLE, ""]),
        *(heading(description) if description else []),
        *_table(rows, draws, effects=effects),
        *mode_lines(run.modes, rows, draws),
        *(_priors(description) if description else []),
        *textwrap.wrap(legend(run), 88),
        *verdict(rows, draws, run),
    ]
    return "\n".join(lines)
