"""`sample` on plain JAX functions: known answers, options, and the fallback of `fit`."""

import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy import stats as laws
from scipy import stats

import montecert as mc
from montecert.chains import _kernel, _rounds

normal = laws.norm.logpdf


def standard(x):
    return normal(x).sum()


def assert_follows(posterior, values, law):
    """The draws' distribution function is within five of its standard errors of the law's."""
    assert posterior.reliable, posterior.notes
    levels = np.array([0.02, 0.2, 0.5, 0.8, 0.98])
    errors = np.mean(values.ravel()[:, None] < law.ppf(levels), axis=0) - levels
    assert (np.abs(errors) < 5 * np.sqrt(levels * (1 - levels) / posterior.summary()["ess"].min())).all(), errors


def test_an_array_is_named_x_and_the_result_is_estimated():
    posterior = by_chains(lambda x: normal(x, np.array([1.0, -2.0]), 3).sum(), init=np.zeros(2), seed=1)
    values = posterior.draws["x"]
    assert (values.shape, values.dtype, type(values)) == ((32, 125, 2), np.float64, np.ndarray)
    assert (posterior.grade, posterior.method, posterior.notes) == ("estimated", "mcmc", ())
    assert {one.grade for one in posterior.certificates} == {"estimated"}
    assert 4000 < posterior.gradient_evaluations < 20_000
    assert_follows(posterior, values[..., 1], stats.norm(-2, 3))
    assert np.array_equal(pickle.loads(pickle.dumps(posterior)).draws["x"], values)


def test_a_dict_keeps_its_names_and_shapes():
    means = np.arange(6.0).reshape(2, 3)
    posterior = by_chains(
        lambda p: normal(p["table"], means).sum() + normal(p["one"], 9), init={"table": means * 0, "one": 0}, seed=2
    )
    assert np.abs(posterior.draws["table"].mean(axis=(0, 1)) - means).max() < 0.08
    assert_follows(posterior, posterior.draws["one"], stats.norm(9))


@pytest.mark.parametrize(("size", "ratio"), [(20, 1e5), (120, 100)])
def test_a_rotated_ill_conditioned_normal_takes_few_gradients(size, ratio):
    generator = np.random.default_rng(size)
    whitening = (np.linalg.qr(generator.normal(size=(size, size)))[0] / np.geomspace(1, ratio, size)).T
    centre = 5 * ratio * generator.normal(size=size)
    posterior = by_chains(lambda x: standard(whitening @ (x - centre)), init=np.zeros(size), seed=3)
    scores = (posterior.draws["x"] - centre).reshape(-1, size) @ whitening.T
    assert posterior.reliable
    assert np.abs(np.cov(scores.T) - np.eye(size)).max() < 0.13
    assert posterior.gradient_evaluations < 150_000


def test_a_few_long_directions_among_many_are_found():
    def log_density(x):
        return standard(x - x.mean()) + normal(x.mean(), 0, 30)

    posterior = by_chains(log_density, init=np.zeros(1500), seed=4)
    assert_follows(posterior, posterior.draws["x"].mean(axis=2), stats.norm(0, 30))
    assert posterior.gradient_evaluations < 150_000


@pytest.mark.parametrize(
    ("log_density", "start", "law"),
    [
        (lambda x: normal(x, 1e6, 1e-3), 0.0, stats.norm(1e6, 1e-3)),
        (lambda x: normal(x, 0, 1e12), 0.0, stats.norm(0, 1e12)),
        (lambda x: normal(x, 1e12, 100), 0.0, stats.norm(1e12, 100)),
        (lambda x: x - jnp.exp(x), 0.0, stats.gumbel_l()),
        (lambda x: laws.t.logpdf(x, 3), 0.0, stats.t(3)),
        (lambda x: -jnp.abs(x), 0.0, stats.laplace()),
        (lambda x: jnp.where(x > 0, -x, -jnp.inf), 1.0, stats.expon()),
        (lambda x: jnp.where((x > 0) & (x < 1), 0.0, -jnp.inf), 0.5, stats.uniform()),
        # NaN below 0, where the density has already fallen to nothing.
        (lambda x: 2 * jnp.log(x) - x, 1.0, stats.gamma(3)),
    ],
)
def test_known_laws(log_density, start, law):
    posterior = by_chains(lambda x: log_density(x).sum(), init=np.full(2, start), seed=5)
    assert_follows(posterior, posterior.draws["x"][..., 1], law)


def test_the_seed_fixes_the_draws_on_any_number_of_threads():
    first = by_chains(standard, init=np.zeros(3))
    with ThreadPoolExecutor(1) as executor:
        again = by_chains(standard, init=np.zeros(3), seed=first.seed, executor=executor)
    assert np.array_equal(first.draws["x"], again.draws["x"])
    assert len({chain.tobytes() for chain in first.draws["x"]}) == 32
    assert not np.array_equal(first.draws["x"], by_chains(standard, init=np.zeros(3), seed=first.seed + 1).draws["x"])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator runs all chains as one group.")
def test_the_groups_of_chains_run_in_different_threads(monkeypatch):
    threads, blocks = {}, _kernel.Kernel.blocks

    def noted(self, group, *arguments):
        # A group is known by its random stream, since each chunk has a kernel of its own.
        threads[self.workers.generators[group].bit_generator.seed_seq.spawn_key] = threading.get_ident()
        return blocks(self, group, *arguments)

    monkeypatch.setattr(_kernel.Kernel, "blocks", noted)
    by_chains(standard, init=np.zeros(3), seed=1)
    assert len(set(threads.values())) == 2


def test_new_data_of_the_same_shape_is_used_but_not_compiled(monkeypatch):
    generator, codes = np.random.default_rng(6), np.arange(30) % 3
    values = generator.normal(size=30)

    def log_density(x):
        return normal(values, x[codes], float(values.std())).sum()

    by_chains(log_density, init=np.zeros(3), seed=1)
    values[:], codes[:] = generator.normal(50, 4, size=30), generator.permutation(codes)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    posterior = by_chains(log_density, init=np.zeros(3), seed=1)
    assert_follows(
        posterior, posterior.draws["x"][..., 0], stats.norm(values[codes == 0].mean(), values.std() / 10**0.5)
    )


def test_draws_chains_and_progress_take_effect():
    lines = []
    posterior = by_chains(standard, init=np.zeros(3), draws=30_001, chains=12, seed=1, progress=lines.append)
    assert posterior.draws["x"].shape == (12, 2501, 3)
    assert "12 chains" in lines[0]


def banana(x):
    return normal(x[0]) + normal(x[1], x[0] ** 2, 0.3)


def test_a_run_goes_on_until_it_passes_and_is_thinned_to_fit(monkeypatch):
    monkeypatch.setattr(_rounds, "_KEPT_VALUES", 1)
    posterior = by_chains(lambda x: laws.cauchy.logpdf(x).sum(), init=np.zeros(2), seed=0)
    assert 4000 < posterior.draws.count <= 32 * 400
    assert_follows(posterior, posterior.draws["x"][..., 0], stats.cauchy())
    assert posterior.summary()["r_hat"].max() <= 1.01


def test_a_run_that_ends_at_its_budget_is_not_reliable():
    posterior = by_chains(lambda x: laws.cauchy.logpdf(x).sum(), init=np.zeros(4), seed=0, budget=1e-6)
    assert not posterior.reliable
    assert posterior.draws.count == 4000
    assert "x[" in posterior.notes[0]
    assert "budget" in " ".join(posterior.notes)


def test_the_far_tails_of_a_cauchy_law_are_reached():
    posterior = by_chains(lambda x: -jnp.log1p(x[0] ** 2) - x[1] ** 2 / 2, init=np.zeros(2), draws=8000, seed=1)
    assert posterior.reliable
    assert (np.abs(posterior.draws["x[0]"]) > 50).mean() == pytest.approx(2 * stats.cauchy.sf(50), rel=0.6)
    assert posterior.mean("x[0]").upper == np.inf
    assert posterior.draws["x[1]"].std() == pytest.approx(1, abs=0.04)


def test_a_coordinate_with_no_gradient_is_held_by_its_jumps():
    posterior = by_chains(lambda x: -((jnp.floor(x[0]) - 3) ** 2 + x[1] ** 2) / 2, init=np.zeros(2), budget=0.1, seed=1)
    assert [posterior.draws["x[0]"].mean(), posterior.draws["x[0]"].std()] == pytest.approx([3.5, 1.04], abs=0.3)


def test_a_curved_posterior():
    posterior = by_chains(banana, init=np.zeros(2), draws=20_000, seed=7)
    assert_follows(posterior, posterior.draws["x"][..., 0], stats.norm())
    assert not posterior.modes


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (standard, {"init": None}, "needs init"),
        (standard, {"init": []}, "empty"),
        (standard, {"init": {"a": "text"}}, "'a' is not one"),
        (standard, {"init": {"a": np.nan}}, "'a' in init is not finite"),
        (standard, {"method": "nuts"}, "no method 'nuts'"),
        (banana, {"method": "exact"}, "No exact route"),
        (standard, {"chains": 6}, "multiple of 4"),
        (standard, {"draws": 0}, "draws"),
        (standard, {"draws": 10**9}, "limit"),
        (standard, {"budget": 0}, "budget"),
        (standard, {"progress": True}, "progress"),
        (standard, {"log_likelihood": True}, "observations"),
        (normal, {}, r"one number, not an array shaped \(2,\)"),
        (lambda x: None, {}, "not NoneType"),
        ("model", {}, "not str"),
    ],
)
def test_bad_arguments_are_refused(model, options, cause):
    with pytest.raises(mc.InputError, match=cause):
        by_chains(model, **{"init": np.zeros(2)} | options)


def test_an_executor_of_processes_is_refused():
    with ProcessPoolExecutor(1) as executor, pytest.raises(mc.InputError, match="ThreadPoolExecutor"):
        by_chains(standard, init=np.zeros(2), executor=executor)


def test_fit_falls_back_to_chains_and_says_why(election):
    arguments = {"formula": "vote ~ age + party", "data": election, "family": "bernoulli", "seed": 1}
    exact, chains = mc.fit(**arguments, draws=40_000), mc.fit(**arguments, budget=1e-9)
    assert (exact.grade, chains.grade, chains.method, chains.reliable) == ("proved", "estimated", "mcmc", True)
    assert any("budget" in note and "MCMC" in note for note in chains.notes)
    expected, found = exact.summary(), chains.summary()
    assert ((found["mean"] - expected["mean"]).abs() < 0.08 * expected["sd"]).all()
    counted = mc.fit(**arguments, chains=8)
    assert counted.draws.chains == 8
    assert any("chains selects MCMC" in note for note in counted.notes)
    with pytest.raises(mc.InputError, match="only to MCMC"):
        mc.fit(**arguments, chains=8, method="exact")
