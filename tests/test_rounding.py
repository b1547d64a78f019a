"""Where float64 runs out of digits, a fit is refused or its certificate widens. It is never wrong."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import montecert as mc

STEPS = np.arange(10.0)
OTHER = 1e4 + np.array([3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3])


@pytest.mark.parametrize("prior", ["normal(0, 1e4)", "flat"])
@pytest.mark.parametrize(
    "table",
    [
        {"y": STEPS, "x": 2000 + STEPS},
        {"y": STEPS, "x": 1e7 + STEPS},
        {"y": STEPS / 10, "x": 2000 + STEPS / 10},
        {"y": STEPS, "a": OTHER, "b": OTHER + STEPS},
    ],
)
def test_an_exact_fit_is_refused_however_its_terms_cancel(table, prior):
    for method in ("exact", "auto"):
        with pytest.raises(mc.InputError, match="exactly"):
            mc.fit("y ~ .", table, priors={"*": prior}, method=method, seed=1)


@pytest.mark.parametrize("level", [0, 1e6, 1e8, 1e12, 4e14])
def test_an_outcome_far_from_zero(level):
    values = level + 0.3 * np.random.default_rng(0).normal(size=20)
    arguments = {"data": {"y": values}, "priors": {"*": f"normal({level}, 10)"}, "seed": 1, "method": "exact"}
    if level > 1e10:
        with pytest.raises(mc.NoExactRouteError, match="constant subtracted"):
            mc.fit("se(y, 0.3) ~ 1", **arguments)
        return
    evidence = mc.fit("se(y, 0.3) ~ 1", **arguments).log_evidence()
    assert (
        evidence.lower
        <= stats.multivariate_normal(cov=0.09 * np.eye(20) + 100).logpdf(values - level)
        <= evidence.upper
    )


@pytest.mark.parametrize(("size", "rate"), [(1000, 1e10), (10, 1e13), (1, 1e13), (10, 1e6)])
def test_the_evidence_of_huge_counts(size, rate):
    counts = np.random.default_rng(0).poisson(rate, size).tolist()
    posterior = mc.fit("y ~ 1", {"y": counts}, family="poisson", priors={"*": "normal(0, 100)"}, seed=1)
    with mpmath.workdps(50):
        # The prior is all but constant across so narrow a likelihood.
        exact = (
            mpmath.loggamma(sum(counts))
            - sum(counts) * mpmath.log(size)
            - sum(mpmath.loggamma(one + 1) for one in counts)
        )
    evidence = posterior.log_evidence(confidence=0.9999)
    assert evidence.lower <= float(exact) + stats.norm.logpdf(np.log(rate), 0, 100) <= evidence.upper


@pytest.mark.parametrize("seed", range(5))
def test_billions_of_trials(seed):
    successes = np.random.default_rng(seed).binomial(10**8, 0.3, 100)
    posterior = mc.fit("p(y, 1e8) ~ 1", {"y": successes}, family="binomial", priors={"*": "flat"}, seed=seed)
    law = stats.beta(successes.sum(), 10**10 - successes.sum())
    assert stats.kstest(stats.logistic.cdf(posterior.draws["Intercept"][0]), law.cdf).pvalue > 1e-3
    with pytest.raises(mc.NoExactRouteError, match="too large for float64"):
        mc.fit("p(y * 1000, 1e11) ~ 1", {"y": successes}, family="binomial", method="exact")


def test_a_scale_far_in_the_tail_of_a_very_heavy_prior():
    values, errors = np.array([2.8, 0.8, -0.3, 0.7]), np.array([1.5, 1.0, 1.6, 1.1])
    table, priors = {"y": values, "e": errors, "g": list("abcd")}, {"1|g_sigma": "half-student-t(0.1, 1e-10)"}
    posterior = mc.fit("se(y, e) ~ 0 + (1|g)", table, priors=priors, draws=50_000, confidence=0.9999, seed=1)
    scales = np.geomspace(1e-25, 1e5, 20_001)
    masses = (
        scales
        * stats.t.pdf(scales, 0.1, 0, 1e-10)
        * stats.norm.pdf(values, 0, np.hypot(errors, scales[:, None])).prod(axis=1)
    )
    certificate = posterior.quantile("1|g_sigma", 0.95)
    assert certificate.lower < np.interp(0.95, np.cumsum(masses) / masses.sum(), scales) < certificate.upper
