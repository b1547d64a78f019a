"""`montecert predict`, for a saved posterior or a saved classifier."""

from json import dumps
from pathlib import Path
from typing import Any

import montecert
from montecert.cli._options import NOT_RELIABLE
from montecert.cli._output import show, show_csv, tell
from montecert.cli._risk import model_file
from montecert.errors import InputError


def _is_classifier(path: Path) -> bool:
    import h5netcdf

    if path.is_dir():
        if (found := model_file(path).exists()) and (path / "result.nc").exists():
            raise InputError(f"{str(path)!r} holds a classifier and a posterior. Name model.nc or result.nc in it.")
        return found
    try:
        with h5netcdf.File(path, "r") as file:
            return bool(file.attrs.get("kind") == "montecert certified model")
    except OSError, ValueError, RuntimeError:
        # Loading it will say what is wrong.
        return False


def _classify(path: Path, data: Path, form: dict[str, Any], *, json: bool) -> int:
    certified, notes = montecert.risk.load(model_file(path)), list[str]()
    if certified.outcome is None:
        raise InputError(f"{str(path)!r} was trained on arrays, not on a table. Load it with montecert.risk.load.")
    labels = certified.predict(data, note=notes.append, **form).tolist()
    for note in notes:
        tell(f"Note: {note}")
    if json:
        show(dumps({"predictions": labels, "notes": notes, "certificates": [certified.risk.to_dict()]}))
    else:
        tell(certified.risk.headline)
        show_csv([certified.outcome], ([label] for label in labels))
    return 0


def predict(
    result: Path,
    data: Path,
    /,
    *,
    kind: str | None = None,
    interval: float | None = None,
    new_groups: bool = False,
    population: bool = False,
    seed: int | None = None,
    json: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> int:
    """Print a CSV row for each row of a table: a fit's prediction with its interval, or a classifier's label.

    Args:
        result: A folder or file that montecert fit or montecert risk wrote with --out, or a saved posterior.
        data: A table as for fit, with the formula's predictors.
        kind: mean (the default: the expected outcome or its probability), outcome (one new observation) or linear.
        interval: The posterior probability between the outer quantiles, 0.9 by default.
        new_groups: Draw fresh effects for a group that the fit did not see, instead of refusing it.
        population: Set every group effect to zero.
        seed: Fixes new outcomes and fresh effects. The default is the run's own seed.
        json: Print JSON instead of CSV.
        separator: The field separator, if it is not comma, semicolon, tab or bar.
        decimal: The decimal mark, if the numbers leave it open.
        encoding: The encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    """
    form: dict[str, Any] = {"separator": separator, "decimal": decimal, "encoding": encoding}
    options = {"kind": kind, "interval": interval, "new_groups": new_groups, "population": population, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None and value is not False}
    if _is_classifier(result):
        if given:
            option = next(iter(given)).replace("_", "-")
            raise InputError(f"--{option} applies to a posterior, and {str(result)!r} holds a classifier.")
        return _classify(result, data, form, json=json)
    posterior = montecert.load(result)
    frame = posterior.predict(data, **given, **form)
    for note in posterior.notes:
        tell(f"Note: {note}")
    if not posterior.reliable:
        tell("NOT RELIABLE: the run failed its checks, so do not trust these predictions.")
    if json:
        verdict = {"grade": posterior.grade.value, "reliable": posterior.reliable, "notes": posterior.notes}
        show(dumps({"predictions": frame.to_dict("records"), **verdict}, allow_nan=False))
    else:
        show_csv(frame.columns, frame.itertuples(index=False, name=None))
    return 0 if posterior.reliable else NOT_RELIABLE
