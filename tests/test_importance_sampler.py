"""The sampler, against normalising constants and means known in closed form."""

import math
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import montecert as mc
from montecert.importance import Batch, Bounds, Finite, Source, Tilted, sample

LOG_ROOT = math.log(2 * math.pi) / 2
# Masses that fall as a power, so that a few points have huge weights under a uniform proposal.
ZIPF = -1.5 * np.log(np.arange(1, 2001))
EVEN = {"even": lambda index: index % 2 == 0}


def bell(points):
    return -(points**2).reshape(len(points), -1).sum(axis=1) / 2


def ceiling_of(result):
    return float(result.certificates["log_normaliser"].hypotheses[-1].statement.split("at most ")[1].split()[0])


def check(result, grade, truths, tolerance=0.05):
    assert (result.grade, result.certified) == (grade, True)
    for name, truth in truths.items():
        certificate = result.certificates[name]
        assert certificate.lower <= truth <= certificate.upper
        assert certificate.lower <= result.estimates[name] <= certificate.upper
        assert certificate.confidence == 0.95
    normaliser = result.certificates["log_normaliser"]
    assert normaliser.upper - normaliser.lower <= 2 * math.log1p(tolerance)


@pytest.mark.parametrize("offset", [0, -1e5])
@pytest.mark.parametrize("proposal", [None, [1, 1, 1, 1], stats.randint(0, 4)])
def test_an_enumerated_target_is_proved(proposal, offset):
    result = sample(np.log([1, 2, 3, 4]) + offset, proposal, expectations={"high": lambda index: index > 1}, seed=0)
    check(result, "proved", {"log_normaliser": math.log(10) + offset, "cost_factor": 1.2, "mean[high]": 0.7})
    assert result.draws < 5000


def test_the_level_is_shared_between_the_listed_certificates():
    result = sample(bell, stats.norm(0, 2), ratio_bound=3, expectations={"up": lambda x: x > 0}, seed=0)
    alone = mc.importance.log_normaliser(result.log_weights, ratio_bound=3, confidence=1 - 0.05 / 3)
    assert result.certificates["log_normaliser"].lower == pytest.approx(alone.lower, abs=1e-5)


def test_a_table_that_may_stop_short_of_the_target_is_not_proved():
    assert sample(stats.poisson(8).logpmf, np.ones(5), seed=0).grade == "assumed"
    check(sample(stats.binom(4, 0.3), np.ones(5), seed=0), "proved", {"log_normaliser": 0})


@pytest.mark.parametrize(
    "call",
    [
        lambda: sample(Finite(lambda index: index - np.logaddexp.reduce(index)), np.ones(100), seed=0),
        lambda: sample(lambda x: -((x - x.mean()) ** 2), stats.norm(), seed=0),
        lambda: sample(lambda x: -(x**2).sum(axis=0), stats.norm(np.zeros(256)), max_draws=256, seed=0),
        lambda: sample(np.zeros(1000), expectations={"high": lambda index: index > index.mean()}, seed=0),
        lambda: sample(Tilted(stats.norm(), lambda x: -abs(x / x.std()), log_likelihood_bound=0), seed=0),
        lambda: sample(Finite(lambda index: -index / 1000 - (-index / 1000).max()), np.ones(20_000), seed=0),
        lambda: sample(Finite(lambda index: -(late := index.clip(5000)) + late.min()), np.ones(20_000), seed=0),
        lambda: sample(lambda x: -1e5 - abs(x - x.mean()), stats.norm(), seed=0),
        lambda: sample(Tilted(stats.uniform(), lambda x: x - x.max()), seed=0),
    ],
)
def test_a_function_of_the_whole_batch_is_refused(call):
    with pytest.raises(mc.InputError, match="each point alone"):
        call()


def test_rounding_that_depends_on_a_points_place_and_a_reused_array_are_allowed():
    masses, result = np.log(np.arange(1, 101)), np.empty(100)

    def log_mass(index):
        # A float32 matrix product rounds the last few rows in another way.
        return np.add(masses[index], 1e-3 * (np.arange(100) >= 96), out=result)

    check(sample(Finite(log_mass), np.ones(100), seed=0), "proved", {"log_normaliser": np.log(5050)})


def test_tolerance_by_quantity():
    result = sample(Finite(lambda index: np.log(index + 1)), [0.25] * 4, tolerance={"cost_factor": 0.005}, seed=0)
    check(result, "proved", {"cost_factor": 1.2})
    assert 1.005 < result.certificates["cost_factor"].upper / result.certificates["cost_factor"].lower <= 1.005**2


def test_clipping_loses_no_mass_and_saves_draws():
    truths = {"log_normaliser": special.logsumexp(ZIPF), "mean[even]": special.softmax(ZIPF)[::2].sum()}
    whole, clipped = (sample(Finite(ZIPF, clip=clip), expectations=EVEN, seed=0) for clip in (0, 50))
    check(whole, "proved", truths)
    check(clipped, "proved", truths)
    assert 100 * clipped.draws < whole.draws
    assert (whole.notes, "clipped weights" in str(clipped)) == ((), True)
    assert special.softmax(clipped.log_weights) @ (clipped.points % 2 == 0) == pytest.approx(
        truths["mean[even]"], abs=0.02
    )


def test_points_that_cannot_be_drawn_are_added_exactly():
    check(sample(np.log([1, 2, 3, 4]), [1, 2, 0, 0], seed=0), "proved", {"log_normaliser": math.log(10)})
    check(sample([-np.inf, 0.0], [1, 0], seed=0), "proved", {"log_normaliser": 0})


def test_a_declared_envelope_spares_evaluations_and_can_be_refuted():
    asked = set()

    def log_mass(index):
        asked.update(index)
        return ZIPF[index]

    result = sample(Finite(log_mass, log_envelope=ZIPF + 0.5, clip=100), seed=0)
    check(result, "assumed", {"log_normaliser": special.logsumexp(ZIPF)})
    assert len(asked) < len(ZIPF) / 2
    with pytest.raises(mc.InputError, match="refutes its envelope"):
        sample(Finite(log_mass, log_envelope=ZIPF - 0.01), seed=0)


def test_a_defensive_mixture_rescues_a_proposal_with_light_tails():
    data = np.array([1.2, 0.4, 2.1, 1.7, 0.9])

    def log_likelihood(means):
        return -1e5 - jnp.sum((data - means[:, None]) ** 2, axis=1) / 2

    mean, variance = data.sum() / 5.25, 1 / 5.25
    evidence = stats.multivariate_normal(np.zeros(5), np.eye(5) + 4).logpdf(data) + 5 * LOG_ROOT - 1e5
    result = sample(
        Tilted(stats.norm(0, 2), log_likelihood), stats.norm(1.2, 0.2), expectations={"up": lambda x: x > 1.5}, seed=0
    )
    check(result, "proved", {"log_normaliser": evidence, "mean[up]": stats.norm(mean, variance**0.5).sf(1.5)})
    assert 0 <= ceiling_of(result) - (-1e5 - 5 * data.var() / 2) <= 0.05


def test_a_narrow_peak_that_no_draw_finds_is_not_certified_away():
    def log_likelihood(x):
        return jnp.log1p(1e12 * jnp.exp(-(((x - 0.7) * 1e9) ** 2)))

    result = sample(Tilted(stats.uniform(), log_likelihood), max_draws=2000, seed=0)
    assert (result.certified, result.draws) == (False, 2000)
    assert result.certificates["log_normaliser"].upper > math.log(1 + 1e3 * math.sqrt(math.pi))
    assert "NOT certified" in str(result)


def test_terms_that_grow_against_each_other_are_bounded_by_their_slope():
    result = sample(Tilted(stats.expon(), lambda rate: 7 * jnp.log(rate) - 3 * rate), seed=0)
    check(result, "proved", {"log_normaliser": math.lgamma(8) - 8 * math.log(4)})
    assert 0 <= ceiling_of(result) - (7 * math.log(7 / 3) - 7) <= 0.05


def test_a_falling_slope_does_not_hide_a_jump():
    result = sample(Tilted(stats.expon(), lambda x: jnp.log(x) - x + 70.0 * (x > 60)), max_draws=300, seed=0)
    assert 0 <= ceiling_of(result) - (10 + math.log(60)) <= 0.05


def test_a_likelihood_without_a_provable_bound_is_refused():
    for log_likelihood, message in ((lambda x: x, "bound inf"), (stats.norm.logpdf, "log_likelihood_bound")):
        with pytest.raises(mc.InputError, match=message):
            sample(Tilted(stats.norm(), log_likelihood), seed=0)


@pytest.mark.parametrize(
    ("prior", "proposal", "evidence"),
    [
        (stats.multivariate_normal([0, 0]), stats.multivariate_t([0, 0], df=4), 0.5),
        (stats.norm([0, 0]), stats.Normal(mu=np.zeros(2), sigma=0.7), 0.5),
        (stats.halfnorm(), stats.norm(), 0.5**0.5),
        (stats.Binomial(n=1, p=0.5), stats.poisson(1), (1 + math.exp(-0.5)) / 2),
    ],
)
def test_mixtures_of_scipy_laws(prior, proposal, evidence):
    result = sample(Tilted(prior, bell, log_likelihood_bound=0), proposal, seed=0)
    check(result, "assumed", {"log_normaliser": math.log(evidence)})
    assert [one.status for one in result.certificates["cost_factor"].hypotheses].count("declared") == 1


def test_declared_bounds_are_assumed():
    cosine = {"cosine": (np.cos, -1, 1)}
    truths = {"log_normaliser": LOG_ROOT, "cost_factor": 4 / math.sqrt(7), "mean[cosine]": math.exp(-0.5)}
    for bound in ({"ratio_bound": 2}, {"log_weight_bound": LOG_ROOT + math.log(2)}):
        check(sample(bell, stats.norm(0, 2), expectations=cosine, seed=0, **bound), "assumed", truths)
    result = sample(stats.dirichlet([2, 1, 1]), stats.dirichlet([1, 1, 1]), ratio_bound=3, seed=0)
    check(result, "assumed", {"log_normaliser": 0, "cost_factor": 1.5})


def test_a_float32_function_may_touch_a_tight_bound():
    result = sample(lambda x: np.float32(stats.norm.logpdf(x) + 1e3), stats.norm(), log_weight_bound=1e3, seed=0)
    check(result, "assumed", {"log_normaliser": 1e3, "cost_factor": 1})
    assert result.log_weights.dtype == np.float64


def test_without_a_bound_only_lower_limits_hold():
    result = sample(bell, stats.t(3), seed=0)
    normaliser = result.certificates["log_normaliser"]
    assert (result.certified, normaliser.upper, normaliser.grade) == (False, math.inf, "proved")
    assert LOG_ROOT - 0.1 < normaliser.lower < LOG_ROOT
    assert result.certificates["pareto_k"].grade == result.grade == "estimated"


@pytest.mark.parametrize(
    "law", [stats.uniform(), stats.vonmises(1), SimpleNamespace(rvs=stats.norm.rvs, logpdf=stats.norm.logpdf)]
)
def test_a_proposal_that_may_miss_the_target_or_its_own_density_is_declared(law):
    assert sample(bell, law, seed=0).certificates["log_normaliser"].grade == "assumed"


def test_a_seed_fixes_the_result():
    first, second, third = (sample(bell, stats.t(3), ratio_bound=2, keep=100, seed=seed) for seed in (1, 1, 2))
    assert first.certificates == second.certificates != third.certificates
    assert first.log_weights == pytest.approx(bell(first.points) - stats.t(3).logpdf(first.points))
    assert len(first.points) == 100


def test_a_formula_is_weighed_under_its_envelope():
    outcomes = [1, 1, 1, 0, 1, 0, 1, 1]
    source = mc.envelope("y ~ 1", {"y": outcomes}, family="bernoulli", priors={"Intercept": "normal(0, 2)"})
    grid = np.linspace(-20, 20, 40_000)
    density = stats.norm(0, 2).pdf(grid) * special.expit(grid) ** 6 * special.expit(-grid) ** 2 * (grid[1] - grid[0])
    result = sample(source, expectations={"up": lambda draws: draws["Intercept"] > 0}, tolerance=0.01, seed=0)
    truths = {"log_normaliser": math.log(density.sum()), "mean[up]": density[grid > 0].sum() / density.sum()}
    check(result, "proved", truths, 0.01)


def test_an_own_model_is_weighed_under_its_envelope():
    source = mc.envelope(lambda x: 7 - jnp.sum(jnp.logaddexp(x - 1, 1 - x)), init=np.zeros(2))
    result = sample(source, expectations={"up": lambda draws: draws["x"][:, 1] > 2}, tolerance=0.02, seed=0)
    truths = {"log_normaliser": 7 + 2 * math.log(math.pi / 2), "mean[up]": stats.hypsecant.sf(1)}
    check(result, "proved", truths, 0.02)
    with pytest.raises(mc.InputError, match="its own proposal"):
        sample(source, stats.norm())


def test_a_weight_above_a_proved_bound_is_a_fault_and_not_bad_input():
    class Faulty(Source):
        bounds = Bounds((mc.Hypothesis("no log weight exceeds 0", "checked"),), log_weight=0.0)

        def draw(self, generator, count):
            return Batch(np.zeros(count), generator.normal(size=count))

    with pytest.raises(mc.EnvelopeError, match="fault"):
        sample(Faulty(), seed=0)


@pytest.mark.parametrize(
    ("target", "proposal", "options", "message"),
    [
        (bell, None, {}, "needs a proposal"),
        (bell, stats.norm(0, 2), {"log_weight_bound": 0}, "refutes the bound"),
        (bell, stats.norm(0, 5), {"ratio_bound": 2}, "refute the ratio bound"),
        (bell, stats.norm(0, -1), {}, "could not be drawn"),
        (stats.norm(), stats.poisson(1), {"ratio_bound": 5}, "discrete"),
        (stats.multivariate_normal([0, 0]), stats.norm(), {}, "shape"),
        (stats.norm(), stats.uniform(-3, 6), {"ratio_bound": 5}, "support"),
        (stats.poisson(3), [1, 1, 1], {}, "support"),
        (bell, stats.multivariate_t([0, 0], np.ones((2, 2)), allow_singular=True), {}, "singular"),
        (bell, stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True), {}, "singular"),
        (Tilted(stats.multivariate_normal([0, 0]), bell), stats.dirichlet([1, 1]), {}, "simplex"),
        (math.cos, stats.norm(), {}, "many points"),
        ("y ~ x", None, {}, "mc.envelope"),
        ([0, 1], None, {"expectations": {"f": lambda index: 0 < index < 2}}, "many points"),
        (np.log, stats.norm(), {}, "is nan at"),
        (np.sum, stats.norm(), {}, "one number for each"),
        (lambda x: x - np.inf, stats.norm(), {"max_draws": 999}, "no finite"),
        (Tilted(stats.norm(), bell, log_likelihood_bound=-1), None, {}, "refutes the bound"),
        (Tilted(stats.norm(), bell), stats.poisson(1), {}, "discrete"),
        (Tilted([0.5, 0.5], bell), None, {}, "SciPy"),
        ([0, math.nan], None, {}, "NaN"),
        ([-math.inf] * 2, None, {}, "no finite"),
        ([], None, {}, "no points"),
        ([0, 1], [-0.7, -0.7], {}, "not logs"),
        ([0, 1], [1, 1, 1], {}, "has 3"),
        ([0, 1], stats.norm(), {}, "whole numbers"),
        ([0, 1], None, {"ratio_bound": 2}, "its own bound"),
        (Finite(bell), stats.poisson(1), {}, "number of points"),
        (Finite([0, 1], clip=2), None, {}, "clip"),
        ([0, 1], None, {"tolerance": 0}, "tolerance"),
        ([0, 1], None, {"tolerance": {"cost": 0.1}}, "no quantity"),
        ([0, 1], None, {"expectations": {"f": np.cos}}, "True or False"),
        ([0, 1], None, {"expectations": {"f": (np.exp, 0, 2)}}, "outside"),
    ],
)
def test_refusals(target, proposal, options, message):
    with pytest.raises(mc.InputError, match=message):
        sample(target, proposal, seed=0, **options)
