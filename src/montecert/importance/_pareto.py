"""Pareto-k: the shape of a generalised Pareto law fitted to the largest weights, as in Pareto smoothed sampling."""

import math

import numpy as np
from scipy.special import ndtri, softmax

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.rounding import Floats

# Enough for the usual tail of a hundred million weights.
_KEPT = 2**15
_LEAST_TAIL, _PRIOR_COUNT = 5, 10


def largest(kept: Floats, log_weights: Floats) -> Floats:
    """The largest log weights of both arrays, with the least of them first once no more fit."""
    both = np.concatenate([kept, log_weights[log_weights > kept[0]] if len(kept) == _KEPT else log_weights])
    return np.partition(both, -_KEPT)[-_KEPT:] if len(both) >= _KEPT else both


def _excesses(log_weights: Floats, count: int) -> Floats:
    """The amounts, in order, by which the tail of `count` weights passes its threshold. Ties with it are left out."""
    tail = np.sort(log_weights)[-1 - math.ceil(min(count / 5, 3 * math.sqrt(count))) :]
    if not len(tail) or tail[-1] == -math.inf:
        return np.empty(0)
    weights = np.exp(np.maximum(tail, tail[-1] - 600) - tail[-1])
    return np.asarray(weights[tail > tail[0]] - weights[0])


def _shape(excesses: Floats) -> float:
    """Zhang and Stephens's estimate, drawn toward 1/2 by a weak prior. It is infinite if the tail cannot be fitted."""
    size, nodes = len(excesses), 30 + math.isqrt(len(excesses))
    if size < _LEAST_TAIL or not (quartile := excesses[(size + 2) // 4 - 1]):
        return math.inf
    rates = 1 / excesses[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    rates = rates[rates != 0]
    shapes = np.array([np.log1p(-rate * excesses).mean() for rate in rates])
    rate = softmax(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((np.log1p(-rate * excesses).sum() + _PRIOR_COUNT / 2) / (size + _PRIOR_COUNT))


def pareto_certificate(kept: Floats, count: int, confidence: float) -> Certificate:
    """An interval centred on Pareto-k, from the largest of `count` log weights."""
    shape = _shape(excesses := _excesses(kept, count))
    lower, upper = -math.inf, math.inf
    if shape < math.inf:
        # The prior's pull is a bias. Without it, log(1 + k) has the variance 1 / size, which is too small for k < 0.
        pull, reach = (shape - 0.5) * _PRIOR_COUNT / len(excesses), -float(ndtri((1 - confidence) / 2))
        radius = abs(pull) + max(1 + shape + pull, 1) * math.expm1(reach / math.sqrt(len(excesses)))
        lower, upper = shape - radius, shape + radius
    tail = Hypothesis("the largest weights follow a generalised Pareto law", Status.APPROXIMATE)
    return Certificate("pareto_k", lower, upper, confidence, "the normal limit of the fitted tail shape", (tail,))
