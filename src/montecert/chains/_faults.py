"""Find out what is wrong with a density, and name the variable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from montecert.chains._climb import usable
from montecert.chains._kernel import Kernel, Move
from montecert.chains._metric import Metric
from montecert.chains._program import advance, turning
from montecert.densities import Density, batch
from montecert.errors import InputError
from montecert.rounding import Floats, Integers

# An energy error past this is a divergence.
DIVERGENT = 1000.0
_FURTHEST, _PROBED = 1e30, 32
NAN_ADVICE = (
    "A common cause is jnp.where around a sqrt, log or division that is invalid in the branch not taken: "
    "make its argument safe too."
)


def listed(names: Iterable[str]) -> str:
    """The first few names, quoted."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(map(repr, distinct[:4])) + (f" and {len(distinct) - 4:,} more" if len(distinct) > 4 else "")


def probed(size: int) -> Integers:
    """The coordinates to probe one by one: all of a short position, or a long one's ends, where scalars tend to be."""
    return np.unique(np.arange(-_PROBED // 2, _PROBED // 2) % size)


def _broken(kernel: Kernel, position: Floats, names: Sequence[str]) -> list[str]:
    """The coordinates whose gradient is not finite. The kernel cannot say, as its metric spreads a NaN to all."""
    gradient = jax.jit(jax.grad(lambda point: batch(kernel.graph, [kernel.factors], kernel.data)(point)[0][0]))(
        position
    )
    return [names[at] for at in np.flatnonzero(~np.isfinite(gradient)).tolist()]


def invalid_start(density: Density, kernel: Kernel, start: Floats) -> InputError:
    """The error for a start, as a column, at which the density or its gradient is not finite."""
    (value,), _ = kernel.evaluate(kernel.identity, start)
    names = np.array(density.coordinates)
    broken = _broken(kernel, start, density.coordinates)
    if np.isfinite(value) and broken:
        return InputError(f"The gradient of the log density is NaN or infinite for {listed(broken)}. {NAN_ADVICE}")
    problem = f"The log density is {'NaN' if np.isnan(value) else f'{value:.3g}'} at the start"
    if density.terms:
        terms = jax.jit(density.terms)(density.start)
        if culprits := [name for name, term in terms.items() if not np.isfinite(term).all()]:
            return InputError(f"{problem}, in the term for {listed(culprits)}. Check its parameters, or give init.")
    variables = np.array([name.partition("[")[0] for name in density.coordinates])
    for chosen in [
        *np.eye(min(len(names), 64), len(names), dtype=bool),
        *(variables == one for one in np.unique(variables)[:64]),
    ]:
        trials = np.where(
            chosen[:, None], np.c_[start + 1, start - 1, np.tile([0.0, 0.5, 1.0, -1.0, 10.0], (len(start), 1))], start
        )
        if np.isfinite(kernel.evaluate(kernel.identity, trials)[0]).any():
            return InputError(
                f"{problem}, because of {listed(names[chosen].tolist())}. Give an init inside the support."
            )
    return InputError(f"{problem}, for {listed(broken or variables.tolist())}. Check init, and the data for NaN.")


@dataclass(frozen=True)
class Obstacles:
    """Why some trajectories ended in a NaN or an infinity."""

    # The share that met an edge of the support. The others diverged.
    edges: float = 0.0
    # A NaN that borders on the posterior's mass, so that the draws may miss part of it.
    fault: str | None = None


def _first_failures(kernel: Kernel, metric: Metric, moves: Sequence[Move], rotation: float) -> tuple[Floats, ...]:
    """Replay the moves: the last good point and the first bad one of those that were calm till then."""
    point, momentum = np.column_stack([one.point for one in moves]), np.column_stack([one.momentum for one in moves])
    value, gradient = kernel.evaluate(metric, point)
    energy = (momentum**2).sum(axis=0) / 2 - value
    state, turn = (point, momentum, gradient, value), turning(np.array([one.size for one in moves]), rotation)
    inside, outside = point.copy(), point.copy()
    calm, failed = np.ones(len(moves), bool), np.zeros(len(moves), bool)
    for _ in range(max(one.steps for one in moves)):
        before, state = state[0], advance(partial(kernel.evaluate, metric), state, turn)
        new = calm & ~failed & ~(np.isfinite(state[3]) & np.isfinite(state[2]).all(axis=0))
        inside[:, new], outside[:, new] = before[:, new], state[0][:, new]
        failed |= new
        calm &= failed | (np.abs((state[1] ** 2).sum(axis=0) / 2 - state[3] - energy) < 30)
        if (failed | ~calm).all():
            break
    return inside[:, failed], outside[:, failed]


def obstacles(
    kernel: Kernel, metric: Metric, moves: Sequence[Move], rotation: float, names: Sequence[str]
) -> Obstacles:
    """Locate where each failed move left the finite density, and see whether there is mass right up to that edge."""
    moves = moves[: kernel.workers.width]
    inside, outside = _first_failures(kernel, metric, moves, rotation) if moves else np.zeros((2, 0))
    if not inside.size:
        return Obstacles()
    level = edge = kernel.evaluate(metric, inside)[0]
    edges, walls = np.zeros(len(level), bool), kernel.evaluate(metric, outside)[0] == -np.inf
    for halving in range(40):
        middle = (inside + outside) / 2
        values, gradients = kernel.evaluate(metric, middle)
        good = np.isfinite(values) & np.isfinite(gradients).all(axis=0)
        inside, outside, edge = (
            np.where(good, middle, inside),
            np.where(good, outside, middle),
            np.where(good, values, edge),
        )
        if halving == 5:
            edges = edge > level - 30
    values, gradients = kernel.evaluate(metric, outside)
    share = float(edges.sum() / len(moves))
    faulty = np.flatnonzero((edge > level - 12) & (values != -np.inf) & ~walls)
    if not len(faulty):
        return Obstacles(share)
    at = faulty[0]
    bad, good = metric.position(outside[:, [at]]), metric.position(moves[0].point[:, None])
    if np.isfinite(values[at]):
        where = listed(_broken(kernel, bad, names) or names)
        return Obstacles(share, f"The gradient is NaN or infinite for {where} in part of the posterior. {NAN_ADVICE}")
    # The coordinates that lead back to a finite density on their own.
    tried = np.argsort(-np.abs((bad - good) / metric.widths)[:, 0])[:256]
    trials = np.repeat(bad, len(tried), axis=1)
    trials[tried, np.arange(len(tried))] = good[tried, 0]
    culprits = tried[usable(*kernel.evaluate(kernel.identity, trials))]
    where = listed(names[one] for one in (culprits if len(culprits) else tried))
    kind = "infinite" if values[at] == np.inf else "NaN"
    return Obstacles(
        share,
        f"The log density is {kind} at values of {where} right beside the posterior's mass. "
        "If those are outside the support, return -inf there."
        + (" If that is a scale near 0, its prior may be improper." if kernel.layers else ""),
    )


def _unbounded(kernel: Kernel, base: Floats, lines: Floats, force: Floats) -> Floats:
    """The directions along which the density falls no faster than 1 / distance."""
    level = previous = kernel.evaluate(kernel.identity, base)[0]
    # Rounding carries a slanted line away from a ridge, so one that has levelled off, though its coordinates
    # each meet a force, is not followed to the end.
    settled = np.zeros(lines.shape[1], bool)
    for distance in (1e1, 1e3, 1e6, 1e9, _FURTHEST):
        values = kernel.evaluate(kernel.identity, base + distance * lines)[0]
        kept = settled | (np.isfinite(values) & (values > level - np.log(_FURTHEST) - 5))
        if distance == 1e9:
            kept &= values > previous - 1.01 * np.log(1e3)
            settled = (values < previous + 1) & (np.count_nonzero(lines, axis=0) > 1) & (force @ np.abs(lines) > 1e-4)
        lines, previous, settled = lines[:, kept], values[kept], settled[kept]
        if not kept.any():
            break
    return lines


def check_proper(kernel: Kernel, positions: Floats, gradients: Floats, names: Sequence[str]) -> None:
    """Refuse a density that does not fall along some line. A proper one has a finite integral on almost every line.

    Besides some axes, it tries those along which the chains, at these positions, have spread, drift or meet no force.
    """
    size, base = len(positions), positions[:, -1:]
    spread, force = positions.std(axis=1), np.sqrt((gradients**2).mean(axis=1))
    steadiness = gradients.std(axis=1) / (force + 1e-300)
    loose = np.union1d(probed(size), [np.argsort(order)[:3] for order in (-spread, force, steadiness)])
    axes = np.zeros((size, len(loose)))
    axes[loose, np.arange(len(loose))] = 1
    slanted = [(positions - base)[:, np.argmax(np.linalg.norm(positions - base, axis=0))], base[:, 0]]
    if size < positions.shape[1] and size <= 300:
        unit = np.where(force > 0, force, 1)
        slanted.append(np.linalg.svd(gradients[:, -4 * size :] / unit[:, None], full_matrices=False)[0][:, -1] / unit)
    lines = np.c_[axes, *(one / np.abs(one).max() for one in slanted if one.any())] * max(spread.max(), 1)
    if (lines := _unbounded(kernel, base, np.c_[lines, -lines], force)).size:
        culprits = np.flatnonzero(np.abs(lines[:, 0]) > 1e-3 * np.abs(lines[:, 0]).max()).tolist()
        raise InputError(
            f"The posterior is improper: its density does not fall off along {listed(names[at] for at in culprits)}. "
            f"Give {'it a proper prior' if len(culprits) == 1 else 'them proper priors'}."
        )
