"""Exact draws, envelopes and curvature of a user's own model, against closed forms and SciPy's densities on a grid."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import beta, norm
from scipy import special, stats

import montecert as mc

from .study import Claim, Study

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
POINTS = np.array([-4.2, -3.7, 0.3, 4.1, 5.0])


class Grid:
    """The law whose unnormalised log density is given, by the midpoint rule between these edges."""

    def __init__(self, log_density, edges):
        self.edges, self.points = edges, (edges[1:] + edges[:-1]) / 2
        logs = log_density(self.points) + np.log(np.diff(edges))
        self.log_evidence, self.weights = special.logsumexp(logs), special.softmax(logs)

    def ppf(self, level):
        return np.interp(level, np.r_[0, self.weights.cumsum()], self.edges)

    def mean(self):
        return self.weights @ self.points


def _known(law, log_evidence):
    law.log_evidence = log_evidence
    return law


def _within(point, value, low, high):
    return jnp.where(jnp.all((point > low) & (point < high)), value, -jnp.inf)


def rare_event():
    law = _known(stats.beta(0.5, 1e6 + 0.5), special.betaln(0.5, 1e6 + 0.5) - np.log(np.pi))
    return lambda x: beta.logpdf(x, 0.5, 0.5) + 1e6 * jnp.log1p(-x), 0.5, law


def tiny_scale():
    law = _known(stats.norm(1e-9 / 2, 1e-9 / 2**0.5), stats.norm.logpdf(1e-9, 0, 2**0.5 * 1e-9))
    return lambda x: norm.logpdf(x, 0, 1e-9) + norm.logpdf(1e-9, x, 1e-9), 0.0, law


def separated():
    sizes = np.abs(POINTS)
    law = Grid(
        lambda x: special.log_expit(np.outer(x, sizes)).sum(1) + stats.norm.logpdf(x, 0, 30),
        np.linspace(-20, 300, 10**5),
    )
    return lambda x: jax.nn.log_sigmoid(x * sizes).sum() + norm.logpdf(x, 0, 30), 0.0, law


def huber():
    def model(x):
        return -jnp.where(abs(POINTS - x) < 1, (POINTS - x) ** 2 / 2, abs(POINTS - x) - 0.5).sum()

    return model, 0.0, Grid(lambda x: -special.huber(1, POINTS - x[:, None]).sum(1), np.linspace(-20, 20, 10**5))


def spike():
    def model(x):
        return _within(x, jnp.logaddexp(norm.logpdf(x), norm.logpdf(x, 7.3, 1e-7)), -10, 10)

    edges = np.sort(np.r_[np.linspace(-10, 10, 10**5), 7.3 + np.linspace(-1e-6, 1e-6, 10**4)])
    return model, 0.0, Grid(lambda x: np.logaddexp(stats.norm.logpdf(x), stats.norm.logpdf(x, 7.3, 1e-7)), edges)


def steps():
    def model(x):
        return _within(x, jnp.where(abs(x - 0.5005) < 0.0005, 6.0, jnp.floor(3 * x)), -1, 1)

    law = Grid(lambda x: np.where(abs(x - 0.5005) < 0.0005, 6.0, np.floor(3 * x)), np.linspace(-1, 1, 60001))
    return model, 0.0, law


def ridges():
    """y given x is normal about x^2, so x keeps its own modes."""

    def model(p):
        value = 4 * jnp.cos(4 * p["x"]) + norm.logpdf(p["y"], p["x"] ** 2, 0.1)
        return _within(p["x"], _within(p["y"], value, -2, 12), -3, 3)

    return model, {"x": 0.0, "y": 0.0}, Grid(lambda x: 4 * np.cos(4 * x), np.linspace(-3, 3, 10**5))


def schools():
    import numpyro
    from numpyro.distributions import HalfCauchy, Normal

    def model():
        mean, scale = numpyro.sample("mu", Normal(0, 5)), numpyro.sample("x", HalfCauchy(5))
        numpyro.sample("y", Normal(numpyro.sample("theta", Normal(mean, scale).expand([8])), ERRORS), obs=EFFECTS)

    def marginal(scales):
        laws = (stats.multivariate_normal(cov=25 + np.diag(ERRORS**2 + scale**2)) for scale in scales)
        return [law.logpdf(EFFECTS) for law in laws] + stats.halfcauchy.logpdf(scales, 0, 5)

    return mc.from_numpyro(model), None, Grid(marginal, np.linspace(0, 15, 3001) ** 2)


def cauchy_location():
    import numpyro
    from numpyro.distributions import Cauchy, Uniform

    def model():
        numpyro.sample("y", Cauchy(numpyro.sample("x", Uniform(-50, 50)), 0.1), obs=POINTS)

    law = Grid(lambda x: stats.cauchy.logpdf(POINTS, x[:, None], 0.1).sum(1) - np.log(100), np.linspace(-50, 50, 10**5))
    return mc.from_numpyro(model), None, law


def two_rows():
    """A normal mean and variance under conjugate priors, so that the mean's law is Student's."""
    import pymc as pm

    with pm.Model() as model:
        scale = pm.math.sqrt(pm.InverseGamma("variance", 1, 1))
        pm.Normal("y", pm.Normal("x", 0, scale), scale, observed=POINTS[:2])
    total, evidence = POINTS[:2].sum(), stats.multivariate_t(shape=1 + np.eye(2), df=2).logpdf(POINTS[:2])
    rate = 1 + (POINTS[:2] @ POINTS[:2] - total**2 / 3) / 2
    return mc.from_pymc(model), None, _known(stats.t(4, total / 3, (rate / 6) ** 0.5), evidence)


def no_counts():
    import pymc as pm

    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("x", 0.5, 0.01), observed=np.zeros(3, int))
    return mc.from_pymc(model), None, _known(stats.gamma(0.5, scale=1 / 3.01), 0.5 * np.log(0.01 / 3.01))


def _below(end):
    return lambda draws: draws["x"] < end


def _draws(problem, route):
    def trial(seed):
        model, init, law = problem()
        posterior, unit = mc.sample(model, init=init, seed=seed), law.ppf(0.84) - law.ppf(0.16)
        if posterior.grade != "proved":
            return None
        truths = {f"q{level:02}[x]": law.ppf(level / 100) for level in (5, 50, 95)} | {"mean[x]": law.mean()}
        listed = [Claim(one, truths[one.quantity], unit) for one in posterior.certificates if one.quantity in truths]
        return {
            f"listed together, {route}": listed,
            "quantile": Claim(posterior.quantile("x", 0.99), law.ppf(0.99), unit),
            "probability": Claim(posterior.probability(_below(law.ppf(0.3))), 0.3),
            "log evidence": Claim(posterior.log_evidence(), law.log_evidence),
        }

    return trial


def _envelope(problem):
    @cache
    def source():
        model, init, law = problem()
        return mc.envelope(model, init=init), law

    def trial(seed):
        envelope, law = source()
        expectations = {"low": _below(law.ppf(0.3))}
        found = mc.importance.sample(envelope, expectations=expectations, seed=seed).certificates
        claims = [Claim(found["log_normaliser"], law.log_evidence), Claim(found["mean[low]"], 0.3)]
        return {"envelope's evidence and expectation": claims}

    return trial


def _constants(found, least, most):
    return {"curvature": [Claim(found.strong_convexity, least, most), Claim(found.smoothness, most, most)]}


def _logistic_curvature(seed):
    """Every row is most curved at 0, and flat far away."""
    generator = np.random.default_rng(seed)
    design = generator.normal(size=(20, 3)) * 10.0 ** generator.integers(-4, 5, 3)
    found = mc.curvature(lambda x: jax.nn.log_sigmoid(design @ x).sum() - x @ x / 8, init=np.zeros(3))
    return _constants(found, 0.25, 0.25 + np.linalg.norm(design, 2) ** 2 / 4)


def _box_curvature(seed):
    """The Hessian's eigenvalues are extreme at the box's corners."""
    end = np.random.default_rng(seed).uniform(0.1, 2)
    found = mc.curvature(lambda x: (x[0] * x[1]) ** 2 - x @ x, init=np.zeros(2), lower=-end, upper=end)
    return _constants(found, 2 - 6 * end**2, max(2 + 2 * end**2, 6 * end**2 - 2))


STUDIES = [
    *(
        Study(name, _draws(cache(problem), route), repeats)
        for name, problem, route, repeats in [
            ("JAX: no event in a million trials", rare_event, "read", 40),
            ("JAX: a scale of 1e-9", tiny_scale, "read", 100),
            ("JAX: separated logistic", separated, "read", 60),
            ("JAX: Huber's loss, flat prior", huber, "convex terms", 20),
            ("JAX: half the mass in a spike of width 1e-7", spike, "interval boxes", 8),
            ("JAX: steps and a narrow plateau", steps, "interval boxes", 10),
            ("JAX: several modes on a thin curve", ridges, "interval boxes", 4),
            ("NumPyro: eight schools, centred", schools, "read", 40),
            ("NumPyro: Cauchy location with five modes", cauchy_location, "interval boxes", 6),
            ("PyMC: two rows, unknown variance", two_rows, "read", 20),
            ("PyMC: three counts of zero", no_counts, "read", 20),
        ]
    ),
    Study("JAX: separated logistic", _envelope(separated), 60),
    Study("JAX: half the mass in a spike of width 1e-7", _envelope(spike), 60),
    Study("JAX: several modes on a thin curve", _envelope(ridges), 60),
    Study("NumPyro: eight schools, centred", _envelope(schools), 60),
    Study("JAX: logistic, columns from 1e-4 to 1e4", _logistic_curvature, 50),
    Study("JAX: a quartic on a box", _box_curvature, 6),
]
