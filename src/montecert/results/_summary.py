"""What every result lists about each scalar. `ordered` has a row of sorted draws for each."""

import numpy as np

from montecert.certificate import Certificate
from montecert.chains import binary_units
from montecert.results._certifier import Certifier, quantile_label
from montecert.results._draws import Draws
from montecert.rounding import Floats

# The quantiles that every result reports.
LEVELS = (0.05, 0.5, 0.95)


def listed_certificates(
    certifier: Certifier, draws: Draws, ordered: Floats, confidence: float
) -> tuple[Certificate, ...]:
    """Each scalar's quantiles, then the means and the evidence. They share the chance of a miss equally."""
    names, rows = draws.names, draws.rows
    means = [(name, row) for name, row in zip(names, rows, strict=True) if certifier.has_mean(name)]
    evidence, levels = certifier.lists_evidence, LEVELS if certifier.has_quantiles else ()
    share = (1 - confidence) / max(1, len(levels) * len(names) + len(means) + evidence), confidence
    columns = [certifier.quantiles(names, rows, ordered, level, share) for level in levels]
    return (
        *(certificate for row in zip(*columns, strict=True) for certificate in row),
        *(certifier.mean(name, row, share) for name, row in means),
        *([certifier.log_evidence(share)] if evidence else []),
    )


def summary_columns(certifier: Certifier, ordered: Floats, listed: tuple[Certificate, ...]) -> dict[str, np.ndarray]:
    """Moments, quantiles, the quantiles' errors by the `listed` certificates, and diagnostics."""
    errors = {}
    with np.errstate(all="ignore"):
        units = binary_units(np.abs(ordered[:, [0, -1]]).max(axis=1))
        scaled = ordered / units[:, None]
        means = scaled.mean(axis=1)
        # NumPy's std would take one more copy of all the draws.
        scaled -= means[:, None]
        columns = {"mean": units * means, "sd": units * np.sqrt(np.vecdot(scaled, scaled) / (ordered.shape[1] - 1))}
        for at, level in enumerate(LEVELS):
            below, part = divmod(level * (ordered.shape[1] - 1), 1)
            values = ordered[:, int(below)] + part * (ordered[:, int(below) + 1] - ordered[:, int(below)])
            # NaN sorts last, and leaves every quantile undefined.
            values[np.isnan(ordered[:, -1])] = np.nan
            columns[label := quantile_label(level)] = values
            if certifier.has_quantiles:
                ends = np.array([(one.lower, one.upper) for one in listed[at :: len(LEVELS)][: len(ordered)]])
                errors[f"{label}_error"] = np.abs(ends - values[:, None]).max(axis=1)
    diagnostics = certifier.diagnostic_columns()
    return columns | {"ess": diagnostics["ess"]} | errors | diagnostics
