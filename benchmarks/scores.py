"""Count and time the proximal sampler, and check its draws. Name parts to run only those: counts, loop, calls."""

import math
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import stats

import montecert as mc
from montecert.chains.scores import Problem, plan_proximal
from montecert.chains.scores._job import Job
from montecert.chains.scores._rejection import Loop, block_noise, chain_settings
from montecert.chains.scores._score import Score
from montecert.chains.scores._split_mix import Stream, normal_pair
from montecert.densities import float64, trace


def gaussian(dimension, condition):
    """A dense precision with half its eigenvalues at each end, and the matrix that standardises draws."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    precisions = np.repeat([1 / condition, 1], dimension // 2)
    return rotation * precisions @ rotation.T, rotation * np.sqrt(precisions)


def counts():
    print("| d | Condition | Draws | Planned | Counted | Useful | Lemma's plan | Saving | Seconds | KS p |")
    print("| --- " * 10 + "|")
    for dimension, condition, draws in [(10, 2, 1000), (10, 10, 1000), (100, 2, 1000), (100, 10, 1000)]:
        precision, standardise = gaussian(dimension, condition)
        start = time.perf_counter()
        posterior = mc.sample_score(
            lambda x, precision=precision: -precision @ x,
            init=np.ones(dimension),
            strong_convexity=1 / condition,
            smoothness=1,
            draws=draws,
            seed=0,
        )
        seconds = time.perf_counter() - start
        planned, counted = posterior.plan.gradients, posterior.gradient_evaluations / draws
        problem = Problem(1 / condition, 1, dimension, "total_variation", 1e-3, 0, ())
        lemma = plan_proximal(problem, "lemma", folded=False, tuned=False).gradients
        fit = stats.kstest((posterior.draws["x"][0] @ standardise).ravel(), "norm").pvalue
        print(
            f"| {dimension} | {condition} | {draws:,} | {planned:,.0f} | {counted:,.0f} | {planned / counted:.1%} "
            f"| {lemma:,.0f} | {lemma / counted:.1f} | {seconds:.1f} | {fit:.2f} |",
            flush=True,
        )


def loop(dimension=100, condition=10, width=72):
    """One chunk on one thread, against the same gradients and random numbers with nothing else."""
    precision, generator = gaussian(dimension, condition)[0], Stream(np.random.SeedSequence(0))
    plan = mc.plan_score(strong_convexity=1 / condition, smoothness=1, dimension=dimension)
    with float64():
        score = Score(trace(lambda x: -precision @ x, (dimension,)), 1 / condition, 1, np.zeros(dimension))
        settings = chain_settings(score, plan)
        ours = Loop(score, settings, plan.clip, width, math.inf)

        def bare(field, points, seeds):
            def turn(points, seed):
                first, second = normal_pair(seed, points.shape)
                return field.gradient(first + second + points / 2), None

            return lax.scan(turn, points, seeds)[0]

        def numbers():
            return block_noise(generator, score, ours.length, width, plan.clip).seed

        points = np.zeros((dimension, width))
        floor, times = score.compile(bare, points, numbers()), []
        for _ in range(3):
            job, start = Job(None, None, width, math.inf, print), time.perf_counter()
            ours(settings, width, generator, job)
            middle = time.perf_counter()
            for _ in range(job.gradients // (ours.length * width)):
                points = floor(points, numbers()).block_until_ready()
            times.append(np.array([middle - start, time.perf_counter() - middle]) * 1e9 / job.gradients)
    whole, alone = np.median(times, axis=0)
    print(
        f"\nd = {dimension}: the loop takes {whole:,.0f} ns a gradient, its floor {alone:,.0f}: {whole / alone:.2f}\n"
    )


def calls():
    """Whole calls, with compiling, on other targets."""
    generator = np.random.default_rng(0)
    design, labels = generator.normal(size=(200, 20)) / 10, generator.integers(2, size=200)

    def logistic(x):
        return labels @ (design @ x) - jax.nn.softplus(design @ x).sum() - x @ x / 2

    def skewed(x):
        return -x / 2 - jnp.tanh(x - 1) / 2

    known = {"strong_convexity": 0.5, "smoothness": 1}
    cases = {
        "Skewed, d = 1": lambda: mc.sample_score(skewed, init=0, **known, draws=100_000, seed=0),
        "Skewed, d = 1,000": lambda: mc.sample_score(skewed, init=np.zeros(1000), **known, draws=100, seed=0),
        "Logistic, 200 rows, d = 20, proved": lambda: mc.sample_score(logistic, init=np.zeros(20), seed=0),
        "The oracle, d = 10": lambda: mc.restricted_gaussian(
            jnp.sin, centre=np.ones(10), step_size=0.04, smoothness=1, draws=1_000_000, seed=0
        ),
    }
    print("| Target | Draws | Gradients for each | Seconds |\n| --- | --- | --- | --- |")
    for name, call in cases.items():
        start, posterior = time.perf_counter(), call()
        draws, seconds = posterior.draws.count, time.perf_counter() - start
        print(f"| {name} | {draws:,} | {posterior.gradient_evaluations / draws:,.1f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    parts = {"counts": counts, "loop": loop, "calls": calls}
    for part in sys.argv[1:] or parts:
        parts[part]()
