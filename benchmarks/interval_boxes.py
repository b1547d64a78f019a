"""Acceptance and cold seconds of `interval-boxes` in one to four dimensions, through `sample`. It needs NumPyro."""

import statistics
import subprocess
import sys
import time

ROWS = 200
CASES = [*(("robust", dimension) for dimension in (1, 2, 3, 4)), *(("decay", dimension) for dimension in (2, 3))]


def robust(dimension, generator):
    """A JAX function: regression with Student-t errors, and each coefficient in (-10, 10)."""
    import jax.numpy as jnp
    import numpy as np

    design = np.column_stack([np.ones(ROWS), generator.normal(size=(ROWS, dimension - 1))])
    outcome = design @ generator.normal(size=dimension) + generator.standard_t(3, ROWS)

    def model(x):
        return jnp.where(jnp.all(jnp.abs(x) < 10), -2 * jnp.log1p((outcome - design @ x) ** 2 / 3).sum(), -jnp.inf)

    return model, np.zeros(dimension)


def decay(dimension, generator):
    """A NumPyro model: an exponential curve and its noise, with uniform priors from 0."""
    import jax.numpy as jnp
    import numpy as np
    import numpyro
    from numpyro.distributions import Normal, Uniform

    from montecert import from_numpyro

    times = generator.uniform(0, 5, ROWS)
    outcome = generator.normal(2 * np.exp(-0.7 * times), 0.2)

    def model():
        rate, noise = numpyro.sample("rate", Uniform(0, 5)), numpyro.sample("noise", Uniform(0, 5))
        height = numpyro.sample("height", Uniform(0, 10)) if dimension == 3 else 2
        numpyro.sample("y", Normal(height * jnp.exp(-rate * times), noise), obs=outcome)

    return from_numpyro(model), None


def run(name, dimension):
    import numpy as np

    from montecert import sample

    model, init = {"robust": robust, "decay": decay}[name](dimension, np.random.default_rng(0))
    start = time.perf_counter()
    posterior = sample(model, init=init, seed=1)
    assert posterior.method == "interval-boxes"
    print(posterior.acceptance, time.perf_counter() - start)


def main(names):
    print("| Model | Dimensions | Acceptance | Cold seconds |")
    print("| --- " * 4 + "|")
    for name, dimension in (case for case in CASES if case[0] in names):
        # Each run has a process of its own, so that it pays for compiling as it does for a user.
        command = [sys.executable, __file__, name, str(dimension)]
        rounds = [subprocess.run(command, check=True, capture_output=True).stdout.split() for _ in range(3)]
        acceptance, seconds = (statistics.median(map(float, column)) for column in zip(*rounds, strict=True))
        print(f"| {name} | {dimension} | {acceptance:.2g} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run(sys.argv[1], int(sys.argv[2]))
    else:
        main(sys.argv[1:] or ["robust", "decay"])
