"""Distance bounds on random laws and chains, against the quantile coupling. Widths are multiples of the truth."""

import math
from functools import partial, reduce

import numpy as np
from scipy import signal, sparse, special, stats

from montecert import stein

from .study import Claim, Study, Verdict

_SCORES = np.linspace(-7, 7, 2801)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)


def _claim(certificate, truth):
    return Claim(certificate, truth, truth)


def _atoms_distance(points, masses):
    """W2 from atoms in increasing order to N(0, 1)."""
    heights = stats.norm.pdf(special.ndtri(np.clip(np.r_[0, np.cumsum(masses)], 0, 1)))
    return math.sqrt(masses @ points**2 + 1 + 2 * points @ np.diff(heights))


def _sum_distance(masses, count):
    """The same for a standardised sum of a law on 0, 1, 2 and so on."""
    total = reduce(np.convolve, [masses] * count)
    points = np.arange(len(total)) - total @ np.arange(len(total))
    return _atoms_distance(points / math.sqrt(total @ points**2), total)


def _quantiles(law):
    return np.where(_SCORES < 0, law.ppf(special.ndtr(_SCORES)), law.isf(special.ndtr(-_SCORES)))


def _law_distance(law, p=2):
    """Wp from the standardised law to N(0, 1)."""
    return float(_WEIGHTS @ np.abs((_quantiles(law) - law.mean()) / law.std() - _SCORES) ** p) ** (1 / p)


def _lattice(seed, *, rare=False, scaled=False):
    generator = np.random.default_rng(seed)
    masses = generator.dirichlet(np.ones(generator.integers(2, 7)))
    if rare:
        masses = np.r_[1, 10 ** generator.uniform(-9, -2) * masses]
    masses, count, atoms = masses / masses.sum(), int(10 ** generator.uniform(0, 2.7)), np.arange(len(masses))
    atoms = (atoms + 2.0**40) * 2.0 ** generator.integers(-900, 900) if scaled else atoms
    truth = _sum_distance(masses, count)
    return {
        f"clt_bound, {route}": _claim(stein.clt_bound(atoms, masses, count, route=route), truth)
        for route in ("auto", "pair", "moments")
    }


def _sample_size(seed):
    generator = np.random.default_rng(seed)
    masses, tolerance = generator.dirichlet(np.full(3, 2.0)), generator.uniform(0.03, 0.3)
    count = stein.clt_sample_size([0, 1, 2], masses, tolerance)
    return {"clt_sample_size": Verdict(_sum_distance(masses, count) <= tolerance, 1.0, "proved")}


def _sheared(seed):
    generator = np.random.default_rng(seed)
    sides, count = generator.dirichlet(np.ones(3), 2), int(generator.integers(1, 300))
    atoms, masses = np.indices((3, 3)).reshape(2, -1).T @ generator.normal(size=(2, 2)), np.outer(*sides).ravel()
    truth = math.hypot(*(_sum_distance(side, count) for side in sides))
    return {
        f"clt_bound, {route}": _claim(stein.clt_bound(atoms, masses, count, route=route), truth)
        for route in ("auto", "pair")
    }


def _summed_density(seed):
    """Sums of inverse Gaussian and of gamma laws stay in their families."""
    generator = np.random.default_rng(seed)
    shape, count, p = generator.uniform(0.3, 3), int(generator.integers(1, 200)), (2, 3, 4)[seed % 3]
    law, total = (
        (stats.gamma(shape), stats.gamma(count * shape))
        if seed % 2
        else (stats.invgauss(shape), stats.invgauss(shape / count))
    )
    claims = {"clt_bound, SciPy law": _claim(stein.clt_bound(law, n=count, p=p), _law_distance(total, p))}
    declared = stein.clt_bound(stein.Moments(3 + float(law.stats("k")), 1), n=count)
    return claims | {"clt_bound, Moments": _claim(declared, _law_distance(total))}


def _density(seed):
    generator = np.random.default_rng(seed)
    scale = 10 ** generator.uniform(-8, 8)
    law = (
        stats.t(generator.uniform(3, 10), scale=scale),
        stats.lognorm(generator.uniform(0.1, 1), scale=scale),
        stats.beta(*generator.uniform(0.3, 5, 2), scale=scale),
        stats.pareto(generator.uniform(4, 10), scale=scale),
    )[seed % 4]
    truth = _law_distance(law)
    return {
        "kernel_bound": _claim(stein.kernel_bound(law), law.std() * truth),
        "clt_bound, SciPy law": _claim(stein.clt_bound(law, n=1), truth),
    }


def _ball(seed):
    """The best coupling of spherical laws is that of their radii."""
    dimension = 2 + seed
    radius = stats.powerlaw(dimension, scale=math.sqrt(dimension + 2))
    truth = math.sqrt(_WEIGHTS @ (_quantiles(radius) - _quantiles(stats.chi(dimension))) ** 2)
    return {"kernel_bound": _claim(stein.kernel_bound(stein.Spherical(radius, dimension)), truth)}


def _pair(seed):
    """One of some coins is tossed again."""
    generator = np.random.default_rng(seed)
    coins, chance = int(generator.integers(2, 300)), generator.uniform(0.1, 0.5)
    heads = np.arange(coins + 1)
    masses, up, down = stats.binom.pmf(heads, coins, chance), chance * (1 - heads / coins), (1 - chance) * heads / coins
    joint = sparse.diags_array([(masses * down)[1:], masses * (1 - up - down), (masses * up)[:-1]], offsets=[-1, 0, 1])
    points = (heads - coins * chance) / math.sqrt(coins * chance * (1 - chance)) + generator.normal(0, 0.05)
    return {"pair_bound": _claim(stein.pair_bound(points, joint), _atoms_distance(points, masses))}


def _queue(seed):
    """The M/M/∞ queue has a Poisson law. The diffusion's drift is off by a factor, and its law is normal."""
    generator = np.random.default_rng(seed)
    load, pull = 10 ** generator.uniform(-1, 3), (1.0, generator.uniform(0.5, 2))[seed % 2]
    sizes = np.arange(round(load + 10 * math.sqrt(load) + 20))
    up, points = load * (sizes < sizes[-1]), (sizes - load) / math.sqrt(load)
    chain = stein.Chain(sparse.diags_array([1.0 * sizes[1:], -up - sizes, up[:-1]], offsets=[-1, 0, 1]), points)
    truth = _atoms_distance(points * math.sqrt(pull), stats.poisson.pmf(sizes, load)) / math.sqrt(pull)
    declared = stein.diffusion_bound(chain, lambda x: -pull * x, strong_convexity=pull / 2, smoothness=2 * pull)
    return {
        f"diffusion_bound, {route}": _claim(stein.diffusion_bound(chain, -pull, route=route).certificate, truth)
        for route in ("normal", "axes", "jitter")
    } | {"diffusion_bound, declared drift": _claim(declared.certificate, truth)}


def _simulated(seed, *, count, excess, kept=0.0):
    """An autoregression with the stationary law N(0, 1), against too strong a drift. Its jumps are normal."""
    generator, time_step = np.random.default_rng([1, seed]), 0.3
    spread = math.sqrt(1 - (1 - time_step) ** 2)

    def step(x, generator):
        return (1 - time_step) * x + spread * generator.normal(size=x.shape)

    def rms(values):
        return math.sqrt(_WEIGHTS @ values**2)

    points = signal.lfilter([math.sqrt(1 - kept**2)], [1, -kept], generator.normal(size=100 + count))[100:]
    found = stein.sampled_mismatches(step, points, -1 - excess, time_step=time_step, seed=seed)
    means = time_step * _SCORES / spread
    # The third absolute moment of a normal law.
    cubes = (means**2 + 2) * 2 * stats.norm.pdf(means) + means * (means**2 + 3) * special.erf(means / math.sqrt(2))
    return {
        "drift mismatch": Claim(found.drift, excess),
        "diffusion mismatch": Claim(found.diffusion, rms(spread**2 * (1 + means**2) / (2 * time_step) - 1)),
        "higher mismatch": Claim(found.higher, rms(spread**3 * cubes / time_step)),
    }


STUDIES = [
    Study("Random lattice laws, 1 to 500 terms", _lattice, 40),
    Study("Lattice laws with events of chance 1e-9 to 0.01", partial(_lattice, rare=True), 30),
    Study("Lattice laws far from 0, at scales up to 1e±270", partial(_lattice, scaled=True), 20),
    Study("Terms for a tolerance", _sample_size, 20),
    Study("Sheared product laws in the plane", _sheared, 20),
    Study("Gamma and inverse Gaussian sums, W2 to W4", _summed_density, 12),
    Study("Student, lognormal, beta and Pareto laws", _density, 16),
    Study("Uniform on a ball, 2 to 11 dimensions", _ball, 10),
    Study("Biased coins, off centre", _pair, 40),
    Study("M/M/∞ queues with loads of 0.1 to 1,000", _queue, 30),
    Study("Simulated steps from 200 points", partial(_simulated, count=200, excess=0.5), 400),
    Study("Simulated steps from one run of 1,000", partial(_simulated, count=1000, excess=0.5, kept=0.7), 300),
    Study("Simulated steps from 1,000 points, right drift", partial(_simulated, count=1000, excess=0.0), 300),
]
