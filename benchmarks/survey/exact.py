"""`fit` in each family and on each exact route, and the certificates of its result."""

from functools import partial

import montecert as mc

from .job import Job

_ROWS, _DRAWS = (100, 2000, 20_000), (400, 4000, 40_000)


def _table(family, rows, slopes, groups):
    import numpy as np
    import pandas as pd
    from scipy.special import expit

    generator = np.random.default_rng(rows)
    design, group = generator.normal(size=(rows, slopes)), np.arange(rows) % max(groups, 1)
    predictor = design @ generator.normal(size=slopes) / np.sqrt(slopes)
    predictor += generator.normal(0, 0.5, groups)[group] if groups else 0
    chance, latent = expit(predictor), predictor + generator.logistic(size=rows)
    outcome = {
        "gaussian": latent,
        "student-t": latent,
        "bernoulli": latent > 0,
        "binomial": generator.binomial(10, chance),
        "poisson": generator.poisson(np.exp(predictor)),
        "negative-binomial": generator.poisson(generator.gamma(2, np.exp(predictor) / 2)),
        "gamma": generator.gamma(2, np.exp(predictor)),
        "beta": generator.beta(1 + 8 * chance, 9 - 8 * chance),
        "categorical": np.digitize(latent, [-1, 1]),
        "ordinal": np.digitize(latent, [-1, 1]),
    }[family]
    status = np.where(generator.random(rows) < 0.2, "right", "none")
    return pd.DataFrame(design).add_prefix("x").assign(y=outcome, g=group, status=status, w=generator.random(rows))


def _fit(family, *, rows=1000, slopes=4, groups=0, outcome="y", **options):
    terms = [f"x{at}" for at in range(slopes)] + ["(1|g)"] * bool(groups)
    table = _table(family, 10 * groups or rows, slopes, groups)
    return partial(mc.fit, f"{outcome} ~ {' + '.join(terms)}", table, family=family, seed=1, **options)


def _growing(quantity, sizes, family, growth=1.0, **options):
    case = ", ".join([family, *(one for one in options.values() if isinstance(one, str))])
    return Job("fit", f"{case}: {quantity}", sizes, lambda size: _fit(family, **{quantity: size}, **options), growth)


def _query(name, *arguments):
    return lambda draws: partial(getattr(_fit("poisson", draws=draws)(), name), *arguments)


def _bayes_factor(draws):
    full, null = (_fit("poisson", draws=draws, priors={"*": f"normal(0, {width})"})() for width in (1, 0.1))
    return partial(full.bayes_factor, null)


JOBS = [
    _growing("rows", (1000, 20_000, 200_000), "gaussian", outcome="weighted(y, w)"),
    _growing("rows", (1000, 10_000, 100_000), "bernoulli", method="ellipsoid"),
    _growing("rows", _ROWS, "binomial", outcome="p(y, 10)", link="probit"),
    _growing("rows", _ROWS, "poisson", method="transport"),
    _growing("rows", (100, 500, 5000), "negative-binomial"),
    *(_growing("rows", (50, 200, 2000), name) for name in ("student-t", "gamma", "beta", "categorical", "ordinal")),
    _growing("rows", (50, 200, 2000), "gaussian", outcome="censored(y, status)"),
    _growing("slopes", (2, 10, 100), "gaussian", 3),
    _growing("slopes", (2, 5, 50), "bernoulli", 2),
    _growing("groups", (10, 200, 2000), "gaussian"),
    _growing("groups", (3, 10, 100), "poisson"),
    *(_growing("draws", _DRAWS, name) for name in ("gaussian", "bernoulli", "negative-binomial")),
    Job("Posterior.summary", "groups", (10, 200, 2000), lambda groups: _fit("gaussian", groups=groups)().summary),
    Job("Posterior.summary", "draws", _DRAWS, _query("summary")),
    Job("Posterior.quantile", "draws", _DRAWS, _query("quantile", "x0", 0.9)),
    Job("Posterior.probability", "draws, of a text", _DRAWS, _query("probability", "x0 < x1")),
    Job("Posterior.probability", "draws, of a function", _DRAWS, _query("probability", lambda one: one["x0"] < 0)),
    Job("Posterior.mean", "draws", _DRAWS, _query("mean", "x0")),
    Job("Posterior.log_evidence", "draws", _DRAWS, _query("log_evidence")),
    Job("Posterior.bayes_factor", "draws", _DRAWS, _bayes_factor),
]
