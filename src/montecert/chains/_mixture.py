"""A Student-t law fitted to each mode, which says how far a position belongs to each."""

from collections.abc import Sequence

import numpy as np

from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats


class Mixture:
    """The modes' metrics as they now stand, and a weight for each that is never tiny."""

    def __init__(self, modes: Sequence[WarmUp]) -> None:
        masses = np.array([one.log_mass for one in modes])
        weights = np.exp(masses - masses.max())
        # Each mode's share of the mass, if all were normal.
        self.shares = weights / weights.sum()
        self.log_weights = np.log(0.8 * self.shares + 0.2 / len(modes))
        self.metrics = [one.metric for one in modes]
        self.volumes = np.array([metric.log_volume for metric in self.metrics])

    def memberships(self, positions: Floats) -> Floats:
        """The log chance of each mode's label at each position."""
        distances = np.array([(metric.whiten(positions) ** 2).sum(axis=0) for metric in self.metrics])
        freedom = 10 + len(positions)
        scores = (self.log_weights - self.volumes)[:, None] - (freedom + len(positions)) / 2 * np.log1p(
            distances / freedom
        )
        return np.asarray(scores - np.logaddexp.reduce(scores, axis=0))
