"""Draws per second after set-up, for the same model and priors in both tools."""

import contextlib
import logging
import statistics
import time
from unittest.mock import patch

import numpy as np
from bambi_model import build_model

import montecert as mc
from montecert.runs import _exact

# Each timed stretch of sampling lasts about this many seconds.
_SECONDS = 2.0


def our_rate(case):
    """Independent draws per second from the moment the envelope is ready, and the last posterior."""
    draws, rates, starts, drive = 4000, [], [], _exact.drive

    def marked(*arguments):
        starts.append(time.perf_counter())
        return drive(*arguments)

    for seed in range(4):
        with patch.object(_exact, "drive", marked):
            posterior = mc.fit(case.formula, case.frame, family=case.family, link=case.link, draws=draws, seed=seed)
        rates.append(draws / (time.perf_counter() - starts.pop()))
        draws = int(np.clip(rates[0] * _SECONDS, 4000, 2 * 10**7 // len(posterior.draws.positions)))
    return statistics.median(rates[1:]), posterior


def _run_peer(compiled, adaptation):
    """Draws per second while both chains are past warm-up, and those draws."""
    import nutpie

    marks = []

    def mark(chains):
        if all(chain.finished_draws and not chain.tuning for chain in chains):
            marks.append((time.perf_counter(), sum(chain.finished_draws for chain in chains)))

    sampler = nutpie.sample(
        compiled,
        draws=10**6,
        chains=2,
        cores=2,
        seed=1,
        adaptation=adaptation,
        progress_bar=False,
        progress_callback=mark,
        save_warmup=False,
        blocking=False,
    )
    while not (marks and time.perf_counter() - marks[0][0] > 2 * _SECONDS):
        # Unlike sleeping, waiting raises if the sampler has failed.
        with contextlib.suppress(TimeoutError):
            sampler.wait(timeout=0.1)
    seconds, draws = np.subtract(marks[-1], marks[0])
    # The slower chain is padded with NaN.
    return draws / seconds, sampler.abort().posterior.to_dataset().dropna("draw")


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
        model = build_model(case.formula, case.frame, case.family, posterior.priors, noncentered, case.link)
        compiled = nutpie.compile_pymc_model(model, var_names=names)
        for adaptation in ("diag", "low_rank"):
            rate, trace = _run_peer(compiled, adaptation)
            sizes = arviz.ess(trace, var_names=names)
            gap = max(
                abs(float(trace[name].mean()) - posterior.draws[name].mean()) / posterior.draws[name].std()
                for name in names
                if posterior.draws[name].ndim == 2
            )
            setting = adaptation.replace("_", "-") + ("" if noncentered else ", centred")
            share = min(float(sizes[name].min()) for name in names) / (2 * trace.sizes["draw"])
            results.append((rate * share, setting, gap))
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
