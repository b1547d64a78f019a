"""Tracing a bare JAX function: it is run as written, on its present data, and a slip is named."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bare_functions import WEIGHTS, holds, normal, on_a_grid

import montecert as mc
from montecert.errors import NoExactRouteError


def test_a_refit_of_a_convex_term_follows_data_that_changed_in_place():
    centres, widths = np.array([-1, 0, 1], np.int32), np.array([0.5, 1, 0.5])

    def function(x):
        return -jnp.sqrt(widths + (x - centres) ** 2).sum()

    for _ in range(2):
        points, weights, evidence = on_a_grid(lambda x: function(x[0]), np.linspace(-20, 30, 2001))
        posterior = mc.sample(function, init=0.0, method="exact", seed=1, confidence=0.999)
        assert holds(posterior.mean("x"), weights @ points[:, 0])
        assert holds(posterior.log_evidence(), evidence)
        centres += 7
        widths *= [9, 2, 1]
    widths[0] = -1
    with pytest.raises(NoExactRouteError, match="not proved concave"):
        mc.sample(function, init=0.0, method="exact", seed=1)


def test_a_jitted_helper_that_has_run_in_float32_is_read_in_float64():
    data = 1e8 + np.array([1.0, 2, 3])
    helper = jax.jit(lambda x: -((data - x) ** 2).sum())
    before = helper(0.0)
    assert holds(mc.sample(lambda x: helper(x + 1e8), init=0.0, method="exact", seed=1).mean("x"), 2)
    assert helper(0.0) == before


def test_a_random_minibatch_is_refused():
    rows = np.random.default_rng(0)
    with pytest.raises(mc.InputError, match="changes from one call to the next"):
        mc.sample(jax.jit(lambda x: 6 * normal(rows.choice(WEIGHTS, 5), x).sum()), init=0.0)


def test_a_refit_sees_new_data_and_keeps_the_users_compiled_code(monkeypatch):
    monkeypatch.delattr(jax, "clear_caches")
    data = np.zeros(3)
    function = jax.jit(lambda x: -((x - data) ** 2).sum() + jax.nn.log_sigmoid(x + 50))
    for centre in (1.0, 9.0):
        data = np.full(3, centre)
        assert holds(mc.sample(function, init=0.0, seed=1).mean("x"), centre)


@pytest.mark.parametrize(
    ("function", "advice"),
    [(lambda x: -np.exp(x), "jax.numpy"), (lambda x: -x if x > 0 else x, "jnp.where"), (lambda x: x["a"], "Error")],
)
def test_a_slip_in_the_function_is_named_with_its_line(function, advice):
    with pytest.raises(mc.InputError, match=r"at line \d+ of .*test_structure_tracing.py") as caught:
        mc.sample(function, init=0.0)
    assert advice in str(caught.value)


def test_a_function_that_borrows_the_name_logaddexp_is_run_as_written():
    @jax.custom_jvp
    def logaddexp(first, second):
        return first + second

    logaddexp.defjvp(lambda primals, tangents: (sum(primals), sum(tangents)))
    assert holds(mc.sample(lambda x: logaddexp(-(x**2), 2 * x), init=0.0, seed=1).mean("x"), 1)
