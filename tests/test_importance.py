"""Certificates from log weights: known values, coverage, widths and refusals."""

import math
import subprocess
import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from weight_laws import LAWS, cost_of, log_weights_of

from montecert import Certificate, InputError
from montecert.confidence import Atoms
from montecert.importance import Accumulator, cost_factor, expectation, log_normaliser, pareto_k
from montecert.importance._limits import Limits

X, F = np.log(np.repeat([4.0, 8.0, 12.0, 16.0], 250)), np.repeat([0, 0, 1, 1], 250)
# The ratio of the baseline's ends at delta = 0.05.
BASELINE_FACTOR = (1.05 / 0.95) ** 3


def ends(certificate):
    return [certificate.lower, certificate.upper]


def holds(certificate, truth):
    return certificate.lower <= truth <= certificate.upper


@pytest.mark.parametrize("offset", [0.0, -1e5, 1e5])
@pytest.mark.parametrize(
    ("log_weights", "ratio", "weight", "expected"),
    [
        (X, 2, None, [9.502549, 10.499923]),
        (X, None, 16, [9.502549, 10.502259]),
        (X, 1.6, None, [10, 10.508667]),
        (X, None, None, [9.534296, math.inf]),
        (np.zeros(50), 10, None, [0.879315, math.inf]),
        (np.zeros(100), 10, None, [0.937533, 2.497869]),
    ],
)
def test_normaliser_has_its_known_values(log_weights, ratio, weight, expected, offset):
    found = log_normaliser(
        log_weights + offset, ratio_bound=ratio, log_weight_bound=weight and math.log(weight) + offset
    )
    assert np.exp(np.subtract(ends(found), offset)) == pytest.approx(expected, abs=2e-6)
    assert found.grade == "assumed"


def test_expectation_has_its_known_value():
    assert ends(expectation(X, F, log_weight_bound=math.log(16))) == pytest.approx([0.649429, 0.746048], abs=1e-6)
    moved = expectation(X, 10 * F - 4, within=(-4, 6), log_weight_bound=math.log(16))
    assert ends(moved) == pytest.approx([2.49429, 3.46048], abs=1e-5)
    assert ends(expectation(X, F, ratio_bound=2)) == pytest.approx([0.649, 0.746], abs=0.005)
    assert ends(expectation(X, F)) == [0, 1]
    # A ratio bound costs a tenth of the level, even where it adds nothing.
    charged = expectation(X, F, log_weight_bound=math.log(16), confidence=0.955)
    assert ends(expectation(X, F, log_weight_bound=math.log(16), ratio_bound=50)) == pytest.approx(ends(charged))


def test_cost_factor_is_as_narrow_as_a_bettor_who_learns_from_batches():
    found = cost_factor(X, ratio_bound=2)
    assert ends(found) == pytest.approx([1.17207, 1.23042], abs=0.009)
    assert Certificate.from_json(found.to_json()) == found


def wealth(gains):
    stakes = np.array([0.95, 0.75, *2.0 ** -np.arange(1, 15)])
    return np.exp(np.log1p(np.outer(stakes, gains)).sum(axis=1).clip(max=100)).mean()


@pytest.mark.parametrize(("ratio", "weight"), [(8, None), (None, 8)])
def test_limits_are_rejected_by_the_plain_bets_at_every_normaliser(ratio, weight):
    """The documented bets, on the weights themselves: no bins, no cells and no tangents."""
    generator, bounds = np.random.default_rng(0), {"ratio_bound": ratio, "log_weight_bound": weight and np.log(weight)}
    weights = generator.exponential(size=1500).clip(max=5)
    logs, values = np.log(weights), (weights > 1) * generator.random(len(weights))
    normalisers = np.exp(np.linspace(*ends(log_normaliser(logs, confidence=0.995, **bounds)), 25))
    pairs = [(normaliser, weight or ratio * normaliser) for normaliser in normalisers]
    (least, most), (rise, fall) = ends(cost_factor(logs, **bounds)), ends(expectation(logs, values, **bounds))

    def against_most(normaliser, ceiling, step):
        slope = 2 ** (-step / 2)
        mean, greatest = 1 - 2 * slope + slope**2 * most, max(1, (slope * ceiling / normaliser - 1) ** 2)
        if greatest <= mean:
            return 0
        return (
            2 / (step + 2) / (step + 3) * wealth((mean - (slope * weights / normaliser - 1) ** 2) / (greatest - mean))
        )

    below = min(wealth((weights / (one * least) - 1) ** 2 / (1 - 1 / least) - 1) for one in normalisers)
    above = min(sum(against_most(*pair, step) for step in range(6)) for pair in pairs)
    assert 1 <= below * 0.0225 < 2
    assert 1 <= above * 0.0225 < 2
    for side, mean in ((values, rise), (1 - values, 1 - fall)):
        weakest = min(wealth(weights * (side - mean) / (ceiling * mean)) for _, ceiling in pairs)
        assert 1 <= weakest * (0.0225 if ratio else 0.025) < 1.4


def test_each_bound_gives_what_it_can():
    assert 1.17 < cost_factor(X).lower < 1.2 < cost_factor(X, log_weight_bound=math.log(16)).upper < 1.24
    assert cost_factor(X).upper == math.inf
    loose = {"ratio_bound": 50, "log_weight_bound": math.log(500)}
    for tight in ({"ratio_bound": 2}, {"log_weight_bound": math.log(20)}):
        assert cost_factor(X, **loose | tight).upper < 1.25 < cost_factor(X, **loose).upper
    # With few weights, the ceiling is the weight bound over the normaliser's lower limit.
    assert 16 / 10 < cost_factor(X[::50], log_weight_bound=math.log(16)).upper < 16 / 4


def test_equal_weights_under_a_ratio_of_one():
    assert ends(cost_factor([3.0] * 4, ratio_bound=1)) == [1, 1]
    assert ends(log_normaliser([3.0] * 4, ratio_bound=1)) == pytest.approx([3, 3], abs=1e-8)


@pytest.mark.parametrize(("ratio", "count", "miss"), [(1.6, 10**4, 0.05696), (10, 10**6, 0.101)])
def test_baseline_is_the_inverted_theorem(ratio, count, miss):
    """Both cases have delta = 0.1 and an estimate of 1.2, whose interval (0.883636, 1.613333) is then cut."""
    found = cost_factor(np.tile(X, count // 1000), ratio_bound=ratio, confidence=1 - miss, method="chebyshev")
    assert ends(found) == pytest.approx([1, min(ratio, 1.613333)], abs=1e-6)
    assert found.theorem.endswith("relative error 0.1")


def test_baseline_has_a_lower_end_and_is_trivial_for_few_draws():
    log_weights = np.tile([0.0, -np.inf], 5000)
    found = cost_factor(log_weights, ratio_bound=3, confidence=0.7, method="chebyshev")
    assert ends(found) == pytest.approx([2 * 0.9**2 / 1.1, 2 * 1.1**2 / 0.9])
    assert ends(cost_factor(log_weights[:50], ratio_bound=3, method="chebyshev")) == [1, 3]


@pytest.mark.parametrize("method", ["chebyshev", "betting"])
def test_misses_over_a_whole_product_space(method):
    """Every sequence of 150 draws from two points is covered, by its count of the heavier one."""
    chance, heavy, count, miss = 0.8, 1.2, 150, 0.9
    light = (1 - chance * heavy) / (1 - chance)
    truth, missed, widest = chance * heavy**2 + (1 - chance) * light**2, 0.0, 0.0
    for heavies in range(count + 1):
        log_weights, likelihood = (
            np.log([heavy] * heavies + [light] * (count - heavies)),
            stats.binom.pmf(heavies, count, chance),
        )
        try:
            found = cost_factor(log_weights, ratio_bound=heavy, confidence=1 - miss, method=method)
        except InputError:
            missed += likelihood
            continue
        missed += likelihood * (not holds(found, truth))
        if method == "chebyshev":
            weights, delta = np.exp(log_weights), math.sqrt((heavy + heavy**3) / (count * miss))
            estimate = np.mean(weights**2) / np.mean(weights) ** 2
            inside = (1 - delta) * truth / (1 + delta) ** 2 < estimate < (1 + delta) * truth / (1 - delta) ** 2
            assert holds(found, truth) == inside
            assert ends(found) == pytest.approx(
                np.clip(
                    [estimate * (1 - delta) ** 2 / (1 + delta), estimate * (1 + delta) ** 2 / (1 - delta)], 1, heavy
                )
            )
        widest = max(widest, found.upper)
    assert 0 < missed <= miss
    assert widest == heavy


@pytest.mark.parametrize(
    ("law", "ratio", "count"),
    [*((law, 2, 160) for law in LAWS), *((law, 10, 16_160) for law in LAWS), ("two-point", 100, 30_000)],
)
def test_baseline_width_from_500_times_fewer_draws(law, ratio, count):
    generator = np.random.default_rng(0)
    found = [cost_factor(log_weights_of(law, ratio, count, generator), ratio_bound=ratio) for _ in range(3)]
    assert np.median([one.upper / one.lower for one in found]) <= BASELINE_FACTOR
    assert all(holds(one, cost_of(law, ratio)) for one in found)


@pytest.mark.parametrize("bound", ["ratio", "weight"])
def test_chance_of_ever_missing_under_continuous_watching(bound):
    """The weights have two values, so the chance of each path that leaves the intervals is summed exactly."""
    chance, heavy, miss, alive = 0.25, 3.0, 0.8, np.ones(1)
    weights = np.array([heavy, (1 - chance * heavy) / (1 - chance)])
    truth = np.array([chance, 1 - chance]) @ weights**2
    for count in range(1, 41):
        alive = np.convolve(alive, [1 - chance, chance])
        for order in (1, -1):
            for heavies in np.flatnonzero(alive)[::order]:
                masses = np.array([heavies, count - heavies], float)
                values, top = weights[masses > 0], weights[masses > 0].max()
                atoms = Atoms(values / top, masses[masses > 0], np.arange(len(values)), values / top)
                ceiling = heavy * (1 + 1e-9)
                limits = Limits(atoms, *((ceiling, math.inf) if bound == "ratio" else (math.inf, ceiling / top)))
                lower, upper = limits.cost(miss)
                if lower <= truth <= upper:
                    break
                alive[heavies] = 0
    assert 0 < 1 - alive.sum() <= miss


def test_an_unseen_huge_weight_stays_inside_the_intervals():
    """One weight in 10,000 is 5,000, and carries half the mass. Most samples of 1,000 hold none."""
    seen = np.full(1000, math.log(0.5 / 0.9999))
    for bound in ({"ratio_bound": 5000}, {"log_weight_bound": math.log(5000)}, {}):
        assert holds(cost_factor(seen, **bound), 2500.25)
        assert holds(log_normaliser(seen, **bound), 0)
        assert holds(expectation(seen, np.zeros(1000), **bound), 0.5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.integers(0, 999), st.floats(-1e5, 1e5), st.floats(0.01, 30), st.sampled_from([None, 1, 4]), st.integers(1, 400)
)
def test_intervals_hold_the_truth_whatever_the_order_batches_and_offset(seed, offset, spread, slack, count):
    generator = np.random.default_rng(seed)
    ratios, values = np.exp(spread * generator.normal(size=6)) * (np.arange(6) > 0), generator.random(6)
    ratios /= ratios.mean()
    points = np.append(generator.integers(6, size=count), ratios.argmax())
    with np.errstate(divide="ignore"):
        log_weights = np.log(ratios)[points]
    bounds = {"ratio_bound": slack and slack * ratios.max(), "confidence": 1 - 1e-6}
    accumulator = Accumulator(ranges={"f": (0, 1)}, **bounds)
    for batch in np.array_split(np.argsort(log_weights), 7):
        accumulator.add(log_weights[batch] + offset, {"f": values[points[batch]]})
    assert holds(accumulator.log_normaliser(), offset)
    assert holds(accumulator.expectation("f"), np.mean(ratios * values))
    assert holds(streamed := accumulator.cost_factor(), np.mean(ratios**2))
    assert ends(streamed) == pytest.approx(ends(cost_factor(log_weights, **bounds)), rel=1e-3)
    weights = ratios[points]
    plain = [offset + math.log(weights.mean()), np.mean(weights**2) / weights.mean() ** 2]
    assert list(accumulator.estimates.values()) == pytest.approx([*plain, np.average(values[points], weights=weights)])


def test_memory_does_not_grow_with_the_stream():
    generator, accumulator, held = np.random.default_rng(0), Accumulator(ratio_bound=10), []
    tracemalloc.start()
    for _ in range(20):
        accumulator.add(log_weights_of("smooth", 10, 100_000, generator))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[0] + 100_000
    found = accumulator.cost_factor()
    assert holds(found, cost_of("smooth", 10))
    assert found.upper < 1.01 * found.lower


def test_a_stream_may_start_with_nothing_and_survives_a_refused_batch():
    accumulator = Accumulator(ratio_bound=3, log_weight_bound=1, ranges={"f": (0, 2)})
    accumulator.add([], {"f": []})
    accumulator.add([-math.inf], {"f": [1]})
    assert [ends(accumulator.cost_factor()), ends(accumulator.expectation("f"))] == [[1, 3], [0, 2]]
    assert ends(accumulator.log_normaliser()) == [-math.inf, 1]
    for log_weights, values in (([0, 2], [1, 1]), ([0, 0], [1, 3]), ([0, 0], [1]), ([0, 0], [1, math.nan])):
        with pytest.raises(InputError):
            accumulator.add(log_weights, {"f": values})
    with pytest.raises(InputError, match="names"):
        accumulator.add([0.0])
    assert accumulator.count == 1


def test_slight_weights_share_a_bin_and_barely_widen_the_cost_factor(monkeypatch):
    points = np.random.default_rng(0).normal(0, 2, 3000)
    quick = cost_factor(log_weights := -3 * points**2 / 8, ratio_bound=2)
    monkeypatch.setattr("montecert.importance._limits.replace", lambda limits, atoms: limits)
    full = cost_factor(log_weights, ratio_bound=2)
    assert holds(quick, 4 / math.sqrt(7))
    assert ends(quick) == pytest.approx(ends(full), abs=0.01 * (full.upper - full.lower))


def test_bfloat16_weights_may_touch_a_tight_bound():
    assert holds(log_normaliser(jnp.full(100, 0.3, jnp.bfloat16), log_weight_bound=0.3), 0.3)


def test_float32_weights_may_touch_a_tight_bound():
    single = np.float32(X + 0.3)
    assert single.max() > np.float64(bound := float(single.max()) - 1e-7)
    assert holds(log_normaliser(single, log_weight_bound=bound, ratio_bound=1.6), math.log(10) + 0.3)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k_finds_the_tail(shape):
    found = pareto_k(np.log(stats.genpareto(shape).rvs(50_000, random_state=0)) - 1e5)
    assert holds(found, shape)
    centre = found.lower / 2 + found.upper / 2
    radius = 1.96 * max(1 + centre, 1) / math.sqrt(671) + abs(centre - 0.5) * 10 / 671
    assert found.upper - found.lower == pytest.approx(2 * radius, rel=0.1)
    assert found.grade == "estimated"


def test_pareto_k_is_open_without_a_tail():
    assert ends(pareto_k(X)) == ends(pareto_k([0.0, 1.0])) == [-math.inf, math.inf]


@pytest.mark.parametrize("method", ["betting", "chebyshev"])
@pytest.mark.parametrize(
    ("log_weights", "options", "message"),
    [
        ([0, math.nan], {}, "NaN at position 1"),
        ([math.inf, 0], {}, r"\+inf at position 0"),
        ([-math.inf] * 3, {}, "no finite"),
        ([], {}, "no finite"),
        ([[0, 1], [1, 0]], {}, "flat"),
        (["0"], {}, "real numbers"),
        ([1j], {}, "real numbers"),
        (X, {"ratio_bound": 0.99}, "at least 1"),
        (X, {"ratio_bound": math.nan}, "finite"),
        (X, {"ratio_bound": [1, [2]]}, "ratio_bound"),
        (X, {"ratio_bound": 1.2}, "refute the ratio bound"),
        ([0, 0, 0, 0.1], {"ratio_bound": 1}, "refute the ratio bound"),
        (np.append(X, 12), {}, "refute the ratio bound"),
        (X, {"log_weight_bound": 2.7}, "refutes the bound"),
        (X, {"confidence": 1}, "confidence"),
        (X, {"method": "chebychev"}, "Did you mean"),
    ],
)
def test_refusals(log_weights, options, message, method):
    with pytest.raises(InputError, match=message):
        cost_factor(log_weights, **{"ratio_bound": 2, "method": method} | options)


def test_baseline_needs_a_ratio_bound():
    with pytest.raises(InputError, match="needs ratio_bound"):
        cost_factor(X, log_weight_bound=3, method="chebyshev")


def test_weights_need_no_jax():
    code = "import sys; from montecert import importance as i; i.cost_factor([0]); i.sample([0]); print(*sys.modules)"
    assert not {"jax", "pandas"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
