"""How far a power-law tail may move a mean, through values that are too rare to have been drawn."""

import math

import numpy as np
from scipy.special import gammaincinv

from montecert.chains import FEW
from montecert.rounding import Floats


def unseen_excess(distances: Floats, effective: float, miss: float) -> float:
    """An upper limit on what the upper tail adds to the mean, beyond what its draws do. It may be infinite.

    `distances` are the draws less their median, in falling order, and are worth `effective` independent ones. A Pareto
    tail past u with exponent 1 / g has mean u / (1 - g). The logs of its draws over u are exponential with mean g,
    so their sum has a gamma law, which gives Hill's estimate of g an upper limit.
    """
    least, most = math.inf, min(effective / 5, 3 * math.sqrt(effective))
    # A power law is heavy from every threshold on. A far, light mode is not, once the threshold lies inside it.
    for count in {max(FEW, most / 4), max(FEW, most), FEW}:
        tail = distances[: 1 + math.ceil(min(count / effective, 0.25) * len(distances))]
        if not (threshold := tail[-1]) > 0:
            return 0.0
        shape = float(np.mean(np.log(tail[:-1]) - np.log(threshold))) * count / gammaincinv(count, miss)
        if shape < 1:
            least = min(least, (threshold / (1 - shape) - tail[:-1].mean()) * (len(tail) - 1) / len(distances))
    return max(float(least), 0.0)
