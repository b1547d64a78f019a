"""Simulation-based calibration of every family, link and route. SciPy simulates the data and scores the draws."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

import montecert as mc

from .study import RankStudy

ROWS, LEVELS, TRIALS, RANKED = 48, 6, 7, 99
ROW = np.arange(ROWS)
TABLE = pd.DataFrame(
    {
        "x": np.tile([-1.4, -0.3, 0.6, 1.9], ROWS // 4),
        "g": ROW // (ROWS // LEVELS),
        "o": np.where(ROW % 3, -0.4, 0.9),
        "e": np.linspace(0.4, 1.6, ROWS),
    }
)
LAWS = {
    "normal(0, 0.7)": stats.norm(0, 0.7),
    "normal(0, 1.5)": stats.norm(0, 1.5),
    "normal(0, 10)": stats.norm(0, 10),
    "normal(4, 0.2)": stats.norm(4, 0.2),
    "laplace(0.3, 0.5)": stats.laplace(0.3, 0.5),
    "student-t(4, 0, 0.5)": stats.t(4, 0, 0.5),
    "cauchy(0, 1)": stats.cauchy(0, 1),
    "half-normal(1)": stats.halfnorm(),
    "half-cauchy(1)": stats.halfcauchy(),
    "exponential(2)": stats.expon(scale=0.5),
    "gamma(6, 1)": stats.gamma(6),
    "inverse-gamma(4, 3)": stats.invgamma(4, scale=3),
    "log-normal(2, 0.4)": stats.lognorm(0.4, scale=np.exp(2)),
    "lkj(2)": stats.beta(2, 2, loc=-1, scale=2),
}
OWN_PRIORS = {
    "gaussian": {"sigma": "inverse-gamma(4, 3)"},
    "student-t": {"sigma": "half-normal(1)", "nu": "gamma(6, 1)"},
    "negative-binomial": {"alpha": "gamma(6, 1)"},
    "gamma": {"alpha": "gamma(6, 1)"},
    "beta": {"kappa": "log-normal(2, 0.4)"},
}
GROUP_PRIORS = {
    "(1|g)": {"1|g_sigma": "half-normal(1)"},
    "(0 + x|g)": {"x|g_sigma": "exponential(2)"},
    "(x||g)": {"1|g_sigma": "half-cauchy(1)", "x|g_sigma": "exponential(2)"},
    "(x|g)": {"1|g_sigma": "half-normal(1)", "x|g_sigma": "exponential(2)", "g_correlation": "lkj(2)"},
}
# From an outcome to the scale of its linear predictor, and back.
SCALES = {"gamma": (np.log, np.exp), "beta": (special.logit, special.expit)}
COUNTS, DENSITIES = ("poisson", "negative-binomial"), ("gaussian", "student-t", "gamma", "beta")


@dataclass(frozen=True)
class Model:
    """The outcome is regressed on x, with the offset o and any group terms. Parameters are arrays of draws."""

    family: str
    method: str
    link: str | None = None
    groups: str = ""
    # "weights", "censoring" or "known errors".
    feature: str = ""
    changed_priors: dict = field(default_factory=dict)

    @property
    def priors(self):
        location = {"threshold": "normal(0, 1.5)"} if self.family == "ordinal" else {"Intercept": "normal(0, 0.7)"}
        own = {} if self.feature == "known errors" else OWN_PRIORS.get(self.family, {})
        return location | {"x": "normal(0, 0.7)"} | own | GROUP_PRIORS.get(self.groups, {}) | self.changed_priors

    def parameters(self, generator):
        """One draw of the prior."""
        found = {}
        for name, prior in self.priors.items():
            several = self.family == "categorical" or name == "threshold"
            found[name] = LAWS[prior].rvs((1, 2) if several else 1, generator)
        if "threshold" in found:
            found["threshold"].sort()
        first, second = generator.normal(size=(2, 1, LEVELS))
        correlation = found.get("g_correlation", 0.0)
        for name, effects in {"1|g": first, "x|g": correlation * first + np.sqrt(1 - correlation**2) * second}.items():
            if f"{name}_sigma" in found:
                found[name] = found[f"{name}_sigma"] * effects
        return found

    def law(self, parameters, table):
        """The outcome's law, for each draw and row."""
        own = {name: values[:, None] for name, values in parameters.items()}
        x, offset, group = (table[name].to_numpy() for name in ("x", "o", "g"))
        if self.family == "categorical":
            scores = own["Intercept"] + own["x"] * x[:, None] + offset[:, None]
            return stats.multinomial(1, special.softmax(np.insert(scores, 0, 0.0, axis=-1), axis=-1))
        predictor = own.get("Intercept", 0.0) + own["x"] * x + offset
        for name, values in {"1|g": 1.0, "x|g": x}.items():
            predictor = predictor + (parameters[name][:, group] * values if name in parameters else 0.0)
        inverse = special.ndtr if self.link == "probit" else special.expit
        match self.family:
            case "gaussian":
                return stats.norm(predictor, own.get("sigma", table.e.to_numpy()))
            case "student-t":
                return stats.t(own["nu"], predictor, own["sigma"])
            case "bernoulli" | "binomial":
                return stats.binom(TRIALS if self.family == "binomial" else 1, inverse(predictor))
            case "poisson":
                return stats.poisson(np.exp(predictor))
            case "negative-binomial":
                return stats.nbinom(own["alpha"], own["alpha"] / (own["alpha"] + np.exp(predictor)))
            case "gamma":
                return stats.gamma(own["alpha"], scale=np.exp(predictor) / own["alpha"])
            case "beta":
                return stats.beta(own["kappa"] * inverse(predictor), own["kappa"] * inverse(-predictor))
        below = inverse(own["threshold"] - predictor[..., None])
        return stats.multinomial(1, np.diff(below, prepend=0.0, append=1.0))

    def simulate(self, parameters, generator):
        """The table, and the left side of its formula."""
        law, outcome = self.law(parameters, TABLE), {"binomial": f"p(y, {TRIALS})"}.get(self.family, "y")
        if self.family in ("categorical", "ordinal"):
            table = TABLE.assign(y=generator.multinomial(1, law.p[0]).argmax(axis=1))
        else:
            table = TABLE.assign(y=law.rvs((1, ROWS), generator)[0])
        if self.feature == "censoring":
            return self._censored(table, generator)[: ROWS // 2], "censored(y, upper, status)"
        if self.feature != "weights":
            return table, "se(y, e)" if self.feature else outcome
        if self.family == "gaussian":
            # Weights that average 1 give the same likelihood as inverse variances do.
            mean = law.mean()[0]
            return table.assign(y=mean + (table.y - mean) / np.sqrt(table.e), w=table.e), "weighted(y, w)"
        alike = table.assign(g=table.g * bool(self.groups), e=1.0).value_counts()
        return alike.reset_index(name="w"), f"weighted({outcome}, w)"

    def _censored(self, table, generator):
        """A third of the rows say only on which side of a fixed cut they lie, and a third give an interval."""
        forward, back = SCALES.get(self.family, (np.positive, np.positive))
        counted, kind, values = self.family in COUNTS, ROW // 4 % 3, forward(table.y)
        cut = 50 + 5 * (ROW % 5) if counted else ROW % 5 / 2 - 1
        start = values - (generator.integers(2, size=ROWS) if counted else generator.random(ROWS))
        return table.assign(
            y=back(np.choose(kind, [values, cut + counted * (values > cut), start.clip(0 if counted else None)])),
            upper=back(start + 1),
            status=np.choose(kind, ["none", np.where(values > cut, "right", "left"), "interval"]),
        )

    def log_likelihood(self, parameters, table):
        law, values = self.law(parameters, table), table.y.to_numpy()
        if self.family in ("categorical", "ordinal"):
            values = np.eye(3)[values]
        # Any function of the data and the parameters has a uniform rank, so censored rows can be left out.
        seen = table.status == "none" if "status" in table else 1.0
        rows = law.logpdf(values) if self.family in DENSITIES else law.logpmf(values)
        return rows @ np.asarray(seen * table.get("w", np.ones(len(table))))

    def trial(self, seed):
        generator = np.random.default_rng([seed, *str(self).encode()])
        truth = self.parameters(generator)
        table, outcome = self.simulate(truth, generator)
        # A level that no row has is left out of the model. Declining by the data alone leaves the ranks uniform.
        if self.family in ("categorical", "ordinal") and table.y.nunique() < 3:
            return None
        formula = " + ".join(filter(None, [f"{outcome} ~ x", "offset(o)", self.groups]))
        options = {"family": self.family, "link": self.link, "priors": self.priors, "method": self.method}
        posterior = mc.fit(formula, table, **options, draws=RANKED, seed=seed)
        return ranked(posterior, truth, lambda parameters: self.log_likelihood(parameters, table))

    def __str__(self):
        parts = (self.family, self.link, self.groups, self.feature, *self.changed_priors.values())
        return ", ".join(filter(None, parts))


def ranked(posterior, truth, log_likelihood):
    """Each true scalar and the true log likelihood, with those of evenly thinned draws."""
    if not posterior.reliable:
        return None
    count = posterior.draws.count
    draws = {
        name: posterior.draws[name].reshape(count, *value.shape[1:])[np.arange(RANKED) * count // RANKED]
        for name, value in truth.items()
    }
    found = {"log likelihood": (log_likelihood(truth)[0], log_likelihood(draws))}
    for name, value in truth.items():
        found |= {(name, at): (one, draws[name].reshape(RANKED, -1)[:, at]) for at, one in enumerate(value.flat)}
    return posterior.method, found


def cauchy_location(seed):
    """Four Cauchy points often give their location several modes."""
    import jax.numpy as jnp

    generator = np.random.default_rng(seed)
    truth = generator.uniform(-8, 8, 1)
    points = stats.cauchy(truth).rvs(4, generator)

    def model(x):
        return jnp.where(jnp.all(jnp.abs(x) < 8), -jnp.log1p((points - x) ** 2).sum(), -jnp.inf)

    posterior = mc.sample(model, init=np.zeros(1), method="interval-boxes", draws=RANKED, seed=seed)
    return ranked(posterior, {"x": truth}, lambda found: stats.cauchy.logpdf(points, found["x"][:, None]).sum(axis=1))


_LARGE_COUNTS = {"Intercept": "normal(4, 0.2)"}
MODELS = [
    Model("bernoulli", "transport", "logit", changed_priors={"x": "normal(0, 10)"}),
    Model("bernoulli", "transport", "probit", feature="weights", changed_priors={"x": "laplace(0.3, 0.5)"}),
    Model("poisson", "transport", changed_priors={"x": "student-t(4, 0, 0.5)"}),
    Model("binomial", "ellipsoid", "logit", changed_priors={"x": "student-t(4, 0, 0.5)"}),
    Model("binomial", "ellipsoid", "probit", changed_priors={"x": "laplace(0.3, 0.5)"}),
    Model("poisson", "ellipsoid", feature="weights"),
    Model("gaussian", "variance-boxes", changed_priors={"x": "cauchy(0, 1)"}),
    Model("gaussian", "variance-boxes", groups="(x||g)", feature="weights"),
    Model("gaussian", "variance-boxes", groups="(1|g)", feature="known errors"),
    Model("bernoulli", "ladder", "logit", "(1|g)", "weights"),
    Model("binomial", "ladder", "probit", "(0 + x|g)"),
    Model("poisson", "ladder", groups="(1|g)"),
    Model("negative-binomial", "ladder", feature="weights"),
    Model("gaussian", "mcmc", groups="(x|g)", feature="weights"),
    Model("gaussian", "mcmc", feature="censoring"),
    Model("student-t", "mcmc", feature="censoring"),
    Model("binomial", "mcmc", "logit", "(1|g)"),
    Model("bernoulli", "mcmc", "probit"),
    Model("poisson", "mcmc", feature="censoring", changed_priors=_LARGE_COUNTS),
    Model("negative-binomial", "mcmc", feature="censoring", changed_priors=_LARGE_COUNTS),
    Model("gamma", "mcmc", feature="censoring"),
    Model("beta", "mcmc", feature="censoring"),
    Model("categorical", "mcmc"),
    Model("ordinal", "mcmc", "logit"),
    Model("ordinal", "mcmc", "probit"),
]
STUDIES = [
    *(RankStudy(str(model), model.trial, 100, model.method == "mcmc") for model in MODELS),
    RankStudy("Cauchy location, through `sample`", cauchy_location, 100),
]
