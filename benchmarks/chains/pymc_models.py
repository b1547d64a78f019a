"""The posteriors as PyMC models, with the variables' names that `functions` gives them."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from . import equations, tables


def kidiq(folder):
    x, y = tables.kidiq(folder)
    pm.Normal("y", pt.dot(x, pm.Flat("beta", shape=4)), pm.HalfCauchy("sigma", 2.5), observed=y)


def diamonds(folder):
    x, y = tables.centred_regression(folder, "diamonds")
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + pt.dot(x, pm.Normal("b", shape=24))
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def kilpisjarvi(folder):
    data = tables.read(folder, "kilpisjarvi")
    mean = pm.Normal("alpha", 9.31290322580645, 100) + pm.Normal("beta", 0, 1 / 30) * data["x"]
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=data["y"])


def _schools(folder, effects):
    data = tables.read(folder, "eight_schools")
    pm.Normal("y", effects(pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)), data["sigma"], observed=data["y"])


def eight_schools(folder):
    _schools(folder, lambda mu, tau: pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8)))


def eight_schools_centred(folder):
    _schools(folder, lambda mu, tau: pm.Normal("theta", mu, tau, shape=8))


def ar5(folder):
    x, y = tables.ar5(folder)
    mean = pm.Normal("alpha", 0, 10) + pt.dot(x, pm.Normal("beta", 0, 10, shape=5))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def garch(folder):
    y = tables.read(folder, "garch")["y"]
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Deterministic("beta1", (1 - alpha1) * pm.Uniform("share"))
    pm.Potential("flat_in_beta1", pt.log1p(-alpha1))
    first = pt.constant(0.25, dtype="float64")
    later = pytensor.scan(
        lambda shock, variance, decay: shock + decay * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def gp_poisson(folder):
    data = tables.read(folder, "gp_poisson")
    squares = np.subtract.outer(data["x"], data["x"]) ** 2
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    factor = pt.linalg.cholesky(alpha**2 * pt.exp(-squares / (2 * rho**2)) + 1e-10 * np.eye(len(squares)))
    f = pm.Deterministic("f", factor @ pm.Normal("z", shape=len(squares)))
    pm.Poisson("k", pt.exp(f), observed=data["k"])


def mixture(folder):
    y = tables.read(folder, "mixture")["y"]
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[0.0, 1.0])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    # Quicker under numba than NormalMixture, which reduces over an axis of two.
    first, second = (pm.logp(pm.Normal.dist(mu[state], sigma[state]), y) for state in range(2))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + first, pt.log1p(-theta) + second).sum())


def hmm(folder):
    y = tables.read(folder, "hmm")["y"]
    mu = pm.Deterministic("mu", pt.cumsum(pm.HalfFlat("gaps", shape=2, initval=[3.0, 7.0])))
    pm.Potential("mu_prior", pm.logp(pm.Normal.dist([3.0, 10.0]), mu).sum())
    to_first = pm.Uniform("to_first", shape=2)
    rows = [pm.Deterministic(f"theta{at + 1}", pt.stack([to_first[at], 1 - to_first[at]])) for at in range(2)]
    emissions = pm.logp(pm.Normal.dist(mu), y[:, None])

    # Scalar states keep numba from allocating arrays at each step.
    def step(emitted_first, emitted_second, first, second, stay, leave, come, remain):
        return (
            pt.logaddexp(first + stay, second + come) + emitted_first,
            pt.logaddexp(first + leave, second + remain) + emitted_second,
        )

    first, second = pytensor.scan(
        step,
        sequences=[emissions[1:, 0], emissions[1:, 1]],
        outputs_info=[emissions[0, 0], emissions[0, 1]],
        non_sequences=[pt.log(row[at]) for row in rows for at in range(2)],
        return_updates=False,
    )
    pm.Potential("y", pt.logaddexp(first[-1], second[-1]))


def lynx_hare(folder):
    data = tables.read(folder, "lynx_hare")
    observed = np.column_stack([data["prey"], data["predator"]])
    theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    start, sigma = pm.LogNormal("z_init", np.log(10), 1, shape=2), pm.LogNormal("sigma", -1, 1, shape=2)

    def step(z, growth, meeting):
        return equations.runge_kutta(lambda z: (growth + meeting * z[::-1]) * z, z)

    path = pytensor.scan(
        step,
        outputs_info=start,
        non_sequences=[pt.stack([theta[0], -theta[2]]), pt.stack([-theta[1], theta[3]])],
        n_steps=(len(observed) - 1) * equations.STEPS_A_YEAR,
        return_updates=False,
    )
    yearly = pt.concatenate([start[None], path])[:: equations.STEPS_A_YEAR]
    pm.LogNormal("y", pt.log(yearly), sigma, observed=observed)


def wells(folder):
    x, y = tables.centred_regression(folder, "wells", "switched")
    logit = pm.Normal("Intercept", 0, 2.5) + pt.dot(x, pm.Normal("b", 0, 2.5 / x.std(axis=0)))
    pm.Bernoulli("y", logit_p=logit, observed=y)


def radon(folder):
    data = tables.read(folder, "radon")
    county, counties = tables.groups(data["county"])
    a = pm.Normal("a", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 1), shape=counties)
    beta = pm.Normal("beta", 0, 10, shape=2)
    mean = a[county] + beta[0] * data["log_uppm"] + beta[1] * data["floor"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=data["log_radon"])


def irt(folder):
    data = tables.read(folder, "irt")
    (item, items), (person, people) = tables.groups(data["item"]), tables.groups(data["person"])
    s = pm.HalfCauchy("s", 2, shape=3)
    theta, a = pm.Normal("theta", 0, s[0], shape=people), pm.LogNormal("a", 0, s[1], shape=items)
    b = pm.Normal("b", pm.Normal("mu", 0, 5), s[2], shape=items)
    pm.Bernoulli("y", logit_p=a[item] * (theta[person] - b[item]), observed=data["y"])


def ovarian(folder):
    x, y = tables.regression(folder, "ovarian")
    scales = pm.HalfCauchy("tau", 0.000888849) * pm.HalfCauchy("lambda", 1, shape=x.shape[1])
    beta = equations.horseshoe(pm.Normal("z", shape=x.shape[1]), scales, pm.InverseGamma("u", 50, 50))
    pm.Bernoulli("y", logit_p=pm.Normal("beta0", 0, 5) + pt.dot(x, beta), observed=y)


def build(name: str, folder: Path) -> pm.Model:
    with pm.Model() as model:
        globals()[name](folder)
    return model
