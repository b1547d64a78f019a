"""Certified attention against dense attention in extended precision."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from montecert import Certificate, InputError
from montecert.importance import AttentionIndex

FORMATS = [np.float16, jnp.bfloat16, np.float32, np.float64]


def cache(length, channels=32, *, heads=(), seed=0, dtype=np.float64):
    random = np.random.default_rng(seed)
    keys, values = random.normal(size=(2, *heads, length, channels))
    return keys.astype(dtype), (values + 0.4).astype(dtype)


def queries(*shape, spread=2.5):
    return np.random.default_rng(1).normal(size=shape) * spread / np.sqrt(shape[-1])


def dense(keys, values, query, visible=True):
    keys, values, query = (
        np.asarray(array).astype(np.float64).astype(np.longdouble) for array in (keys, values, query)
    )
    scores = np.where(visible, query @ keys.mT, -np.inf)
    weights = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -9000))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


def holds(result, truth, truth_error=0):
    distance, size = (np.sqrt((vector**2).sum(axis=-1)) for vector in (result.output - truth, truth))
    return np.all(distance <= (result.relative_error + truth_error) * size)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("confidence", [0.99, 1])
def test_one_row(dtype, confidence):
    keys, values = cache(8192, 64, dtype=dtype)
    query = queries(64, spread=4)
    row = AttentionIndex(keys, values).attend(query, tolerance=0.1, confidence=confidence, seed=0)
    certificate = row.certificate
    assert holds(row, dense(keys, values, query))
    assert (certificate.lower, certificate.confidence, certificate.grade) == (0, confidence, "proved")
    assert 0.03 < certificate.upper == row.relative_error <= 0.1
    assert Certificate.from_json(certificate.to_json()) == certificate
    assert isinstance(row.read_fraction, float)
    assert row.read_fraction < (0.45 if confidence == 1 else 0.3)
    assert isinstance(row.cost_factor, float)
    assert (row.output.dtype, row.output.shape) == (np.float64, (64,))
    assert not row.exact


def test_tighter_demands_read_more():
    index, query = AttentionIndex(*cache(4096)), queries(20, 32)
    demands = [(0.2, 0.9), (0.1, 0.9), (0.1, 0.9999), (0.1, 1), (0.01, 1)]
    shares = [index.attend(query, tolerance=t, confidence=c, seed=0).read_fraction.mean() for t, c in demands]
    assert np.all(np.diff(shares) > 0)


def test_seeds():
    index, query = AttentionIndex(*cache(2000)), queries(32)

    def output(**options):
        return index.attend(query, tolerance=0.2, **options).output.tolist()

    assert output(seed=1) == output(seed=1) != output(seed=2)
    assert output() != output()
    assert output(confidence=1, seed=1) == output(confidence=1.0, seed=2)


def test_one_seed_gives_each_query_its_own_draws():
    keys, values = cache(2000)
    index = AttentionIndex(keys * 0, values)
    first, second = (index.attend(queries(32) * scale, tolerance=0.2, seed=1).output for scale in (1, 2))
    assert np.abs(first - second).max() > 0.01


def test_lists_and_jax_arrays():
    keys, values = np.random.default_rng(0).integers(-3, 5, (2, 300, 5))
    query = [0.5, -1, 0.25, 0, 1]
    outputs = [
        AttentionIndex(kind(keys), kind(values)).attend(query, tolerance=0.1, seed=0).output
        for kind in (np.asarray, np.ndarray.tolist, lambda array: jnp.asarray(array, jnp.bfloat16))
    ]
    assert outputs[0].tolist() == outputs[1].tolist() == outputs[2].tolist()


def test_the_index_keeps_its_own_copy():
    keys, values = cache(500)
    index, truth = AttentionIndex(keys, values), dense(keys, values, queries(32))
    keys[:], values[:] = 0, 0
    assert holds(index.attend(queries(32), tolerance=0.1, seed=0), truth)


@pytest.mark.parametrize("confidence", [0.999, 1])
def test_batches_of_grouped_causal_heads(confidence):
    keys, values = cache(200, 12, heads=(2, 2))
    values, query = values[..., :7], queries(2, 6, 190, 12, spread=4)
    rows = AttentionIndex(keys, values).attend(query, tolerance=0.1, confidence=confidence, causal=True, seed=0)
    truth = dense(keys.repeat(3, axis=1), values.repeat(3, axis=1), query, np.tri(190, 200, 10, dtype=bool))
    assert rows.output.shape == (2, 6, 190, 7)
    assert holds(rows, truth)
    assert rows.certificate.upper == rows.relative_error.max() <= 0.1
    assert rows.exact[..., :54].all()
    assert not rows.exact[..., -1].any()
    assert (rows.read_fraction[:, 0] == rows.read_fraction[:, 2]).all()
    assert rows[1, 4, 150].certificate.upper == rows.relative_error[1, 4, 150]
    assert np.array_equal(rows[..., 3].output, rows.output[:, :, 3])


def test_a_group_shares_its_reads():
    keys, values = cache(4096, heads=(1,))
    query = queries(4, 32)
    together = AttentionIndex(keys, values).attend(query, tolerance=0.1, seed=0).read_fraction
    apart = AttentionIndex(keys[0], values[0]).attend(query, tolerance=0.1, seed=0).read_fraction
    assert apart.max() < together[0] < 0.7 * apart.sum()


def test_bytes_are_counted():
    # One key holds all the weight. A block of 64 has 2048 bytes of codes, 256 of ranges and 192 of norms.
    keys, values = cache(1024, 64, dtype=np.float16)
    keys[5] = 4
    row = AttentionIndex(keys, values).attend(np.full(64, 0.2), tolerance=0.1, confidence=1)
    assert row.read_fraction == pytest.approx((16 * 2496 + 1024 + 256) / (1024 * 256))


def test_append_while_decoding():
    keys, values = cache(1200, 16, heads=(2,), dtype=np.float32)
    keys[:, 700:] *= 3
    query, index, length = queries(4, 16), AttentionIndex(keys[:, :1], values[:, :1]), 1
    for count in [1, 61, 1, 1, 1, 600, 1, 40, 1, 400, 1, 1, 90]:
        new = length if count == 1 else slice(length, length + count)
        index.append(keys[:, new], values[:, new])
        length += count
        rows = index.attend(query, tolerance=0.1, seed=0)
        truth = dense(keys[:, :length], values[:, :length], query.reshape(2, 2, 16)).reshape(4, 16)
        assert len(index) == length
        assert holds(rows, truth)
        assert rows.certificate.upper <= 0.1
    assert rows.read_fraction.max() < 0.3


def test_a_refused_append_changes_nothing():
    index = AttentionIndex(*cache(10, 2, dtype=np.float16))
    for keys, values, message in [
        ([1, 2], [np.nan, 1], "finite"),
        ([0.1, 2], [1, 1], "would be rounded"),
        ([1e6, 2], [1, 1], "would be rounded"),
        ([1, 2, 3], [1, 1], "shaped"),
        ([[1, 2], [3, 4]], [1, 1], "2 new keys but 1"),
    ]:
        with pytest.raises(InputError, match=message):
            index.append(keys, values)
    index.append([0.5, 2], [1, 1])
    assert len(index) == 11


def test_cost_factor_is_one_when_the_scan_is_exact():
    keys = np.tile(np.arange(16.0)[:, None], (64, 8))
    row = AttentionIndex(keys, cache(1024)[1]).attend(np.full(8, 0.05), tolerance=0.1, seed=0)
    assert row.cost_factor == pytest.approx(1, abs=0.03)


def test_exact_when_sampling_cannot_certify():
    keys, values = cache(1000)
    for centre, tolerance in [(0, 1e-9), (dense(keys, values, queries(32)).astype(float) - 1e-5, 0.1)]:
        row = AttentionIndex(keys, values - centre).attend(queries(32), tolerance=tolerance, seed=0)
        assert row.exact
        assert row.read_fraction > 1
        assert row.relative_error < tolerance
        assert holds(row, dense(keys, values - centre, queries(32)))


@pytest.mark.parametrize("gap", [0, 1e-20, 1e-200])
def test_an_output_that_cancels_meets_the_tolerance(gap):
    keys, values = np.tile([[1, gap], [1, -gap]], (100, 1)), np.tile([[1.0], [-1.0]], (100, 3))
    row = AttentionIndex(keys, values).attend([3, 1], tolerance=1e-9, seed=0)
    assert row.exact
    assert row.certificate.upper <= 1e-9
    assert row.output == pytest.approx([np.tanh(gap)] * 3, rel=row.certificate.upper, abs=0)


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_tolerance_below_float64_rounding_is_met(dtype):
    keys, values = cache(66, 4, dtype=dtype)
    rows = AttentionIndex(keys, values).attend(queries(3, 4), tolerance=1e-15, causal=True)
    assert rows.certificate.upper <= 1e-15
    truth = dense(keys, values, queries(3, 4), np.tri(3, 66, 63, dtype=bool))
    assert (np.linalg.norm(rows.output - truth, axis=1) < 1e-15 * np.linalg.norm(truth, axis=1)).all()


def test_an_output_that_underflows_is_refused():
    with pytest.raises(InputError, match="too near zero"):
        AttentionIndex([[0], [-1000]], [[0], [1]]).attend([1], tolerance=0.1)


@pytest.mark.parametrize("length", [1, 65, 300])
@pytest.mark.parametrize("value", [0, 3])
def test_constant_caches(length, value):
    row = AttentionIndex(np.full((length, 4), 0.1), np.full((length, 2), value)).attend([1, 0, 2, 3], tolerance=0.1)
    assert row.output == pytest.approx([value, value], rel=1e-13)
    assert row.certificate.upper <= 0.1


@settings(max_examples=100)
@given(
    st.sampled_from([1, 2, 65, 130, 700]),
    st.sampled_from([1, 3, 8, 20]),
    st.sampled_from([1e-90, 1e-40, 1e-8, 1, 1e7, 1e30, 1e90]),
    st.sampled_from([1e-300, 1e-160, 1e-40, 1e-15, 1, 1e7, 1e30, 1e90]),
    st.sampled_from([0, 0.1, 3, 30, 1e3, 1e6]),
    st.sampled_from([0, 100]),
    st.sampled_from([1 - 1e-9, 1]),
    st.integers(0, 1000),
)
def test_any_scale(length, channels, key_scale, value_scale, spread, offset, confidence, seed):
    keys, values = cache(length, channels, seed=seed)
    keys[:, 1::3] = 0.3
    keys, values = (keys + offset) * key_scale, values * value_scale
    query = queries(3, channels, spread=spread) / key_scale
    rows = AttentionIndex(keys, values).attend(query, tolerance=0.1, confidence=confidence, seed=seed)
    # The least values go to decimal arithmetic, which is more accurate than `dense`.
    assert holds(rows, dense(keys, values, query), 1e-12 * (value_scale < 1e-140))
    assert rows.certificate.upper <= 0.1


@pytest.mark.parametrize(
    ("keys", "values", "message"),
    [
        ([[1, np.nan]], [[1]], r"keys must be finite, but entry \(0, 1\) is nan"),
        ([[1]], np.array([[np.inf]], jnp.bfloat16), "values must be finite"),
        ([[1]], [[1e200]], "Rescale"),
        ([[1], [2]], [[1]], "differ only"),
        ([1, 2], [1, 2], "shaped"),
        (np.ones((0, 3)), np.ones((0, 3)), "empty"),
        ([[1j]], [[1]], "real"),
        ([["a"]], [[1]], "real"),
        ([[1], [1, 2]], [[1]], "one length"),
    ],
)
def test_bad_caches(keys, values, message):
    with pytest.raises(InputError, match=message):
        AttentionIndex(keys, values)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (np.full((2, 4), np.nan), {}, "finite"),
        (np.full((2, 4), 1e30), {}, "rounding"),
        (np.ones((2, 5)), {}, "shaped"),
        (np.ones((3, 4)), {}, "multiple"),
        (np.ones(4), {}, "shaped"),
        (np.ones((2, 11, 4)), {"causal": True}, "11 causal"),
        (np.ones((2, 4)), {"causal": np.ones(10, bool)}, "True or False"),
        (np.ones((2, 4)), {"tolerance": 0}, "tolerance"),
        (np.ones((2, 4)), {"tolerance": 1e-16}, "at least 1e-15"),
        (np.ones((2, 4)), {"tolerance": np.nan}, "tolerance"),
        (np.ones((2, 4)), {"confidence": 99}, "confidence"),
        (np.ones((2, 4)), {"seed": -1}, "seed"),
    ],
)
def test_bad_queries(query, options, message):
    with pytest.raises(InputError, match=message):
        AttentionIndex(*cache(10, 4, heads=(2,))).attend(query, **{"tolerance": 0.1} | options)


class TestPlainForm:
    # Attention is (0.1, 0.2, 0.3, 0.4), so a uniform proposal has cost factor 1.2 and ratio 1.6.
    index = AttentionIndex(np.log([[1], [2], [3], [4]]), np.eye(4))

    @pytest.mark.parametrize(("bound", "grade"), [(None, "proved"), (1.6, "assumed")])
    def test_known_cost_factor(self, bound, grade):
        row = self.index.sample([1], proposal=[1] * 4, draws=10_000, ratio_bound=bound, seed=0)
        assert 1.17 < row.cost_factor.lower < 1.2 < row.cost_factor.upper < 1.23
        assert row.cost_factor.grade == grade
        assert row.output == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.02)
        weights = np.exp(row.log_weights)
        assert row.output == pytest.approx(np.bincount(row.indices, weights) / weights.sum())

    @pytest.mark.parametrize("offset", [0, 1e4])
    def test_attention_as_its_own_proposal(self, offset):
        keys, values = cache(500, 8)
        index = AttentionIndex(keys + offset, values)
        row = index.sample(keys[0], proposal=np.exp(keys @ keys[0]), draws=1000, ratio_bound=1, seed=0)
        assert (row.cost_factor.lower, row.cost_factor.upper) == pytest.approx((1, 1))

    def test_an_unseen_heavy_key_widens_the_interval(self):
        keys, values = cache(5000, 8)
        keys[7] = 3
        attention = dense(keys, np.eye(5000, 1, -7), np.full(8, 0.5))
        row = AttentionIndex(keys, values).sample(np.full(8, 0.5), proposal=np.ones(5000), draws=300, seed=0)
        assert 7 not in row.indices
        assert row.cost_factor.upper > 5000 * attention[0] ** 2 > 1000
        assert row.read_fraction < 0.15

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"proposal": [1, 1, 0, 1]}, "positive chance"),
            ({"proposal": [-1] * 4}, "positive chance"),
            ({"proposal": [1, 1]}, "one entry"),
            ({"draws": 0}, "draws"),
            ({"draws": 10**12}, "at most"),
            ({"ratio_bound": 1.1}, "refute"),
        ],
    )
    def test_refusals(self, options, message):
        with pytest.raises(InputError, match=message):
            self.index.sample([1], **{"proposal": [1] * 4, "draws": 2000, "seed": 0} | options)


@pytest.mark.slow
def test_a_long_flat_row_at_a_tight_tolerance_takes_one_round(monkeypatch):
    generator, rounds = np.random.default_rng(0), []
    monkeypatch.setattr("montecert.importance.attention._rows._rounds_needed", lambda _: rounds.append(1) or 1)
    keys, values = generator.standard_normal((2, 260_000, 32), np.float32)
    queries = generator.normal(size=(3, 32)) / 19
    rows = AttentionIndex(keys, values + 0.5).attend(queries, tolerance=0.015, seed=0)
    assert (rounds, rows.exact.any()) == ([], False)
