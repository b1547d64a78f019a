"""Each form of table through `fit`, and the questions that a formula's posterior answers about rows."""

from functools import partial

from .job import Job

_FORMULA = "y ~ x0 + x1 + x2 + x3 + kind"
_ROWS = (100, 20_000, 200_000)
_NEW_ROWS = (10, 2000, 20_000)


def _frame(rows, width=4):
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(rows)
    frame = pd.DataFrame(random.normal(size=(rows, width)).round(5)).add_prefix("x")
    signal = frame.x0 - frame.x1 / 2
    return frame.assign(
        y=(signal + random.normal(size=rows)).round(5),
        won=(signal + random.logistic(size=rows) > 0).astype(int),
        kind=random.choice(["north", "south", "east", "west"], rows),
    )


def _polars(frame):
    import polars as pl

    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


def _csv(frame, **options):
    frame.to_csv("table.csv", index=False, **options)
    return "table.csv"


def _parquet(frame):
    _polars(frame).write_parquet("table.parquet")
    return "table.parquet"


def _workbook(frame):
    _polars(frame).write_excel("table.xlsx")
    return "table.xlsx"


def _gapped(frame):
    gaps = {f"x{at}": frame[f"x{at}"].where(frame.index % 50 != at) for at in range(4)}
    return _csv(frame.assign(**gaps), na_rep="NA")


def _timed(frame):
    import pandas as pd

    return _csv(frame.assign(x3=pd.date_range("2020-01-01", periods=len(frame), freq="7min")))


def _fit(data, formula=_FORMULA):
    from montecert import fit

    return partial(fit, formula, data, drop_missing=True, seed=0)


def _form(case, save, sizes=_ROWS):
    return Job("fit", f"{case}: rows", sizes, lambda rows: _fit(save(_frame(rows))))


def _grouped(levels):
    frame = _frame(5 * levels)
    return _fit(_csv(frame.assign(site=(frame.index % levels).map("site {}".format))), "y ~ x0 + (1|site)")


def _factor(levels):
    frame = _frame(20_000)
    return _fit(_csv(frame.assign(site=frame.index % levels)), "y ~ x0 + C(site)")


def _posterior():
    from montecert import fit

    return fit("won ~ x0 + x1 + x2 + x3 + kind", _frame(1000), family="bernoulli", seed=0)


def _question(method, *arguments, case="logistic model: rows", **options):
    def prepare(rows):
        data = {"new_data" if method == "predict" else "data": _frame(rows)}
        return partial(getattr(_posterior(), method), *arguments, **data, **options)

    return Job(f"Posterior.{method}", case, _NEW_ROWS, prepare)


def _predict_command(rows):
    _posterior().save("result.nc")
    return ["predict", "result.nc", _csv(_frame(rows))]


JOBS = [
    _form("pandas frame", lambda frame: frame),
    _form("Polars frame", _polars),
    _form("CSV", _csv),
    _form("CSV with NA in each number's column", _gapped),
    _form("CSV with decimal commas", partial(_csv, sep=";", decimal=",")),
    _form("CSV with times", _timed),
    _form("Parquet", _parquet),
    _form("xlsx", _workbook, (100, 2000, 20_000)),
    Job("fit", "CSV of 1,000 rows: unused columns", (10, 100, 1000), lambda width: _fit(_csv(_frame(1000, width)))),
    Job("fit", "CSV of 20,000 rows: a factor's levels", (3, 30, 300), _factor, growth=2),
    Job("fit", "CSV: a grouping's levels", (10, 300, 3000), _grouped),
    Job("montecert fit", "CSV: rows", _ROWS, lambda rows: ["fit", _csv(_frame(rows)), _FORMULA, "--seed", "0"]),
    _question("predict", case="means: rows"),
    _question("predict", case="outcomes: rows", kind="outcome"),
    _question("posterior_predictive", draws=1000),
    _question("prior_predictive"),
    _question("contrast", {"kind": "north"}, {"kind": "south"}),
    _question("marginal_effects", "x0"),
    Job("montecert predict", "logistic model: rows", _NEW_ROWS, _predict_command),
]
