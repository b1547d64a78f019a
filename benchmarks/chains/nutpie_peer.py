"""nutpie on PyMC's numba code or on a JAX function."""

import contextlib
import threading

import numpy as np
import nutpie

from .job import CORES, kept_length
from .targets import flat_target, pymc_model


def _compile_numba(job):
    model, names = pymc_model(job)
    return nutpie.compile_pymc_model(model, var_names=names), lambda draws: {name: draws[name] for name in names}


def _compile_jax(job):
    import jax
    from nutpie.compiled_pyfunc import from_pyfunc

    target = flat_target(job)
    gradient = jax.jit(jax.value_and_grad(target.log_density))

    def evaluate(point):
        value, slope = gradient(point)
        return float(np.asarray(value)), np.asarray(slope)

    compiled = from_pyfunc(
        len(target.centre),
        lambda: evaluate,
        lambda *_: lambda point: {"point": point},
        [np.dtype("float64")],
        [target.centre.shape],
        ["point"],
        make_initial_point_fn=target.starts,
    )
    return compiled, lambda draws: target.constrain(draws["point"])


def _settings(job, dimension):
    settings = {"target_accept": job.acceptance, "draws": min(10**6, 10**8 // dimension)}
    if "low-rank" in job.sampler:
        settings["adaptation"] = "low_rank"
    return settings


def run(job, stopwatch):
    # Chains that call Python queue for the interpreter's lock. So one runs alone, and is credited
    # with the draws of a second process that would run beside it at no cost.
    compile_model, running = (_compile_jax, 1) if job.sampler.endswith("jax") else (_compile_numba, CORES)
    compiled, constrain = compile_model(job)
    first, done = [], threading.Event()

    def watch(chains):
        if done.is_set() or not all(chain.finished_draws and not chain.tuning for chain in chains):
            return
        counts = np.sum([(chain.finished_draws, chain.total_num_steps, chain.divergences) for chain in chains], axis=0)
        if not first:
            stopwatch.ready()
            first.append(counts)
        draws, gradients, divergences = ((counts - first[0]) * CORES // running).tolist()
        stopwatch.record |= {"divergences": divergences, "gradients": gradients}
        if stopwatch.count(CORES, draws) or any(chain.finished_draws == chain.total_draws for chain in chains):
            done.set()

    sampler = nutpie.sample(
        compiled,
        chains=running,
        cores=running,
        seed=job.seed,
        progress_bar=False,
        progress_callback=watch,
        progress_rate=20,
        save_warmup=False,
        blocking=False,
        **_settings(job, compiled.n_dim),
    )
    trace = None
    while trace is None and not done.is_set():
        # Unlike sleeping, waiting raises if the sampler has failed.
        with contextlib.suppress(TimeoutError):
            trace = sampler.wait(timeout=0.1)
    posterior = (sampler.abort() if trace is None else trace).posterior.to_dataset()
    # The slower chain is padded with NaN.
    posterior = posterior.isel(draw=slice(kept_length(running, compiled.n_dim))).dropna("draw")
    return constrain({name: values.to_numpy() for name, values in posterior.items()})
