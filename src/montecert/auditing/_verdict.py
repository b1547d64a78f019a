"""Each check's failures, in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np

from montecert.auditing._comparison import Marginal, Visit
from montecert.auditing._scores import Scored, discrepancy
from montecert.auditing._sources import Submitted
from montecert.stein import KernelDiscrepancy

# The chance that each of the four tests fails correct draws.
ALARM = 1e-3
_MOST_DIVERGENT, _MOST_ON_EDGE = 0.01, 0.01
_NAMED = 3


def chain_failures(given: Submitted) -> Iterator[str]:
    """What the diagnostics of single scalars do not show."""
    _, chains, length = given.values.shape
    if given.divergences > _MOST_DIVERGENT * chains * length:
        yield f"{given.divergences:,} of the sampler's moves diverged, so it may have missed a region."
    if len({given.values[:, chain].tobytes() for chain in range(chains)}) < chains:
        yield "Some chains are copies of one another, as when they share a seed."


def support_failures(scored: Scored, names: Sequence[str]) -> Iterator[str]:
    """Draws that the model cannot have made."""
    count, wrong = len(scored.impossible), scored.unreachable
    if wrong.any():
        name = names[int(np.argmax(wrong.any(axis=1)))]
        yield f"{wrong.any(axis=0).sum():,} of {count:,} draws break the model's constraints, first that of {name}."
    elif (bad := scored.impossible & ~scored.on_edge).any():
        yield f"At {bad.sum():,} of {count:,} draws the density is zero, or it or its gradient is not finite."
    elif scored.on_edge.mean() > _MOST_ON_EDGE:
        yield f"{scored.on_edge.sum():,} of {count:,} draws lie on the edge of a constraint. Save more digits."


def is_misled(found: KernelDiscrepancy, ours: Scored) -> bool:
    """Whether our own draws fail as these do, which they will where the density has an edge or a jump."""
    control = discrepancy(ours, ours)
    return control.p_value < 10 * ALARM and found.certificate(1 - ALARM).lower < control.certificate(1 - ALARM).upper


def discrepancy_failure(found: KernelDiscrepancy) -> str:
    """The sentence for a discrepancy that is too large."""
    return (
        f"They do not follow the model's gradient: the kernel Stein discrepancy is {found.value:.3g}, "
        f"where exact draws would score {found.expected:.3g}."
    )


def _difference(marginal: Marginal) -> str:
    if abs(marginal.shift) > max(0.05, abs(np.log(marginal.spread))):
        return f"{abs(marginal.shift):.2g} sd too {'high' if marginal.shift > 0 else 'low'}"
    if abs(marginal.spread - 1) > 0.05:
        return f"too {'wide' if marginal.spread > 1 else 'narrow'}: {marginal.spread:.2g} times the true spread"
    return "wrong in shape or in a tail"


def marginal_failures(found: dict[str, Marginal], *, exact: bool) -> Iterator[str]:
    """The marginals that differ from ours, worst first."""
    failed = [name for name, one in found.items() if not one.p_value * len(found) > ALARM]
    if failed:
        worst = sorted(failed, key=lambda name: -found[name].distance)[:_NAMED]
        listed = "; ".join(f"{name} is {_difference(found[name])}" for name in worst)
        more = f"; and {len(failed) - _NAMED:,} more differ" if len(failed) > _NAMED else ""
        yield f"Beside our own {'exact draws' if exact else 'chains'}, {listed}{more}."


def joint_failures(p_value: float) -> Iterator[str]:
    """The sentence for draws whose marginals pass, but not their joint law."""
    if not p_value > ALARM:
        yield "Each parameter passes alone, but they do not vary together as in our own draws."


def mode_failures(modes: Sequence[Visit]) -> Iterator[str]:
    """The heaviest modes that have too few of the draws."""
    short = [one for one in modes if one.share < one.weight and not one.p_value * len(modes) > ALARM]
    for mode in short[:_NAMED]:
        other = max((one for one in modes if one is not mode), key=lambda one: one.share)
        name = max(mode.means, key=lambda name: abs(mode.means[name] - other.means[name]))
        held = f"has {100 * mode.share:.2g}% of the draws" if mode.share else "was missed"
        place = f"{name} = {mode.means[name]:.3g}"
        yield f"A mode near {place} holds {100 * mode.weight:.2g}% of the posterior, but {held}."
