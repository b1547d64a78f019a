"""Train a model on the open rows, and certify it on the sealed ones."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.densities import float64
from montecert.errors import InputError
from montecert.options import chosen, whole
from montecert.risk import _bounds
from montecert.risk._adversary import Adversary
from montecert.risk._annealed_posterior import draw_annealed
from montecert.risk._gaussian import draw_gaussian
from montecert.risk._model import Model, provenance
from montecert.risk._networks import Network
from montecert.risk._problem import Draw, Problem
from montecert.risk._result import CertifiedModel, Trial
from montecert.risk._split import Attempt, Examples, Split, sealed_count
from montecert.risk._task import Predictor
from montecert.risk._training import prepared, train
from montecert.rounding import Floats

POSTERIORS: dict[str, Callable[[Problem, np.random.Generator], Draw]] = {
    "principal-axes": draw_gaussian,
    "gaussian": partial(draw_gaussian, turned=False),
    "annealed": draw_annealed,
    "annealed-cold": partial(draw_annealed, warm=False),
}
PRIORS = ("split", "data-free")
# The hold-out bound is nearly always the lower, and gains more from a larger share.
_SHARES = {"hold-out": 0.9, "pac-bayes": 0.1}


class _Found(NamedTuple):
    """A model with its losses on the rows that certify it."""

    predictor: Predictor
    losses: Floats
    upper: float
    theorem: str
    hypotheses: list[Hypothesis]


class _Run:
    """One attempt on a split. Sealed rows are reached only through `attempt.unseal`."""

    def __init__(
        self, models: Sequence[Model | Network], attempt: Attempt, adversary: Adversary | None, steps: int | None
    ) -> None:
        self.models, self.attempt, self.adversary, self.steps = models, attempt, adversary, steps

    def losses(self, predictor: Predictor, examples: Examples) -> Callable[[Floats], Floats]:
        """Each row's loss, as a function of the weights."""
        codes, losses = predictor.codes(examples.targets), self.adversary.losses if self.adversary else Predictor.losses
        return lambda weights: losses(replace(predictor, weights=weights), examples.inputs, codes)

    def trained(self, seen: Examples) -> Predictor:
        """The best model that these rows give."""
        starts = [Predictor.untrained(model, seen, self.attempt.generator) for model in self.models]
        return starts[0] if self.steps == 0 else train(starts, seen, self.adversary, self.steps, self.attempt.generator)

    def hold_out(self, predictor: Predictor, unseen: Examples, miss: float) -> _Found:
        """The certificate of a model that never saw these rows."""
        losses, binary = self.losses(predictor, unseen)(predictor.weights), predictor.task.own_loss is None
        statement = f"training and preprocessing were not given the {len(losses):,} sealed rows"
        theorem = f"{_bounds.hold_out_theorem(binary=binary)}. It covers one model, trained on the other rows"
        upper = _bounds.hold_out_upper(losses, miss, binary=binary)
        return _Found(predictor, losses, upper, theorem, [Hypothesis(statement, Status.CHECKED)])

    def allowing_repeats(self, found: _Found) -> _Found:
        """Rows left out on a guess may be draws after all. If the model does worse on them, the bound rises."""
        if (surplus := self.attempt.doubtful) is None:
            return found
        losses, observed = self.losses(found.predictor, surplus)(found.predictor.weights), float(found.losses.mean())
        counted = (self.attempt.total * observed + float(losses.sum())) / (self.attempt.total + len(losses))
        if counted <= observed:
            return found
        theorem = f"{found.theorem}. It is raised for the higher loss on the {len(losses):,} rows that were left out"
        return found._replace(upper=_bounds.moved(found.upper, observed, counted), theorem=theorem)

    def pac_bayes(
        self, prior: Predictor, sealed: Examples, form: _bounds.Form, posterior: str, trained: bool
    ) -> _Found:
        """The certificate of a model drawn from a posterior on these rows."""
        losses, leaves = self.losses(prior, sealed), prior.task.leaves(prior.weights)
        spread = np.concatenate([np.full(leaf.size, np.sqrt(np.mean(leaf**2)) or 1.0) for leaf in leaves if leaf.size])
        scales = _prior_scales(prior.task.model, trained=trained, adversarial=self.adversary is not None)

        def risk(weights: Floats) -> float:
            return _bounds.mean_above(losses(weights))

        rows = prepared(prior, sealed, self.adversary)
        problem = Problem(prior.task, rows, prior.weights, spread, scales, trained, form, risk, self.steps)
        draw = POSTERIORS[posterior](problem, self.attempt.generator)
        if not (np.isfinite(draw.weights).all() and np.isfinite(draw.log_ratio)):
            raise InputError("The posterior gave NaN or infinite weights. Check the model's gradients.")
        drawn = losses(draw.weights)
        upper = problem.upper(_bounds.mean_above(drawn), draw.log_ratio)
        theorem = (
            f"{form.theorem}, with a {'split' if trained else 'data-free'} prior and a log density ratio of "
            f"{draw.log_ratio:.1f}. It covers one model drawn from {draw.source}"
        )
        statement = f"the prior and preprocessing were not given the {len(drawn):,} sealed rows"
        statement += f", and the choice among {len(scales)} prior scales is paid for" if len(scales) > 1 else ""
        hypotheses = [Hypothesis(statement, Status.CHECKED), *draw.hypotheses]
        return _Found(replace(prior, weights=draw.weights), drawn, upper, theorem, hypotheses)


def _prior_scales(model: Model | Network, *, trained: bool, adversarial: bool) -> tuple[float, ...]:
    """The prior's standard deviation, relative to the size of its centre. A choice among several costs confidence."""
    if not trained:
        # A linear classifier around 0 predicts the same at every scale.
        return (1.0,) if isinstance(model, Network) and not model.hidden else (0.3, 1.0, 3.0)
    if adversarial:
        # Noise in the weights widens every interval.
        return (0.003,)
    return (0.1,) if isinstance(model, Network) else (0.003, 0.01, 0.03, 0.1)


def _models(given: Any) -> list[Model | Network]:
    models = list(given) if isinstance(given, list | tuple) else [given]
    if not models or not all(isinstance(model, Model | Network) for model in models):
        raise InputError(f"model must be linear(), mlp(), a Model, or a list of them, not {given!r:.80}.")
    losses = {(one.loss, one.loss_bound) if isinstance(one, Model) else (None, 1.0) for one in models}
    if len(losses) > 1:
        raise InputError("Models that are compared must have the same loss and loss_bound.")
    # A fresh copy is traced afresh, so it sees the present values of whatever its functions read.
    return [replace(model) for model in models]


def _label_notes(predictor: Predictor, examples: Examples, upper: float) -> list[str]:
    if predictor.task.own_loss:
        return []
    labels, counts = np.unique(examples.targets, return_counts=True)
    notes = []
    if lacking := int((predictor.codes(examples.targets) < 0).sum()):
        notes.append(f"A class that the model lacks counts as an error, in {lacking:,} of {counts.sum():,} rows.")
    if upper >= (guessing := 1 - counts.max() / counts.sum()):
        notes.append(
            f"The certificate is no better than always answering {labels.item(counts.argmax())!r}, "
            f"which is wrong on {guessing:.1%} of these rows."
        )
    return notes


def certify(
    model: Model | Network | Sequence[Model | Network],
    rows: Split,
    *,
    prior: str = "split",
    posterior: str = "principal-axes",
    headline: str = "best",
    method: str = "kl",
    inverse_temperature: float | Sequence[float] | None = None,
    epsilon: ArrayLike | None = None,
    input_range: Sequence[float] | None = None,
    steps: int | None = None,
) -> CertifiedModel:
    """Train a model, and bound its risk on new rows in two ways: by hold-out and by PAC-Bayes.

    The bounds need i.i.d. rows, and say nothing of rows from another law. Each call spends one of the split's attempts.

    Args:
        model: `linear()`, `mlp()` or a `Model`. From a list, validation on the open rows picks one for free, though a
            data-free prior takes the first.
        rows: The result of `split`, which holds the confidence and the seed.
        prior: "split" centres the prior at the model trained on the open rows. "data-free" centres it at the initial
            weights, so nearly all rows can be sealed; the hold-out bound then makes its own, usual split.
        posterior: "principal-axes" or "gaussian": independent normals along the features' principal axes or along
            the weights, trained on the bound. "annealed" moves that Gaussian toward the Gibbs posterior, which is
            slower and tighter, and "annealed-cold" starts from the prior.
        headline: "best" shares the confidence between the two bounds and keeps the lower. "hold-out" or "pac-bayes"
            gives it all to that one, and the other becomes a comparison.
        method: The PAC-Bayes inequality, as in `bound`.
        inverse_temperature: Its lambda, as in `bound`.
        epsilon: Count a row as wrong unless it is proved right for every change of up to this much in each raw input.
        input_range: The least and greatest value that an input can take, which such changes respect.
        steps: The length of each training or annealing run. With 0, hold-out certifies the initial weights.

    Raises:
        InputError: The model captures unattested arrays, a loss leaves its range, or the split has no attempt left.
    """
    models, attempt = _models(model), Attempt(rows)
    trained, steps = chosen(prior, "prior", PRIORS) == "split", None if steps is None else whole(steps, "steps", 0)
    chosen(posterior, "posterior", POSTERIORS)
    shares = _SHARES if chosen(headline, "headline", ["best", *_SHARES]) == "best" else dict.fromkeys(_SHARES, 1.0)
    own = [model for model in models if isinstance(model, Model)]
    own_loss = own[0] if own and own[0].loss else None
    loss_bound = own_loss.loss_bound if own_loss else 1.0
    form = _bounds.Form.checked(
        method, rows.sealed, shares["pac-bayes"] * attempt.miss, inverse_temperature, loss_bound
    )
    if not own_loss:
        attempt.require_two_classes()
    if trained and attempt.opened < 2 and steps != 0:
        raise InputError("A split prior needs open rows to train on. Seal fewer rows, or use prior='data-free'.")
    if epsilon is None and input_range is not None:
        raise InputError("input_range limits an adversary, so it needs epsilon too.")
    if epsilon is not None and own_loss:
        raise InputError("epsilon applies to classifiers with the default loss.")
    adversary = None if epsilon is None else Adversary.checked(epsilon, input_range, rows.inputs.shape[1:])
    run, opened = _Run(models, attempt, adversary, steps), attempt.opened
    with float64(), ExitStack() as held:
        common = [_bounds.INDEPENDENT_ROWS, *attempt.hypotheses]
        common += [_bounds.loss_range(loss_bound)] if own_loss else []
        common += dict.fromkeys(provenance(model, *attempt.open, held) for model in own)
        centre = (
            run.trained(attempt.open) if trained else Predictor.untrained(models[0], attempt.open, attempt.generator)
        )
        examples = attempt.unseal()
        cut = opened if trained else max(opened, attempt.total - sealed_count(attempt.total))
        plain = centre if trained else run.trained(examples.take(slice(cut)))
        found = {
            "hold-out": run.hold_out(plain, examples.take(slice(cut, None)), shares["hold-out"] * attempt.miss),
            "pac-bayes": run.pac_bayes(centre, examples.take(slice(opened, None)), form, posterior, trained),
        }
        found = {name: run.allowing_repeats(one) for name, one in found.items()}
        best = min(found, key=lambda name: found[name].upper) if headline == "best" else headline
        notes = [*rows.notes, *_label_notes(found[best].predictor, examples, found[best].upper)]
    common += [adversary.hypothesis] if adversary else []
    threat = f", when {adversary}" if adversary else ""
    trials = {}
    for name, one in found.items():
        upper, hypotheses = _bounds.rescaled(one.upper, loss_bound), (*common, *one.hypotheses)
        certificate = Certificate(f"risk[{name}]", 0, upper, attempt.confidence, one.theorem + threat, hypotheses)
        empirical = loss_bound * float(one.losses.mean())
        trials[name] = Trial(certificate, empirical, len(one.losses), shares[name] * attempt.miss)
    return CertifiedModel(
        method=best,
        trials=trials,
        shared=headline == "best",
        adversary=str(adversary) if adversary else None,
        rows=attempt.total,
        seed=rows.seed,
        notes=tuple(notes),
        _predictor=found[best].predictor,
    )
