"""Draws per second after set-up, for the same model and priors in both tools."""

import logging
import re
import statistics
import time

import numpy as np

import montecert as mc

# Each timed stretch of sampling lasts about this many seconds.
_SECONDS = 2.0


def our_rate(case):
    """Independent draws per second from the moment the envelope is ready, and the last posterior."""
    draws, rates = 4000, []
    for seed in range(4):
        marks = []
        posterior = mc.fit(
            case.formula,
            case.frame,
            family=case.family,
            link=case.link,
            draws=draws,
            seed=seed,
            progress=lambda line, marks=marks: marks.append(time.perf_counter()),
        )
        rates.append(draws / (time.perf_counter() - marks[0]))
        draws = int(np.clip(rates[0] * _SECONDS, 4000, 100_000))
    return statistics.median(rates[1:]), posterior


def _peer_model(case, priors, noncentered):
    import bambi

    def prior(name):
        numbers = [float(number) for number in re.search(r"\((.*)\)", priors[name])[1].split(",")]
        if len(numbers) == 1:
            return bambi.Prior("HalfNormal", sigma=numbers[0])
        return bambi.Prior("Normal", mu=numbers[0], sigma=numbers[1])

    given = {name: prior(name) for name in priors if "|" not in name}
    for name in priors.keys() - given.keys():
        given[name.removesuffix("_sigma")] = bambi.Prior("Normal", mu=0, sigma=prior(name))
    model = bambi.Model(
        case.formula, case.frame, family=case.family, link=case.link, priors=given, noncentered=noncentered
    )
    model.build()
    return model.backend.model


def _timed_peer(compiled, adaptation, draws):
    import nutpie

    start = time.perf_counter()
    trace = nutpie.sample(
        compiled,
        draws=draws,
        chains=2,
        cores=2,
        seed=1,
        adaptation=adaptation,
        progress_bar=False,
        save_warmup=False,
    )
    return time.perf_counter() - start, trace


def _sampling_time(compiled, adaptation):
    """The seconds that a long run spends after warm-up, which a short run with the same seed measures."""
    warm_up = _timed_peer(compiled, adaptation, 2)[0]
    if warm_up < _SECONDS:
        warm_up = statistics.median(_timed_peer(compiled, adaptation, 2)[0] for _ in range(3))
    draws = 2000
    while True:
        seconds, trace = _timed_peer(compiled, adaptation, draws)
        if seconds - warm_up > max(_SECONDS, warm_up / 4):
            return seconds - warm_up, trace.posterior
        draws *= 4


def peer_rate(case, posterior):
    """nutpie's best effective draws per second, its setting, and the largest gap between means, in sds.

    Compiling and warm-up are not counted. The effective size is the least bulk ESS of any parameter.
    """
    import arviz
    import nutpie

    logging.disable(logging.WARNING)
    names = [name for name in posterior.draws if name != "Intercept"]
    results = []
    for noncentered in (True, False) if "|" in case.formula else (True,):
        model = _peer_model(case, posterior.priors, noncentered)
        compiled = nutpie.compile_pymc_model(model, var_names=names)
        for adaptation in ("diag", "low_rank"):
            seconds, trace = _sampling_time(compiled, adaptation)
            sizes = arviz.ess(trace, var_names=names)
            gap = max(
                abs(float(trace[name].mean()) - posterior.draws[name].mean()) / posterior.draws[name].std()
                for name in names
                if posterior.draws[name].ndim == 2
            )
            setting = adaptation.replace("_", "-") + ("" if noncentered else ", centred")
            results.append((min(float(sizes[name].min()) for name in names) / seconds, setting, gap))
    return max(results)


def compare_rates(cases, target):
    print("| Table | Rows | Parameters | Route | Draws/s | nutpie ESS/s | Ratio | Target | Gap of means, sd |")
    print("| --- " * 9 + "|")
    for case in cases:
        ours, posterior = our_rate(case)
        theirs, setting, gap = peer_rate(case, posterior)
        print(
            f"| {case.name} | {posterior.rows:,} | {len(posterior.draws.positions)} | {posterior.method} "
            f"| {ours:,.0f} | {theirs:,.0f} ({setting}) | {ours / theirs:.1f} | {target} | {gap:.2f} |",
            flush=True,
        )
