"""Run folders, saved results and reports."""

from functools import partial

import montecert as mc

from .job import Job

_DRAWS = (400, 4000, 40_000)
_LEVELS = (10, 100, 1000)


def _table(levels=20):
    import numpy as np
    import pandas as pd

    generator = np.random.default_rng(levels)
    group, x = np.arange(12 * levels) % levels, generator.normal(size=12 * levels)
    y = 0.7 * x + generator.normal(size=levels)[group] + generator.normal(size=len(x))
    pd.DataFrame({"y": y, "x": x, "group": group}).to_csv("table.csv", index=False)
    return "table.csv"


def _fitted(levels=20, **options):
    return mc.fit("y ~ x + (1|group)", _table(levels), seed=1, **options)


def _method(name, *arguments):
    return lambda levels: partial(getattr(_fitted(levels), name), *arguments)


def _saved(levels):
    _fitted(levels).save("result.nc")
    return "result.nc"


def _folder():
    _fitted(draws=200, out="run")
    return "run"


JOBS = [
    Job("fit", "draws, with a folder", _DRAWS, lambda draws: partial(_fitted, draws=draws, out="run")),
    Job("resume", "draws", _DRAWS, lambda draws: partial(mc.resume, _folder(), draws=draws)),
    Job("montecert resume", "draws", _DRAWS, lambda draws: ["resume", _folder(), "--draws", draws]),
    Job("Posterior.save", "groups", _LEVELS, _method("save", "result.nc")),
    Job("load", "groups", _LEVELS, lambda levels: partial(mc.load, _saved(levels))),
    Job("Posterior.to_arviz", "groups", _LEVELS, _method("to_arviz")),
    Job("Posterior.to_dict", "groups", _LEVELS, _method("to_dict")),
    Job("Posterior.report", "groups", _LEVELS, _method("report")),
    Job("Posterior.to_html", "groups", _LEVELS, _method("to_html")),
    Job("montecert report", "groups", _LEVELS, lambda levels: ["report", _saved(levels)]),
]
