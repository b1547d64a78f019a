import numpy as np
import pytest
from scipy import stats

from montecert import confidence


@pytest.mark.parametrize("successes", [0, 1, 17, 50])
def test_proportion_interval_is_clopper_pearson(successes):
    expected = stats.binomtest(successes, 50).proportion_ci(0.9)
    assert confidence.proportion_interval(successes, 50, 0.1) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("chance", [0.02, 0.3, 0.9, 1.0])
@pytest.mark.parametrize("successes", [1, 12])
def test_waiting_interval_covers_by_enumeration(chance, successes):
    failures = np.arange(3000)
    ends = np.array([confidence.waiting_interval(successes, successes + int(one), 0.1) for one in failures])
    masses = stats.nbinom.pmf(failures, successes, chance)
    assert masses[ends[:, 0] > chance].sum() <= 0.05
    assert masses[ends[:, 1] < chance].sum() <= 0.05


@pytest.mark.parametrize(("count", "level"), [(5, 0.5), (40, 0.05), (4000, 0.95), (10**6, 0.5)])
def test_quantile_ranks_are_valid_and_tight(count, level):
    low, high = confidence.quantile_ranks(count, level, 0.05)
    below = stats.binom(count, level)
    assert below.cdf(low - 1) <= 0.025 < below.cdf(low)
    assert below.sf(high - 1) <= 0.025 < below.sf(high - 2)


def test_bernstein_interval_has_the_published_radius():
    values = np.tile([0.0, 1.0], 500)
    radius = np.sqrt(2 * values.var(ddof=1) * np.log(80) / 1000) + 7 * np.log(80) / (3 * 999)
    assert confidence.bounded_mean_interval(values, 0, 1, 0.05) == pytest.approx((0.5 - radius, 0.5 + radius))


def test_log_concave_interval_restores_the_clipped_tail():
    # The pilot clips an exponential law at 2, which takes 0.135 off its mean.
    values = np.random.default_rng(1).standard_exponential(200_000)
    lower, upper = confidence.log_concave_mean_interval(values, np.linspace(0, 2, 100), 0.05)
    assert lower < 1 < upper < 1.06


def test_too_few_draws_leave_the_mean_open():
    values = np.random.default_rng(2).standard_normal(20)
    assert confidence.log_concave_mean_interval(values[10:], values[:10], 0.05) == (-np.inf, np.inf)
