"""Weights, the importance sampler, annealing, the evidence after MCMC, and attention."""

import math
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import montecert as mc
from benchmarks.weight_laws import cost_of, log_weights_of
from montecert.importance import Accumulator, AttentionIndex, Finite, Tilted, anneal, sample

from .study import Claim, Study

LOG_PI = math.log(math.pi)


def watched(chance, ratio, most, repeats):
    """A stream's intervals at 20 looks, which hold together. A weight is `ratio` with this chance, a tight bound."""
    light = (1 - chance * ratio) / (1 - chance)
    truths = {"log_normaliser": 0.0, "cost_factor": chance * ratio**2 + (1 - chance) * light**2, "mean": chance * ratio}
    looks = np.geomspace(50, most, 20).astype(int)

    @cache
    def look(count, heavies):
        heavy, stream = np.arange(count) < heavies, Accumulator(ratio_bound=ratio, ranges={"heavy": None})
        stream.add(np.where(heavy, math.log(ratio), math.log(light)), {"heavy": heavy})
        found = stream.log_normaliser(), stream.cost_factor(), stream.expectation("heavy")
        return {kind: Claim(one, truths[kind]) for kind, one in zip(truths, found, strict=True)}

    def trial(seed):
        path = np.random.default_rng(seed).binomial(np.diff(looks, prepend=0), chance).cumsum()
        claims = list(map(look, looks.tolist(), path.tolist(), strict=True))
        return {kind: [one[kind] for one in claims] for kind in truths}

    return Study(f"Watched weights, {ratio:,} with chance {chance:g}", trial, repeats)


def weights(law, ratio, count, offset, dtype, seed):
    log_weights = (log_weights_of(law, ratio, count, np.random.default_rng(seed)) + offset).astype(dtype)
    cost, ceiling = cost_of(law, ratio), offset + math.log(ratio)
    return {
        "cost_factor, ratio bound": Claim(mc.importance.cost_factor(log_weights, ratio_bound=ratio), cost, cost),
        "cost_factor, weight bound": Claim(
            mc.importance.cost_factor(log_weights, log_weight_bound=ceiling), cost, cost
        ),
        "cost_factor, Chebyshev": Claim(
            mc.importance.cost_factor(log_weights, ratio_bound=ratio, method="chebyshev"), cost, cost
        ),
        "log_normaliser": Claim(mc.importance.log_normaliser(log_weights, log_weight_bound=ceiling), offset),
    }


def unbounded(seed):
    log_weights = np.random.default_rng(seed).normal(-2, 2, 300)
    return {
        "log_normaliser": Claim(mc.importance.log_normaliser(log_weights), 0),
        "cost_factor": Claim(mc.importance.cost_factor(log_weights), math.exp(4)),
    }


def pareto(shape, count, seed):
    log_weights = np.log(stats.genpareto.rvs(shape, size=count, random_state=seed))
    return {"pareto_k": Claim(mc.importance.pareto_k(log_weights), shape)}


def listed(result, truths):
    return {", ".join(truths): [Claim(result.certificates[name], truth) for name, truth in truths.items()]}


def clipped(seed):
    masses = np.arange(1, 10_001) ** -1.5
    result = sample(Finite(np.log(masses), clip=100), expectations={"far": lambda index: index >= 50}, seed=seed)
    return listed(result, {"log_normaliser": math.log(masses.sum()), "mean[far]": masses[50:].sum() / masses.sum()})


def seven_of_ten(chance):
    return 7 * jnp.log(chance) + 3 * jnp.log1p(-chance)


def mixture(seed):
    target, event = Tilted(stats.beta(2, 2), seven_of_ten), {"low": lambda chance: chance < 0.5}
    result = sample(target, stats.norm(0.2, 0.02), expectations=event, seed=seed)
    truth = special.betaln(9, 5) - special.betaln(2, 2)
    return listed(result, {"log_normaliser": truth, "mean[low]": stats.beta.cdf(0.5, 9, 5)})


@cache
def envelope():
    table = {"y": np.r_[np.ones(11), 0]}
    return mc.envelope("y ~ 1", table, family="bernoulli", priors={"Intercept": "normal(0, 10)"})


def enveloped(seed):
    grid = np.linspace(-20, 60, 8001)
    density = stats.norm.pdf(grid, 0, 10) * special.expit(grid) ** 11 * special.expit(-grid) * 0.01
    result = sample(envelope(), expectations={"high": lambda draws: draws["Intercept"] > 3.005}, seed=seed)
    share = density[grid > 3.005].sum() / density.sum()
    return listed(result, {"log_normaliser": math.log(density.sum()), "mean[high]": share})


def cauchy(x):
    return -jnp.log1p(x * x).sum()


def log_gamma(x):
    return (0.7 * x - jnp.exp(x)).sum()


def round_cauchy(x):
    return -1.5 * jnp.log1p(x @ x)


def cauchy_ridge(x):
    return -jnp.log1p(x[0] ** 2) - ((x[1:] - x[0]) ** 2).sum() / 2


def evidence(found, truth):
    return {
        "log_evidence": Claim(found.log_evidence(), truth),
        "log_evidence, estimated": Claim(found.log_evidence(estimate=True), truth),
    }


def annealed(density, size, truth, options, seed):
    return evidence(anneal(density, np.zeros(size), seed=seed, **options), truth)


skewed = partial(annealed, log_gamma, 5, 5 * special.gammaln(0.7))


def after_chains(density, size, truth, seed):
    posterior = mc.sample(density, init=np.zeros(size), method="mcmc", seed=seed)
    return evidence(posterior, truth) if posterior.reliable else None


def attention(spread, mean, outliers, dtype, seed):
    """A rare value that is a thousand times larger must not be missed."""
    generator = np.random.default_rng(seed)
    keys, values = generator.normal(size=(2, 2000, 16))
    values += mean
    values[:outliers] *= 1000
    keys, values, query = keys.astype(dtype), values.astype(dtype), generator.normal(size=16) * spread / 4
    shares = special.softmax(keys.astype(float) @ query)
    truth, index = shares @ values.astype(float), AttentionIndex(keys, values)
    rows = {
        "relative_error": index.attend(query, tolerance=0.1, seed=seed),
        "relative_error, no sampling": index.attend(query, tolerance=0.1, confidence=1),
    }
    # The truth has rounding errors of its own.
    errors = {kind: np.linalg.norm(row.output - truth) / np.linalg.norm(truth) - 1e-13 for kind, row in rows.items()}
    claims = {kind: Claim(row.certificate, max(errors[kind], 0)) for kind, row in rows.items()}
    drawn, cost = index.sample(query, proposal=np.ones(2000), draws=500, seed=seed), 2000 * shares @ shares
    return claims | {"cost_factor": Claim(drawn.cost_factor, cost, cost)}


STUDIES = [
    watched(0.125, 4, 300, 200),
    watched(0.01, 10, 2000, 200),
    watched(1e-4, 5000, 60_000, 400),
    Study("Five uniform weights", partial(weights, "smooth", 2, 5, 0, np.float64), 100),
    Study("Smooth weights near exp(-1e6)", partial(weights, "smooth", 10, 1000, -1e6, np.float64), 100),
    Study("Spiked weights in float32", partial(weights, "spike", 10, 1000, 300, np.float32), 100),
    Study("Log-normal weights with no bound", unbounded, 200),
    *(
        Study(f"{count:,} Pareto weights of shape {shape}", partial(pareto, shape, count), 400)
        for shape, count in [(-1, 1000), (0, 100), (0.7, 4000), (2, 100)]
    ),
    Study("Sampler: a clipped power law", clipped, 30),
    Study("Sampler: a mixture with a poor proposal", mixture, 6),
    Study("Sampler: the envelope of 11 successes in 12", enveloped, 30),
    Study("Annealing: 5 skewed coordinates", partial(skewed, {}), 15),
    Study("Annealing: the same in 4 temperatures", partial(skewed, {"temperatures": 4}), 40),
    Study("Annealing: the same in 20 temperatures", partial(skewed, {"temperatures": 20}), 40),
    Study("Annealing: Cauchy from a normal reference", partial(annealed, cauchy, 1, LOG_PI, {}), 10),
    Study("After MCMC: Cauchy", partial(after_chains, cauchy, 1, LOG_PI), 6, True),
    Study("After MCMC: 3 Cauchy coordinates", partial(after_chains, cauchy, 3, 3 * LOG_PI), 5, True),
    Study("After MCMC: Cauchy in 2 dimensions", partial(after_chains, round_cauchy, 2, math.log(math.tau)), 5, True),
    Study("After MCMC: a Cauchy ridge", partial(after_chains, cauchy_ridge, 3, LOG_PI + math.log(math.tau)), 5, True),
    Study("Attention: usual scores, float16", partial(attention, 3, 0.35, 0, np.float16), 100),
    Study("Attention: flat, with rare huge values", partial(attention, 0.5, 1, 3, np.float32), 100),
    Study("Attention: values that cancel", partial(attention, 1, 0, 0, np.float64), 100),
]
