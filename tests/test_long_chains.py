"""MCMC with a folder, a time limit, Ctrl-C, a precision and a choice of variables."""

import errno

import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy import stats as laws

import montecert as mc
from montecert.chains import _diagnostics, _drawing, _kernel, _relay, _rounds
from montecert.progress import Progress

START = np.zeros(3)
normal = laws.norm.logpdf


def standard(x):
    return normal(x).sum()


def heavy(x):
    return laws.cauchy.logpdf(x).sum()


def two_modes(x):
    return jnp.logaddexp(standard(x - 8), standard(x + 8) + 1)


def walled(x):
    return jnp.where(x > -1, -x, -jnp.inf).sum()


def same(first, second):
    np.testing.assert_array_equal(first.draws.values_by_position, second.draws.values_by_position)
    assert first.to_dict() == second.to_dict()


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(_drawing, "_WORK", 2e-4)


class Chunks:
    """Counts the chunks that are made, and presses Ctrl-C in the one numbered `interrupt`."""

    def __init__(self, monkeypatch):
        self.made, self.interrupt, made = 0, None, _relay.Relay._made

        def counted(*arguments, **options):
            pieces = made(*arguments, **options)
            if self.made == self.interrupt:
                self.interrupt = None
                raise KeyboardInterrupt
            self.made += 1
            return pieces

        monkeypatch.setattr(_relay.Relay, "_made", counted)


@pytest.fixture
def chunks(monkeypatch):
    return Chunks(monkeypatch)


@pytest.mark.parametrize(
    "model", [standard, *(pytest.param(one, marks=pytest.mark.slow) for one in (two_modes, walled, heavy))]
)
def test_a_resumed_run_ends_as_an_unbroken_one_and_redoes_nothing(model, chunks, tmp_path, monkeypatch):
    if model is walled:
        # The run must then be thinned.
        monkeypatch.setattr(_rounds, "_KEPT_VALUES", 1)
        monkeypatch.setattr(_diagnostics, "LEAST_ESS", 4000)
    if model is heavy:
        monkeypatch.setattr(_drawing, "_WORK", 0.03)
    options = {"init": np.zeros(2), "draws": 32_000 if model is standard else 4000, "seed": 0}
    whole, total = by_chains(model, **options), chunks.made
    chunks.made, chunks.interrupt = 0, total - 2
    assert by_chains(model, out=tmp_path, **options).interrupted
    same(mc.resume(tmp_path, model=model, init=options["init"]), whole)
    assert chunks.made == total > 5
    same(mc.load(tmp_path), whole)


def test_the_length_of_a_chunk_changes_no_draw(monkeypatch):
    short = by_chains(standard, init=START, draws=20_000, seed=1)
    monkeypatch.undo()
    same(by_chains(standard, init=START, draws=20_000, seed=1), short)


def test_ctrl_c_gives_the_first_draws_with_their_own_diagnostics(chunks):
    whole = by_chains(standard, init=START, draws=30_000, seed=1)
    chunks.made, chunks.interrupt = 0, 2
    part = by_chains(standard, init=START, draws=30_000, seed=1)
    values = part.draws["x"]
    np.testing.assert_array_equal(values, whole.draws["x"][:, : values.shape[1]])
    assert (part.interrupted, part.reliable, whole.interrupted) == (True, True, False)
    assert f"interrupted after {part.draws.count:,} draws, short of 30,000" in part.notes[0]
    assert part.summary()["ess_bulk"].max() < 1.2 * part.draws.count < 12_000
    chunks.made, chunks.interrupt = 0, 0
    with pytest.raises(KeyboardInterrupt):
        by_chains(standard, init=START, seed=1)


def test_a_time_limit_leaves_too_few_draws_to_be_reliable(monkeypatch):
    monkeypatch.setattr(_kernel.Kernel, "block_length", lambda *_: 1)
    monkeypatch.setattr(_drawing, "_WORK", 0)
    posterior = by_chains(standard, init=START, seed=1, time_limit=1e-9)
    assert (posterior.draws["x"].shape, posterior.stopped, posterior.reliable) == ((32, 4, 3), "time", False)
    assert any("only 4 draws" in note for note in posterior.notes)
    assert "NOT RELIABLE" in posterior.report()


def test_an_extension_keeps_the_draws_and_can_itself_be_cut_short(chunks, tmp_path):
    def resume(folder, **options):
        return mc.resume(tmp_path / folder, model=standard, init=START, **options)

    first, _ = (by_chains(standard, init=START, seed=1, out=tmp_path / folder) for folder in "ab")
    longer = resume("a", draws=32_000)
    np.testing.assert_array_equal(longer.draws["x"][:, :125], first.draws["x"])
    assert longer.draws["x"].shape == (32, 1000, 3)
    same(resume("a", time_limit=1e-9), longer)
    chunks.interrupt = chunks.made + 2
    part = resume("b", draws=32_000)
    assert first.draws.count < part.draws.count == resume("b", time_limit=1e-9).draws.count < 32_000
    same(resume("b"), longer)
    finer = resume("a", precision=0.03)
    np.testing.assert_array_equal(finer.draws["x"][:, :1000], longer.draws["x"])
    assert finer.draws.count > 32_000


def test_a_full_disk_and_a_damaged_chunk_lose_nothing(tmp_path, monkeypatch):
    options = {"init": START, "draws": 30_000, "seed": 1}

    def filling(descriptor):
        if len(list(tmp_path.glob("chunks/*.npz"))) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", filling)
        with pytest.raises(mc.InputError, match=r"No space left.*resume"):
            by_chains(standard, out=tmp_path, **options)
    damaged = sorted(tmp_path.glob("chunks/*"))[1]
    damaged.write_bytes(damaged.read_bytes()[:-100])
    same(mc.resume(tmp_path, model=standard, init=START), by_chains(standard, **options))


@pytest.mark.slow
def test_a_cluster_without_workers_keeps_the_time_limit():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(mc.InputError, match="has no worker"),
    ):
        by_chains(standard, init=START, executor=client, time_limit=0.1)


def test_chunks_from_another_warm_up_are_refused(tmp_path):
    for seed in (1, 2):
        by_chains(standard, init=START, seed=seed, out=tmp_path / str(seed))
    next(tmp_path.glob("1/chunks/*")).replace(next(tmp_path.glob("2/chunks/*")))
    with pytest.raises(mc.InputError, match="another warm-up"):
        mc.resume(tmp_path / "2", model=standard, init=START)


@pytest.mark.parametrize(("model", "size"), [(standard, 3), (lambda x: (x - jnp.exp(x)).sum(), 2)])
def test_a_precision_is_met_and_not_by_far(model, size):
    posterior = by_chains(model, init=np.zeros(size), seed=1, precision=0.1, chains=32)
    table = posterior.summary()
    assert (posterior.stopped, posterior.reliable) == (None, True)
    assert 0.05 < (table.filter(like="_error").max(axis=1) / table["sd"]).max() <= 0.1
    assert posterior.draws.count > 4000


def test_a_precision_out_of_reach_is_refused_unless_time_is_limited():
    with pytest.raises(mc.InputError, match="precision of 1e-05 needs over"):
        by_chains(standard, init=START, precision=1e-5)
    assert by_chains(standard, init=START, precision=1e-5, chains=32, time_limit=1e-9).stopped == "time"


def test_chains_that_fail_their_diagnostics_do_not_claim_a_precision(monkeypatch):
    monkeypatch.setattr("montecert.chains._diagnostics.LEAST_ESS", 10**5)
    posterior = by_chains(standard, init=START, seed=1, precision=0.1, budget=1e-9)
    assert (posterior.stopped, posterior.reliable) == ("size", False)
    assert "short of a precision of 0.1" in posterior.notes[0]


def test_keep_stores_the_same_draws_of_fewer_variables(election, tmp_path):
    options = {"family": "bernoulli", "method": "mcmc", "seed": 1, "draws": 12_800, "log_likelihood": True}
    whole = mc.fit("vote ~ age + party", election[:80], **options)
    part = mc.fit("vote ~ age + party", election[:80], keep=["age"], out=tmp_path, **options)
    assert list(part.draws) == list(part.diagnostics.index) == ["age"]
    np.testing.assert_array_equal(part.draws["age"], whole.draws["age"])
    np.testing.assert_array_equal(part.log_likelihood["vote"], whole.log_likelihood["vote"])
    assert part.diagnostics.loc["age"].equals(whole.diagnostics.loc["age"])
    with np.load(next(tmp_path.glob("chunks/*"))) as chunk:
        assert len(chunk["values_0"]) == 1 + 1 + 80
    same(mc.resume(tmp_path), part)
    with pytest.raises(mc.InputError, match="Did you mean 'age'"):
        mc.fit("vote ~ age + party", election[:80], keep=["agee"], **options)


def test_the_log_density_shows_that_a_variable_left_out_mixes_poorly():
    def model(p):
        return normal(p["easy"]) + heavy(p["hard"])

    posterior = by_chains(model, init={"easy": 0, "hard": np.zeros(4)}, keep=["easy"], seed=0, budget=1e-6)
    assert not posterior.reliable
    assert "the log density (" in posterior.notes[0]


def test_progress_counts_the_draws(monkeypatch):
    monkeypatch.setattr("montecert.progress._PAUSE", 0)
    lines = []
    by_chains(standard, init=START, draws=32_000, seed=1, progress=lines.append)
    counts = [(line.done, line.total) for line in lines if isinstance(line, Progress)]
    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == ((3200, 32_000), (32_000, 32_000))
