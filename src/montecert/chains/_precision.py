"""Find out whether rounding has taken digits that the posterior depends on."""

from collections.abc import Iterator, Sequence
from copy import copy

import jax
import numpy as np

from montecert.chains._diagnostics import ROUNDING
from montecert.chains._faults import listed
from montecert.chains._warm_up import WarmUp
from montecert.densities import perturbed, possible_rounding
from montecert.rounding import Floats

# The largest shift, in posterior standard deviations, that rounding may cause.
HARMLESS = 0.02


def too_coarse(positions: Floats, log_density: Floats, names: Sequence[str]) -> Iterator[str]:
    """Where float64 itself fails the chains, which are at these positions. The diagnostics cannot see either fault."""
    # They would take such a coordinate for one of the model's constants.
    if (fixed := np.ptp(positions, axis=1) <= ROUNDING * np.abs(positions).max(axis=1)).any():
        yield (
            f"The chains do not move in {listed(names[at] for at in np.flatnonzero(fixed).tolist())}, beyond rounding. "
            "Shift and scale the parameters to be of about unit size."
        )
    if np.spacing(size := np.abs(log_density).min()) > HARMLESS:
        yield f"The log density is so large ({size:.1g}) that rounding hides its shape. Leave out its constant terms."


def rounding_effect(mode: WarmUp, names: Sequence[str]) -> tuple[bool, str] | None:
    """Whether rounded data make the run unreliable, and a note that says so."""
    kernel, arrays = copy(mode.kernel), list(mode.kernel.graph.data.values())
    losses = list(map(possible_rounding, arrays))
    if all(loss is None for loss in losses):
        return None
    plain, generator, shifts = kernel.evaluate(mode.metric, mode.points)[1], np.random.default_rng(0), []
    for _ in range(6):
        kernel.data = jax.device_put(perturbed(arrays, generator))
        change = np.nan_to_num(kernel.evaluate(mode.metric, mode.points)[1] - plain)
        # The posterior moves as far as the whitened gradient. Rounding errs by a quarter of the step tried.
        shifts.append(
            np.abs(mode.metric.position(change) - mode.metric.centre).mean(axis=1) / mode.metric.widths[:, 0] / 4
        )
    shift = np.mean(shifts, axis=0)
    narrow = any(loss is not None and array.dtype.itemsize < 8 for array, loss in zip(arrays, losses, strict=True))
    if shift.max() <= HARMLESS:
        return (False, "Some data were already rounded to float32, by too little to matter here.") if narrow else None
    return True, (
        f"Some data {'were' if narrow else 'seem to have been'} already rounded to float32, which may shift "
        f"{listed([names[int(np.argmax(shift))]])} by {shift.max():.2g} posterior standard deviations. "
        "Pass NumPy float64 arrays of the original numbers; jnp.array makes float32 by default."
    )
