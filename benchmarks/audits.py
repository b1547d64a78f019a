"""Time the kernel Stein discrepancy beside its peers, and count the audit's false alarms and catches.

The parts are speed, memory and samplers. The peers are stein-thinning, coreax and goodpoints.
"""

import math
import sys
import time
import tracemalloc
from functools import partial

import jax
import numpy as np

import montecert as mc
from montecert.stein import kernel_discrepancy

SIZES = ((2000, 10), (4000, 2), (1000, 100), (10_000, 10))


def _stein_thinning(points):
    from stein_thinning.kernel import make_imq
    from stein_thinning.stein import ksd

    kernel, scores = make_imq(points), -points

    def integrand(first, second):
        return kernel(*(np.atleast_2d(array[at]) for array in (points, scores) for at in (first, second)))[()]

    yield "by rows", lambda: ksd(lambda *at: np.squeeze(integrand(*at)), len(points))[-1]


def _coreax(points):
    from coreax.kernels import RationalQuadraticKernel, SteinKernel

    # With these constants the rational quadratic kernel is the inverse multiquadric.
    kernel = SteinKernel(
        RationalQuadraticKernel(length_scale=1.0, output_scale=1.0, relative_weighting=0.5), lambda x: -x
    )
    for block in (125, 500):
        mean = jax.jit(partial(lambda block, x: kernel.compute_mean(x, x, block_size=block), block))
        yield f"blocks of {block}", partial(lambda mean: math.sqrt(mean(points)), mean)


def _goodpoints(points):
    from goodpoints.jax.kernel.precond_stein import PrecondSteinKernel
    from goodpoints.jax.kernel.scalar import imq
    from goodpoints.jax.mmd import compute_mmd

    kernel = PrecondSteinKernel(imq, np.eye(points.shape[1]), 1.0)
    prepared = kernel.prepare_input(points, -points)
    for batch in (8, 32):
        yield (
            f"batches of {batch}",
            partial(lambda batch: math.sqrt(compute_mmd(kernel, prepared, batch_size=batch)), batch),
        )


def _timed(run, rounds):
    """The value, and the least time of the rounds. The first also compiles."""
    seconds = []
    for _ in range(rounds):
        start, value = time.perf_counter(), run()
        seconds.append(time.perf_counter() - start)
    return value, min(seconds)


def speed(sizes=SIZES):
    print("| Draws | Dimension | montecert, s | stein-thinning, s | coreax, s | goodpoints, s | Ratio | Largest gap |")
    print("| --- " * 8 + "|")
    for count, size in sizes:
        points = np.random.default_rng(0).normal(0.1, 1, (count, size))
        value, ours = _timed(lambda points=points: kernel_discrepancy(points, -points).value, 3)
        best, gap = [], 0.0
        with jax.enable_x64(True):
            for peer in (_stein_thinning, _coreax, _goodpoints):
                runs = {name: _timed(run, 1 if peer is _stein_thinning else 2) for name, run in peer(points)}
                best.append(min((seconds, name) for name, (_, seconds) in runs.items()))
                gap = max(gap, *(abs(theirs / value - 1) for theirs, _ in runs.values()))
        peers = " | ".join(f"{seconds:.3f} ({name})" for seconds, name in best)
        print(f"| {count:,} | {size} | {ours:.4f} | {peers} | {min(best)[0] / ours:.1f} | {gap:.0e} |", flush=True)


def memory():
    print("| Draws | Seconds | Peak memory, MB | Input, MB |\n" + "| --- " * 4 + "|")
    for count in (10_000, 100_000):
        points = np.random.default_rng(0).normal(size=(count, 10))
        scores = -points
        tracemalloc.start()
        seconds = _timed(partial(kernel_discrepancy, points, scores), 1)[1]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {count:,} | {seconds:.1f} | {peak / 1e6:.0f} | {2 * points.nbytes / 1e6:.0f} |", flush=True)


_DATA = np.random.default_rng(0)
_X = _DATA.normal(size=(200, 5)) + _DATA.normal(size=(200, 1))
_GROUP, _ERRORS = np.arange(200) % 40, np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
_VOTES = _DATA.binomial(1, 1 / (1 + np.exp(-_X[:, 0])))
_HEIGHTS = _X[:, 0] + _DATA.normal(size=40)[_GROUP] + _DATA.standard_t(4, 200)
_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


# `draw(name, law, ...)` adds a variable in either library. Each model's first is the vector `beta`.
def _logistic(draw):
    draw("y", "Bernoulli", logits=_X @ draw("beta", "Normal", 0.0, 2.5, size=5), observed=_VOTES)


def _schools(draw):
    beta, mean, scale = (
        draw("beta", "Normal", 0.0, 1.0, size=8),
        draw("mu", "Normal", 0.0, 5.0),
        draw("tau", "HalfCauchy", 5.0),
    )
    draw("y", "Normal", mean + scale * beta, _ERRORS, observed=_EFFECTS)


def _robust_groups(draw):
    beta, effects = draw("beta", "Normal", 0.0, 2.5, size=5), draw("z", "Normal", 0.0, 1.0, size=40)
    predictor = _X @ beta + draw("tau", "HalfNormal", 2.0) * effects[_GROUP]
    draw("y", "Logistic", predictor, draw("sigma", "HalfNormal", 2.0), observed=_HEIGHTS)


def _two_signs(draw):
    beta = draw("beta", "Normal", 0.5, 2.0, size=2)
    draw("y", "Normal", beta[0] ** 2 + beta[1] * _X[:20, 0], 1.0, observed=4 + _X[:20, 1])


def _by_numpyro(model, runs, start):
    """The model, the draws of each run of 4 chains of 1,000, and a function that makes a mean-field fit's."""
    import numpyro
    from numpyro import distributions, infer

    def draw(name, law, *arguments, size=None, observed=None, **named):
        law = getattr(distributions, law)(*arguments, **named)
        return numpyro.sample(name, law.expand([size]) if size else law, obs=observed)

    def mean_field():
        guide = infer.autoguide.AutoNormal(program)
        rate = numpyro.optim.Adam(lambda step: 0.05 / (1 + step / 100))
        fit = infer.SVI(program, guide, rate, infer.Trace_ELBO(8)).run(jax.random.key(0), 4000, progress_bar=False)
        return guide.sample_posterior(jax.random.key(1), fit.params, sample_shape=(4, 1000))

    program = partial(model, draw)
    kernel = infer.NUTS(program, init_strategy=infer.init_to_value(values=start))
    run = infer.MCMC(
        kernel, num_warmup=1000, num_samples=1000, num_chains=4 * runs, chain_method="vectorized", progress_bar=False
    )
    run.run(jax.random.key(0))
    arrays = run.get_samples(group_by_chain=True) | run.get_extra_fields(group_by_chain=True)
    draws = [{name: np.asarray(array)[4 * at : 4 * at + 4] for name, array in arrays.items()} for at in range(runs)]
    return mc.from_numpyro(program), draws, mean_field


def _by_nutpie(model, runs, start):
    import nutpie
    import pymc

    def draw(name, law, *arguments, size=None, observed=None, logits=None):
        named = {} if logits is None else {"logit_p": logits}
        return getattr(pymc, law)(name, *arguments, shape=size, observed=observed, **named)

    with pymc.Model() as program:
        model(draw)
    compiled = nutpie.compile_pymc_model(program, initial_points=start)
    run = nutpie.sample(compiled, draws=1000, chains=4 * runs, seed=0, progress_bar=False, save_warmup=False)
    return program, [run.isel(chain=slice(4 * at, 4 * at + 4), missing_dims="ignore") for at in range(runs)], None


def _spoiled(draws, shift, scale):
    """The draws, with one coefficient moved by `shift` standard deviations and scaled about its mean."""
    arrays = {name: np.array(array) for name, array in draws.get("posterior", draws).items()}
    first = arrays["beta"][..., 0]
    first[:] = first.mean() + scale * (first - first.mean()) + shift * first.std()
    return arrays


def samplers(runs=20, spoiled=5, tools=(_by_numpyro, _by_nutpie)):
    print("| Model | Sampler | Our draws | Runs that fail | by a test | Shift caught | Shrinkage caught | Mean field |")
    print("| --- " * 8 + "|")
    for tool in tools:
        for model in (_logistic, _schools, _robust_groups, _two_signs):
            # The last model's chains all start in one of its two modes, so every run should fail.
            count, start = (spoiled, {"beta": np.array([2.0, 0.0])}) if model is _two_signs else (runs, {})
            subject, draws, mean_field = tool(model, count, start)
            audits = [mc.audit(one, subject, seed=at) for at, one in enumerate(draws)]
            failed = [one for one in audits if not one.reliable]
            tested = sum(any(word in one.verdict for word in ("Beside", "gradient", "A mode")) for one in failed)
            cells = [model.__name__[1:], tool.__name__[4:], audits[0].reference, f"{len(failed)} of {count}", tested]
            for fault in ((0.25, 1), (0, 0.8)) if not start else ():
                caught = sum(not mc.audit(_spoiled(one, *fault), subject, seed=0).reliable for one in draws[:spoiled])
                cells.append(f"{caught} of {spoiled}")
            if mean_field and not start:
                cells.append("passed" if mc.audit(mean_field(), subject, seed=0).reliable else "caught")
            print("| " + " | ".join(map(str, cells + [""] * (8 - len(cells)))) + " |", flush=True)
            for one in failed:
                print(one.verdict, file=sys.stderr)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "memory", "samplers"):
        {"speed": speed, "memory": memory, "samplers": samplers}[part]()
