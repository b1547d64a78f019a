"""A property in floats: one goal for each case, which holds all of the case's unsafe inputs."""

import math
from typing import NamedTuple

import numpy as np

from montecert.errors import InputError
from montecert.intervals import round_down, round_up
from montecert.networks._property import Case, Property, Region, float_above, float_below
from montecert.networks._windows import Array
from montecert.rounding import Floats, Integers

MOST_COEFFICIENTS = 20_000_000
# Conjunctions are padded to a multiple of this, so that most properties share a compiled program.
_WIDTH = 4


class Margins(NamedTuple):
    """`on_outputs @ y + on_inputs @ x - thresholds`. An input is unsafe only if no margin is positive."""

    on_outputs: Array
    on_inputs: Array | None
    thresholds: Array

    def at(self, inputs: Array, outputs: Array) -> Array:
        """The margins where the network has these flat inputs and outputs."""
        total = (self.on_outputs @ outputs[..., None])[..., 0] - self.thresholds
        return total if self.on_inputs is None else total + (self.on_inputs @ inputs[..., None])[..., 0]

    def of(self, goals: Integers) -> Margins:
        """The margins of some goals."""
        return Margins(*(None if part is None else part[goals] for part in self))


class Goals(NamedTuple):
    """The cases of all regions in turn. `region` is each one's row of `lower` and `upper`."""

    lower: Floats
    upper: Floats
    region: Integers
    margins: Margins
    cases: list[tuple[Region, Case]]

    def box(self, goals: Integers) -> tuple[Floats, Floats]:
        """The boxes of some goals."""
        return self.lower[self.region[goals]], self.upper[self.region[goals]]


def goals_of(claim: Property) -> Goals:
    """Round boxes and thresholds outward, and coefficients to the nearest float, which the bounds allow for."""
    cases = [(region, case) for region in claim.regions for case in region.cases]
    mixed = any(variable.letter == "X" for _, case in cases for one in case for variable in one.terms)
    width = _WIDTH * math.ceil(max(1, *(len(case) for _, case in cases)) / _WIDTH)
    shape = len(cases), width, claim.outputs + mixed * claim.inputs
    if math.prod(shape) > MOST_COEFFICIENTS:
        raise InputError(f"The property's cases need more than the limit of {MOST_COEFFICIENTS:,} coefficients.")
    lower = round_down(np.array([list(map(float_below, region.lower)) for region in claim.regions]), np.float64)
    upper = round_up(np.array([list(map(float_above, region.upper)) for region in claim.regions]), np.float64)
    places = np.repeat(np.arange(len(claim.regions)), [len(region.cases) for region in claim.regions])
    # A case with no inequality keeps 0 <= 1. A short one repeats its own.
    rows, thresholds = np.zeros(shape), np.ones(shape[:2])
    for goal, (_, case) in enumerate(cases):
        for row, inequality in enumerate(case):
            thresholds[goal, row :: len(case)] = float_above(inequality.bound)
            for variable, coefficient in inequality.terms.items():
                column = variable.place + claim.outputs * (variable.letter == "X")
                rows[goal, row :: len(case), column] = float(coefficient)
    rows[np.abs(rows) < np.finfo(np.float64).tiny] = 0
    on_inputs = rows[..., claim.outputs :] if mixed else None
    margins = Margins(rows[..., : claim.outputs], on_inputs, round_up(thresholds, np.float64))
    return Goals(lower, upper, places, margins, cases)
