"""`montecert risk`."""

from json import dumps
from pathlib import Path

import montecert
from montecert.cli._options import TABLE_DEFAULTS, TableOptions
from montecert.cli._output import show, tell
from montecert.errors import InputError
from montecert.options import chosen


def model_file(path: Path) -> Path:
    """The file of the classifier that is saved at this path."""
    return path if path.suffix == ".nc" or path.is_file() else path / "model.nc"


def _make_room(file: Path, *, overwrite: bool) -> None:
    """Refuse now what saving would refuse after the training."""
    if file.exists() and not overwrite:
        raise InputError(f"{str(file)!r} exists. Choose another --out, or add --overwrite.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {str(file.parent)!r}: {error.strerror}.") from None


def risk(
    data: Path,
    formula: str,
    /,
    *,
    model: str = "auto",
    hidden: list[int] | None = None,
    activation: str | None = None,
    scaling: str = "columns",
    held_out: float | None = None,
    confidence: float = 0.95,
    attempts: int = 1,
    repeats: str = "auto",
    seed: int | None = None,
    prior: str = "split",
    posterior: str = "principal-axes",
    headline: str = "best",
    epsilon: float | None = None,
    input_range: tuple[float, float] | None = None,
    steps: int | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    json: bool = False,
    table: TableOptions = TABLE_DEFAULTS,
) -> int:
    """Train a classifier, and certify how often it can be wrong on new rows.

    Args:
        data: A CSV, TSV, xlsx or Parquet file, or - for standard input, with independent rows.
        formula: Such as "label ~ .". Labels may be text or numbers.
        model: linear, mlp, or auto to choose between them without the certifying rows.
        hidden: The width of a hidden layer of the mlp, 64 by default. Repeatable.
        activation: The mlp's activation: relu (the default), sigmoid, tanh or sin.
        scaling: columns (each has its own scale), shared (one for all, as for pixels) or none.
        held_out: The share or number of rows that certify. The default is half of a small table.
        confidence: The chance that all the certificates hold.
        attempts: How many runs on this table you will choose among. The confidence pays for them.
        repeats: What rows with equal inputs are: copies (they count once), chance (all count), or auto to tell.
        seed: Fixes the split and the training. Without one, a fresh seed is made and printed.
        prior: split (trained on the other rows) or data-free.
        posterior: principal-axes, gaussian, annealed or annealed-cold.
        headline: best (both bounds share the confidence), or hold-out or pac-bayes to give it all to one.
        epsilon: Certify against an adversary who moves each numeric column by up to this much.
        input_range: The least and greatest value of those columns, which the adversary respects.
        steps: The length of each training run.
        out: A folder, or a file ending in .nc, in which to save the certified model for montecert predict.
        overwrite: Replace a model that was saved there.
        json: Print JSON instead of a table.
    """
    if chosen(model, "model", ("auto", "linear", "mlp")) == "linear" and (hidden or activation):
        raise InputError("--hidden and --activation describe an mlp, so they cannot be used with --model linear.")
    if out:
        _make_room(model_file(out), overwrite=overwrite)
    line = montecert.risk.linear(scaling=scaling)
    network = montecert.risk.mlp(hidden or 64, activation=activation or "relu", scaling=scaling)
    certified = montecert.risk.fit(
        formula,
        data,
        model=network if hidden or activation else {"auto": [line, network], "linear": [line], "mlp": [network]}[model],
        held_out=held_out,
        confidence=confidence,
        attempts=attempts,
        repeats=repeats,
        seed=seed,
        prior=prior,
        posterior=posterior,
        headline=headline,
        epsilon=epsilon,
        input_range=input_range,
        steps=steps,
        **vars(table),
    )
    for note in certified.notes:
        tell(f"Note: {note}")
    if out:
        certified.save(model_file(out), overwrite=overwrite)
        tell(f"Saved the certified model in {model_file(out)}.")
    show(dumps(certified.to_dict(), allow_nan=False) if json else str(certified))
    return 0
