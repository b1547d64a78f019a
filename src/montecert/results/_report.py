"""A result as plain text."""

import math
import textwrap
from decimal import ROUND_CEILING, Decimal

import pandas as pd

from montecert.certificate import grade_of
from montecert.errors import printable
from montecert.models import Description
from montecert.results._record import Run


def _cells(row: dict[str, float]) -> list[str]:
    """A row's numbers, all to the decimal place that its Monte Carlo error calls for."""
    unit = min(row["q50_error"], row["sd"] / 10) or 1.0
    place = math.floor(math.log10(unit)) - (unit / 10 ** math.floor(math.log10(unit)) < 3)
    # Very large or small parameters share one power of ten along the row.
    power = 0 if -7 <= place <= 4 else place + 2
    step, suffix = Decimal(1).scaleb(min(place - power, 0)), f"e{power}" if power else ""

    def rounded(value: float) -> Decimal:
        return Decimal(f"{Decimal(value).scaleb(-power):.{max(power - place, 0)}f}")

    cells = [f"{rounded(row[name]):f}{suffix}" for name in ("mean", "sd")]
    for name in ("q05", "q50", "q95"):
        shown, error = rounded(row[name]), "inf"
        if math.isfinite(row[f"{name}_error"]):
            # The printed error also covers the rounding of the printed value.
            gap = Decimal(row[f"{name}_error"]).scaleb(-power) + abs(shown - Decimal(row[name]).scaleb(-power))
            error = f"{(gap / step).to_integral_value(ROUND_CEILING) * step:f}{suffix}"
        cells += [f"{shown:f}{suffix}", f"±{error}"]
    return cells


def _aligned(rows: list[list[str]]) -> list[str]:
    """Names and errors to the left, values to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            f" {cell:<{width}}" if at in (4, 6, 8) else f"  {cell:>{width}}" if at else f"{cell:<{width}}"
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def report(summary: pd.DataFrame, description: Description, run: Run, *, effects: bool) -> str:
    """The heading, the table, the priors and the verdict."""
    hidden = [one for one in description.variables if one.role == "effects" and not effects]
    shown = summary.iloc[: len(summary) - sum(len(one.scalars) for one in hidden)]
    table = [["", "mean", "sd", "5%", "", "50%", "", "95%", ""]]
    for name, row in shown.iterrows():
        table.append([printable(str(name)), *_cells({str(key): float(value) for key, value in row.items()})])
    width = max(len(printable(name)) for name in description.priors)
    legend = (
        f"± bounds each quantile's Monte Carlo error. These bounds hold together with {100 * run.confidence:.10g}% "
        "confidence. They are not credible intervals: more draws shrink them."
    )
    lines = [
        printable(" ".join(description.formula.split())),
        f"{description.family} family, {description.link} link, {description.rows:,} rows",
        "",
        *_aligned(table),
        *(f"({len(one.scalars):,} effects of {printable(one.name)} are not shown.)" for one in hidden),
        "",
        "Priors",
        *(
            f"  {printable(name):<{width}}  {prior}{' (default)' if name in description.default_priors else ''}"
            for name, prior in description.priors.items()
        ),
        "",
        *textwrap.wrap(legend, 88),
        f"Method: {run.method}. Seed: {run.seed}.",
        f"{summary['ess'].iloc[0]:,} exact independent draws. Computation {grade_of(run.hypotheses)}; "
        "model fit not checked.",
    ]
    return "\n".join(lines)
