"""The posteriors as plain JAX log densities over unconstrained arrays."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from . import equations, tables

normal = stats.norm.logpdf
cauchy = stats.cauchy.logpdf


class Function(NamedTuple):
    log_density: Callable
    init: dict
    constrain: Callable
    """From draws with any leading axes to the constrained values, named as in the references."""


def _zeros(**shapes):
    return {name: np.zeros(shape) for name, shape in shapes.items()}


def _exponentiate(draws):
    """Turn each log_NAME into NAME."""
    return {
        name.removeprefix("log_"): np.exp(np.asarray(value)) if name.startswith("log_") else np.asarray(value)
        for name, value in draws.items()
    }


def _logistic(logit):
    return 0.5 + 0.5 * np.tanh(np.asarray(logit) / 2)


def _log_logistic_slope(logit):
    return jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit)


def _bernoulli(y, logit):
    return jnp.sum(y * logit - jax.nn.softplus(logit))


def _half_cauchy(log_scale, width):
    """The density of a half-Cauchy scale's logarithm."""
    return jnp.sum(cauchy(jnp.exp(log_scale), 0, width) + log_scale)


def _half_normal(log_scale, width):
    return jnp.sum(normal(jnp.exp(log_scale), 0, width) + log_scale)


def kidiq(folder):
    x, y = tables.kidiq(folder)

    def log_density(p):
        return normal(y, x @ p["beta"], jnp.exp(p["log_sigma"])).sum() + _half_cauchy(p["log_sigma"], 2.5)

    return Function(log_density, _zeros(beta=4, log_sigma=()), _exponentiate)


def diamonds(folder):
    x, y = tables.centred_regression(folder, "diamonds")

    def log_density(p):
        sigma = jnp.exp(p["log_sigma"])
        prior = normal(p["b"]).sum() + stats.t.logpdf(p["Intercept"], 3, 8, 10) + stats.t.logpdf(sigma, 3, 0, 10)
        return normal(y, p["Intercept"] + x @ p["b"], sigma).sum() + prior + p["log_sigma"]

    return Function(log_density, _zeros(b=24, Intercept=(), log_sigma=()), _exponentiate)


def kilpisjarvi(folder):
    data = tables.read(folder, "kilpisjarvi")

    def log_density(p):
        prior = normal(p["alpha"], 9.31290322580645, 100) + normal(p["beta"], 0, 1 / 30) + p["log_sigma"]
        return normal(data["y"], p["alpha"] + p["beta"] * data["x"], jnp.exp(p["log_sigma"])).sum() + prior

    return Function(log_density, _zeros(alpha=(), beta=(), log_sigma=()), _exponentiate)


def _schools(folder):
    """The terms that both forms share."""
    data = tables.read(folder, "eight_schools")
    return lambda p, theta: (
        normal(data["y"], theta, data["sigma"]).sum() + normal(p["mu"], 0, 5) + _half_cauchy(p["log_tau"], 5)
    )


def eight_schools(folder):
    shared = _schools(folder)

    def log_density(p):
        return shared(p, p["mu"] + jnp.exp(p["log_tau"]) * p["z"]) + normal(p["z"]).sum()

    def constrain(draws):
        values = _exponentiate(draws)
        standard = values.pop("z")
        return {"theta": values["mu"][..., None] + values["tau"][..., None] * standard, **values}

    return Function(log_density, _zeros(z=8, mu=(), log_tau=()), constrain)


def eight_schools_centred(folder):
    shared = _schools(folder)

    def log_density(p):
        return shared(p, p["theta"]) + normal(p["theta"], p["mu"], jnp.exp(p["log_tau"])).sum()

    return Function(log_density, _zeros(theta=8, mu=(), log_tau=()), _exponentiate)


def ar5(folder):
    x, y = tables.ar5(folder)

    def log_density(p):
        prior = normal(p["alpha"], 0, 10) + normal(p["beta"], 0, 10).sum() + _half_cauchy(p["log_sigma"], 2.5)
        return normal(y, p["alpha"] + x @ p["beta"], jnp.exp(p["log_sigma"])).sum() + prior

    return Function(log_density, _zeros(alpha=(), beta=5, log_sigma=()), _exponentiate)


def garch(folder):
    y = tables.read(folder, "garch")["y"]

    def log_density(p):
        alpha0, alpha1 = jnp.exp(p["log_alpha0"]), jax.nn.sigmoid(p["logit_alpha1"])
        beta1 = (1 - alpha1) * jax.nn.sigmoid(p["logit_share"])

        def step(variance, error):
            return alpha0 + alpha1 * error**2 + beta1 * variance, variance

        _, variances = jax.lax.scan(step, 0.25, y - p["mu"])
        jacobian = p["log_alpha0"] + _log_logistic_slope(p["logit_alpha1"])
        jacobian += jax.nn.log_sigmoid(-p["logit_alpha1"]) + _log_logistic_slope(p["logit_share"])
        return normal(y, p["mu"], jnp.sqrt(variances)).sum() + jacobian

    def constrain(draws):
        values = _exponentiate(draws)
        alpha1, share = _logistic(values.pop("logit_alpha1")), _logistic(values.pop("logit_share"))
        return {**values, "alpha1": alpha1, "beta1": (1 - alpha1) * share}

    return Function(log_density, _zeros(mu=(), log_alpha0=(), logit_alpha1=(), logit_share=()), constrain)


def gp_poisson(folder):
    data = tables.read(folder, "gp_poisson")
    squares = np.subtract.outer(data["x"], data["x"]) ** 2

    def latent(numpy, rho, alpha, z):
        covariance = alpha[..., None, None] ** 2 * numpy.exp(-squares / (2 * rho[..., None, None] ** 2))
        return (numpy.linalg.cholesky(covariance + 1e-10 * np.eye(len(squares))) @ z[..., None])[..., 0]

    def log_density(p):
        rho = jnp.exp(p["log_rho"])
        f = latent(jnp, rho, jnp.exp(p["log_alpha"]), p["z"])
        prior = stats.gamma.logpdf(rho, 25, scale=1 / 4) + p["log_rho"] + _half_normal(p["log_alpha"], 2)
        return jnp.sum(data["k"] * f - jnp.exp(f)) + normal(p["z"]).sum() + prior

    def constrain(draws):
        values = _exponentiate(draws)
        standard = values.pop("z")
        return {**values, "f": latent(np, values["rho"], values["alpha"], standard)}

    return Function(log_density, _zeros(log_rho=(), log_alpha=(), z=len(squares)), constrain)


def mixture(folder):
    y = tables.read(folder, "mixture")["y"]

    def log_density(p):
        mu, sigma = jnp.stack([p["first"], p["first"] + jnp.exp(p["log_gap"])]), jnp.exp(p["log_sigma"])
        likelihood = jnp.logaddexp(
            jax.nn.log_sigmoid(p["logit_theta"]) + normal(y, mu[0], sigma[0]),
            jax.nn.log_sigmoid(-p["logit_theta"]) + normal(y, mu[1], sigma[1]),
        )
        # Beta(5, 5) times the Jacobian is the fifth power of the slope.
        prior = normal(mu, 0, 2).sum() + _half_normal(p["log_sigma"], 2) + 5 * _log_logistic_slope(p["logit_theta"])
        return likelihood.sum() + prior + p["log_gap"]

    def constrain(draws):
        values = _exponentiate(draws)
        mu = np.stack([values["first"], values["first"] + values["gap"]], axis=-1)
        return {"mu": mu, "sigma": values["sigma"], "theta": _logistic(values["logit_theta"])}

    return Function(log_density, _zeros(first=(), log_gap=(), log_sigma=2, logit_theta=()), constrain)


def hmm(folder):
    y = tables.read(folder, "hmm")["y"]

    def log_density(p):
        mu = jnp.cumsum(jnp.exp(p["log_gaps"]))
        transitions = jax.nn.log_sigmoid(jnp.stack([p["logits"], -p["logits"]], axis=1))
        emissions = normal(y[:, None], mu)

        def step(forward, emission):
            return jax.nn.logsumexp(forward[:, None] + transitions, axis=0) + emission, None

        forward, _ = jax.lax.scan(step, emissions[0], emissions[1:])
        jacobian = transitions.sum() + p["log_gaps"].sum()
        return jax.nn.logsumexp(forward) + normal(mu, np.array([3.0, 10.0])).sum() + jacobian

    def constrain(draws):
        values = _exponentiate(draws)
        rows = _logistic(np.stack([values["logits"], -values["logits"]], axis=-1))
        return {"theta1": rows[..., 0, :], "theta2": rows[..., 1, :], "mu": np.cumsum(values["gaps"], axis=-1)}

    return Function(log_density, _zeros(logits=2, log_gaps=2), constrain)


def lynx_hare(folder):
    data = tables.read(folder, "lynx_hare")
    observed = np.log(np.column_stack([data["prey"], data["predator"]]))
    centres, widths = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])

    def log_density(p):
        theta = jnp.exp(p["log_theta"])

        def slope(z):
            return jnp.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]]) * z

        def step(z, _):
            return equations.runge_kutta(slope, z), z

        steps = (len(observed) - 1) * equations.STEPS_A_YEAR + 1
        _, path = jax.lax.scan(step, jnp.exp(p["log_z_init"]), length=steps)
        prior = jnp.sum(normal(theta, centres, widths) + p["log_theta"])
        prior += normal(p["log_sigma"], -1).sum() + normal(p["log_z_init"], np.log(10)).sum()
        return normal(observed, jnp.log(path[:: equations.STEPS_A_YEAR]), jnp.exp(p["log_sigma"])).sum() + prior

    # The priors' centres: with every rate at 1, a fixed step is too coarse.
    init = {"log_theta": np.log(centres), "log_z_init": np.full(2, np.log(10)), "log_sigma": np.full(2, -1.0)}
    return Function(log_density, init, _exponentiate)


def wells(folder):
    x, y = tables.centred_regression(folder, "wells", "switched")
    widths = 2.5 / x.std(axis=0)

    def log_density(p):
        prior = normal(p["Intercept"], 0, 2.5) + normal(p["b"], 0, widths).sum()
        return _bernoulli(y, p["Intercept"] + x @ p["b"]) + prior

    return Function(log_density, _zeros(Intercept=(), b=4), _exponentiate)


def radon(folder):
    data = tables.read(folder, "radon")
    county, counties = tables.groups(data["county"])

    def log_density(p):
        mean = p["a"][county] + p["beta"][0] * data["log_uppm"] + p["beta"][1] * data["floor"]
        prior = normal(p["mu"], 0, 10) + normal(p["beta"], 0, 10).sum()
        prior += _half_normal(p["log_sigma"], 1) + _half_normal(p["log_tau"], 1)
        prior += normal(p["a"], p["mu"], jnp.exp(p["log_tau"])).sum()
        return normal(data["log_radon"], mean, jnp.exp(p["log_sigma"])).sum() + prior

    return Function(log_density, _zeros(a=counties, beta=2, mu=(), log_sigma=(), log_tau=()), _exponentiate)


def irt(folder):
    data = tables.read(folder, "irt")
    (item, items), (person, people) = tables.groups(data["item"]), tables.groups(data["person"])

    def log_density(p):
        s = jnp.exp(p["log_s"])
        prior = normal(p["theta"], 0, s[0]).sum() + normal(p["log_a"], 0, s[1]).sum()
        prior += normal(p["b"], p["mu"], s[2]).sum() + normal(p["mu"], 0, 5) + _half_cauchy(p["log_s"], 2)
        return _bernoulli(data["y"], jnp.exp(p["log_a"])[item] * (p["theta"][person] - p["b"][item])) + prior

    return Function(log_density, _zeros(theta=people, log_a=items, b=items, mu=(), log_s=3), _exponentiate)


def ovarian(folder):
    x, y = tables.regression(folder, "ovarian")

    def log_density(p):
        u = jnp.exp(p["log_u"])
        beta = equations.horseshoe(p["z"], jnp.exp(p["log_tau"] + p["log_lambda"]), u)
        prior = normal(p["z"]).sum() + _half_cauchy(p["log_lambda"], 1) + _half_cauchy(p["log_tau"], 0.000888849)
        prior += normal(p["beta0"], 0, 5) - 50 * p["log_u"] - 50 / u
        return _bernoulli(y, p["beta0"] + x @ beta) + prior

    init = _zeros(beta0=(), z=x.shape[1], log_lambda=x.shape[1], log_tau=(), log_u=())
    return Function(log_density, init, _exponentiate)


FUNCTIONS: dict[str, Callable[[Path], Function]] = {
    build.__name__: build
    for build in (
        *(kidiq, diamonds, kilpisjarvi, eight_schools, eight_schools_centred, ar5, garch, gp_poisson),
        *(mixture, hmm, lynx_hare, wells, radon, irt, ovarian),
    )
}
