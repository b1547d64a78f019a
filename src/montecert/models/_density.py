"""A formula model as a JAX `Density`. The position is laid out as the reported values are."""

import math
from dataclasses import replace
from functools import partial
from itertools import islice

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.densities import Density, Layer, Observed
from montecert.formulas import Block
from montecert.models._arrays import Values
from montecert.models._censoring import row_likelihoods
from montecert.models._exact_fit import refuse_exact_fit
from montecert.models._group_prior import BlockPrior
from montecert.models._parts import Parts
from montecert.models._start import find_start
from montecert.models._totals import total_likelihood
from montecert.rounding import Floats
from montecert.variables import Axis, Variable


def _take(vector: Values, variable: Variable) -> Values:
    # Indexing would take several times as long to trace.
    return lax.reshape(lax.slice(vector, (variable.start,), (variable.span.stop,)), variable.shape)


def _angles(correlations: Values, size: int) -> Values:
    """The inverse of `BlockPrior.correlations`: each variable in turn is partialled out of the later pairs."""
    rows = []
    for below in reversed(range(1, size)):
        row, correlations = correlations[:below], correlations[below:]
        first, second = (row[at] for at in np.triu_indices(below, 1))
        correlations = (correlations - first * second) / jnp.sqrt((1 - first**2) * (1 - second**2))
        rows.append(row)
    return jnp.arctanh(jnp.concatenate(rows))


def _centring(parts: Parts) -> Floats:
    # Uncentring only adds slopes to intercepts, so this is its inverse.
    return 2 * np.eye(len(parts.description.uncentring)) - parts.description.uncentring


def observed(parts: Parts) -> Observed:
    """The log likelihood of each row, as a function of the reported values."""
    outcome, rows, centring = parts.outcome, parts.rows, _centring(parts)
    variables = {variable.name: variable for variable in parts.description.variables}
    if outcome.ordered:
        rows = replace(rows, design=rows.design[:, 1:])

    def log_likelihood(values: Values) -> Values:
        values = jnp.asarray(values)
        coefficients = centring @ values[: len(centring)]
        own = {name: _take(values, variables[name]) for name in parts.priors.own}
        if outcome.ordered:
            own["threshold"], coefficients = coefficients[: outcome.thresholds], coefficients[outcome.thresholds :]
        elif outcome.categories:
            coefficients = coefficients.reshape(-1, len(outcome.categories))
        predictor = rows.predict(coefficients, [_take(values, variables[name]) for name in parts.effects])
        densities = row_likelihoods(parts.family.name, outcome, parts.link, predictor, own)
        return densities if outcome.weights is None else outcome.weights * densities

    variable = Variable(outcome.name, "deterministic", 0, (Axis(tuple(parts.positions.tolist()), "row"),))
    return Observed(log_likelihood, (variable,), {outcome.name: outcome.values})


class _Posterior:
    """Functions of the position. An effect's coordinate is the effect over the guess at its scale."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.start = parts, find_start(parts)
        self.variables = {variable.name: variable for variable in parts.description.variables}
        centre, basis, gaps = self.start.centre, self.start.basis, len(self.start.gaps)
        self.prior = parts.coefficient_prior.along(centre, basis)
        self.units = [self.start.scales[f"{name}_sigma"] for name in parts.effects]
        rows = parts.rows
        if parts.outcome.ordered:
            # The intercept's column carries the anchoring threshold, which the predictor is measured from.
            rows = replace(rows, design=rows.design * np.r_[-1.0, np.ones(rows.design.shape[1] - 1)])
        if not parts.outcome.categories:
            rows = rows.along(centre[gaps:], basis[gaps:, gaps:])
        self.likelihood = total_likelihood(parts.family.name, parts.link, rows, parts.outcome)

    def _free(self, position: Values) -> Values:
        """The vector that the coefficients are linear in."""
        gaps, free = self.start.gaps, position[: len(self.start.centre)]
        return jnp.concatenate([gaps * jnp.exp(free[: len(gaps)]), free[len(gaps) :]]) if len(gaps) else free

    def _block(self, block: Block, position: Values) -> BlockPrior:
        names = [self.parts.effects[at] for at in block.members]
        effects = [_take(position, self.variables[name]) for name in names]
        log_scales = jnp.stack([_take(position, self.variables[f"{name}_sigma"]) for name in names])
        if len(names) == 1:
            return BlockPrior(effects, log_scales, None, 1.0)
        concentration = self.parts.priors.correlations[block.correlation].arguments[0]
        return BlockPrior(effects, log_scales, self._pairs(block, position), concentration)

    def _pairs(self, block: Block, vector: Values) -> Values:
        """The entries of a position, or of values, that belong to the block's correlations."""
        earlier = self.parts.blocks[: self.parts.blocks.index(block)]
        first = sum(math.comb(len(one.members), 2) for one in earlier if one.correlation == block.correlation)
        return _take(vector, self.variables[block.correlation])[first : first + math.comb(len(block.members), 2)]

    def _effects(self, position: Values) -> list[Values]:
        pairs = zip(self.parts.effects, self.units, strict=True)
        return [unit * _take(position, self.variables[name]) for name, unit in pairs]

    def _scales(self, position: Values) -> dict[str, tuple[Values, Values]]:
        """Each scale, and the log of its excess over its floor."""
        floors, scales = self.parts.priors.floors, {}
        for name, guess in self.start.scales.items():
            logs = math.log(guess) + _take(position, self.variables[name])
            scales[name] = (floors[name] + jnp.exp(logs) if name in floors else jnp.exp(logs)), logs
        return scales

    def terms(self, position: Values) -> dict[str, Values]:
        """The log likelihood and each log prior, with Jacobians."""
        position, parts, gaps = jnp.asarray(position), self.parts, len(self.start.gaps)
        free, scales = self._free(position), self._scales(position)
        own, coefficients = {name: scales[name][0] for name in parts.priors.own}, free[gaps:]
        if parts.outcome.ordered:
            own["threshold"] = self.start.basis[: gaps + 1, :gaps] @ free[:gaps]
        elif parts.outcome.categories:
            coefficients = (self.start.centre + self.start.basis @ free).reshape(-1, len(parts.outcome.categories))
        terms = {parts.outcome.name: self.likelihood(coefficients, self._effects(position), own)}
        energies = [ridge.shape.value(ridge.design @ free + ridge.offset[:, 0]).sum() for ridge in self.prior.ridges]
        terms["the prior of the coefficients"] = (position[:gaps].sum() if gaps else 0.0) - sum(energies)
        for name, prior in parts.priors.scales.items():
            value, excess = scales[name]
            if name in parts.priors.floors:
                term = prior.distribution.log_density(jnp.log(value)) + excess - jnp.log(value)
            else:
                term = prior.distribution.log_density(excess)
            terms[f"the prior of {name}"] = term.sum()
        for block in parts.blocks:
            names = ", ".join(parts.effects[at] for at in block.members)
            terms[f"the prior of {names}"] = self._block(block, position).log_density()
        return terms

    def log_density(self, position: Values) -> Values:
        """The sum of the terms."""
        return sum(self.terms(position).values())

    def values(self, position: Values) -> Values:
        """The reported values."""
        position, uncentring = jnp.asarray(position), self.parts.description.uncentring
        coefficients = uncentring @ self.start.centre + (uncentring @ self.start.basis) @ self._free(position)
        scales = [value for value, _ in self._scales(position).values()]
        correlations = [self._block(one, position).correlations() for one in self.parts.blocks if len(one.members) > 1]
        return jnp.concatenate(
            [one.ravel() for one in (coefficients, *self._effects(position), *scales, *correlations)]
        )

    def position(self, values: Values) -> Values:
        """The inverse of `values`."""
        parts, start, gaps = self.parts, self.start, len(self.start.gaps)
        free = np.linalg.inv(start.basis) @ (_centring(parts) @ values[: len(start.centre)] - start.centre)
        pieces = [jnp.log(free[:gaps] / start.gaps), free[gaps:]]
        pairs = zip(parts.effects, self.units, strict=True)
        pieces += [_take(values, self.variables[name]) / unit for name, unit in pairs]
        for name, guess in start.scales.items():
            pieces.append(jnp.log((_take(values, self.variables[name]) - parts.priors.floors.get(name, 0)) / guess))
        for block in (one for one in parts.blocks if len(one.members) > 1):
            pieces.append(_angles(self._pairs(block, values), len(block.members)))
        return jnp.concatenate([one.ravel() for one in pieces])

    def _conditional(self, block: Block, column: int, position: Values) -> tuple[Values, Values]:
        law = self._block(block, jnp.asarray(position))
        location, log_scale = next(islice(law.conditionals(), column, None))
        shape = law.effects[column].shape
        return jnp.broadcast_to(location, shape).ravel(), jnp.broadcast_to(jnp.exp(log_scale), shape).ravel()

    def layers(self) -> tuple[Layer, ...]:
        """One for each group term."""
        return tuple(
            Layer(np.r_[self.variables[self.parts.effects[member]].span], partial(self._conditional, block, column))
            for block in self.parts.blocks
            for column, member in enumerate(block.members)
        )


def density(parts: Parts) -> Density:
    """The posterior, once it is known to be proper and within the reach of float64."""
    refuse_exact_fit(parts)
    posterior, variables, rows = _Posterior(parts), parts.description.variables, observed(parts)
    coordinates = tuple(name for one in sorted(variables, key=lambda one: one.start) for name in one.scalars)
    return Density(
        log_density=posterior.log_density,
        start=np.zeros(len(coordinates)),
        coordinates=coordinates,
        values=posterior.values,
        variables=variables,
        layers=posterior.layers(),
        observed=replace(rows, log_likelihood=lambda position: rows.log_likelihood(posterior.values(position))),
        terms=posterior.terms,
        position=posterior.position,
    )
