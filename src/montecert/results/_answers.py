"""The questions that a `Posterior` answers about rows. The work is in other modules, which load pandas."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from montecert.errors import InputError
from montecert.options import chosen, fraction, whole
from montecert.results._draws import Draws
from montecert.results._events import from_text
from montecert.results._record import ChainRun, ExactRun
from montecert.results._score_record import ScoreRun
from montecert.variables import Variable, check_size

if TYPE_CHECKING:
    import pandas as pd

    from montecert.models import Description
    from montecert.models.prediction import Data, Model
    from montecert.results._contrasts import Averages
    from montecert.results._effects import Effects, Found

_KINDS = ("mean", "outcome", "linear")


class Answers:
    """Predictions, predictive draws, contrasts and marginal effects."""

    draws: Draws
    seed: int
    _description: Description | None
    _run: ExactRun | ChainRun | ScoreRun

    def _formula(self) -> Description:
        if self._description is None:
            raise InputError(
                "This needs a formula, and these draws come from your own model, whose outcome montecert cannot "
                "simulate. Apply the model to posterior.draws yourself, or use its library's predictive sampler."
            )
        return self._description

    def _model(self, *, population: bool = False) -> Model:
        from montecert.models.prediction import Model

        return Model(self._formula(), population=population)

    def _seed(self, seed: int | None) -> int:
        return self.seed if seed is None else whole(seed, "seed", 0)

    @property
    def observed(self) -> pd.Series:
        """The outcomes of the kept rows, coded as predictive draws are, by each row's position in the table."""
        import pandas as pd

        from montecert.results._predictions import labelled

        kept = (description := self._formula()).kept
        values = labelled(kept.outcome["values"], description)
        return pd.Series(values, pd.Index(kept.positions, name="row"), name=description.recipe.outcome, copy=True)

    def predict(
        self,
        new_data: Data,
        *,
        kind: str = "mean",
        interval: float = 0.9,
        new_groups: bool = False,
        population: bool = False,
        seed: int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """A row for each new row, with the prediction's mean, sd, median and central credible interval.

        Args:
            new_data: A table with the formula's predictors, in any form that `fit` takes.
            kind: "mean" for the expected outcome or its probability, "outcome" for one new observation, or "linear"
                for the linear predictor.
            interval: The posterior probability between the outer quantiles.
            new_groups: Draw fresh effects for a group that the fit did not see, instead of refusing it.
            population: Set every group effect to zero. The grouping columns are then not needed.
            seed: Fixes new outcomes and fresh effects. The default is the run's own seed.
            separator: As for `fit`.
            decimal: As for `fit`.
            encoding: As for `fit`.
        """
        from montecert.models.prediction import FileFormat
        from montecert.results._predictions import lookup_of, table

        kind, interval = chosen(kind, "kind", _KINDS), fraction(interval, "interval")
        model = self._model(population=population)
        if new_data is None:
            raise InputError("predict needs a table of rows. For the fitted ones, pass the table that you fitted.")
        prediction = model.posterior(lookup_of(self.draws), self.draws.count, self._seed(seed), new_groups=new_groups)
        inputs = model.read(new_data, FileFormat(separator, decimal, encoding), outcomes=kind == "outcome")
        return table(model, prediction, inputs, kind, interval)

    def posterior_predictive(
        self,
        data: Data | None = None,
        *,
        kind: str = "outcome",
        draws: int | None = None,
        new_groups: bool = False,
        population: bool = False,
        seed: int | None = None,
    ) -> NDArray[Any]:
        """New outcomes for these rows, or for those of `observed`, shaped (chain, draw, row).

        `draws` takes so many of the run's draws, evenly spaced, as one chain. The other options are `predict`'s.
        Levels come as labels, and their probabilities or log odds along a last axis.
        """
        from montecert.models.prediction import FileFormat
        from montecert.results._predictions import array, lookup_of

        kind, model = chosen(kind, "kind", _KINDS), self._model(population=population)
        lookup, chains, count = lookup_of(self.draws), self.draws.chains, self.draws.count
        if draws is not None:
            if whole(draws, "draws", 1) > count:
                raise InputError(f"The run has {count:,} draws, so it cannot give {draws:,}.")
            lookup, chains, count = lookup_of(self.draws, np.arange(draws) * count // draws), 1, int(draws)
        prediction = model.posterior(lookup, count, self._seed(seed), new_groups=new_groups)
        return array(model, prediction, model.read(data, FileFormat(), outcomes=kind == "outcome"), kind, chains, count)

    def prior_predictive(
        self, data: Data | None = None, *, kind: str = "outcome", draws: int = 1000, seed: int | None = None
    ) -> NDArray[Any]:
        """The same as `posterior_predictive`, from independent draws of the priors as they were applied."""
        from montecert.models.prediction import FileFormat
        from montecert.results._predictions import array

        kind, count, model = chosen(kind, "kind", _KINDS), whole(draws, "draws", 1), self._model()
        inputs = model.read(data, FileFormat(), outcomes=kind == "outcome")
        drawn = sum(len(one.scalars) for one in model.description.variables if one.role != "effects")
        check_size(count, max(drawn, len(inputs)))
        return array(model, model.prior(count, self._seed(seed)), inputs, kind, 1, count)

    def _averages(self, data: Data | None, kind: str) -> Averages:
        from montecert.results._contrasts import Averages
        from montecert.results._predictions import lookup_of

        model = self._model()
        prediction = model.posterior(lookup_of(self.draws), self.draws.count, self.seed, new_groups=False)
        return Averages(model, prediction, data, chosen(kind, "kind", ("mean", "linear")))

    def _effects(self, found: Found, *, linear: bool) -> Effects:
        from montecert.results._effects import Effects

        if isinstance(run := self._run, ScoreRun):
            raise InputError("A run from a score certifies no contrast. Ask for the probability of a comparison.")
        # A linear function of a log-concave law is log-concave.
        log_concave = linear and isinstance(run, ExactRun) and run.log_concave >= set(self.draws.names)
        notes = self._description.notes if self._description else ()
        return Effects(found, self.draws.chains, run, notes, log_concave=log_concave)

    def contrast(
        self,
        first: str | Mapping[str, object],
        second: Mapping[str, object] | None = None,
        *,
        data: Data | None = None,
        kind: str = "mean",
        ratio: bool = False,
    ) -> Effects:
        """A function of parameters, or the difference that two settings of predictors make, with certificates.

        Args:
            first: Arithmetic on parameters, such as "party[left] - party[right]", which serves your own model too.
                Or values to put in every row, such as {"party": "left"}.
            second: The values to compare those with. With {}, the rows keep their own.
            data: The rows to average over, if not the fitted ones.
            kind: "mean" or "linear", as for `predict`.
            ratio: Divide the two averages instead of subtracting them.
        """
        if isinstance(first, str) and second is None and data is None and kind == "mean" and not ratio:
            values = from_text(first, self.draws, f"Cannot read the contrast {first[:80]!r}. Write it like 'a - b'.")
            if values is None or np.shape(values) != (self.draws.count,) or np.asarray(values).dtype != np.float64:
                raise InputError(f"The contrast {first[:80]!r} must give a number in each draw, as 'a - b' does.")
            found = f"The contrast is {first}.", Variable("contrast", "coefficient", 0), np.array(values)[None]
            return self._effects(found, linear=False)
        if not (isinstance(first, Mapping) and isinstance(second, Mapping)):
            raise InputError(
                "A contrast is text alone, like 'a - b', or two settings, like {'party': 'left'}, {'party': 'right'}."
            )
        averages = self._averages(data, kind)
        with np.errstate(all="ignore"):
            found = averages.contrast(first, second, ratio=ratio)
        return self._effects(found, linear=averages.prediction.is_linear(kind) and not ratio)

    def marginal_effects(
        self, names: str | Sequence[str] | None = None, *, data: Data | None = None, kind: str = "mean"
    ) -> Effects:
        """Average marginal effects, with certificates: a number's slope, and a level's change from the reference.

        Args:
            names: One or more predictors. The default is all, except groupings and offsets.
            data: The rows to average over, if not the fitted ones.
            kind: "mean" or "linear", as for `predict`.
        """
        averages = self._averages(data, kind)
        with np.errstate(all="ignore"):
            found = averages.marginal_effects(None if names is None else np.atleast_1d(names).tolist())
        return self._effects(found, linear=averages.prediction.is_linear(kind))
