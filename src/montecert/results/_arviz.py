"""A result as ArviZ takes it."""

from importlib import import_module
from importlib.metadata import distributions
from typing import Any

import pandas as pd
import xarray

from montecert.results._draws import Draws
from montecert.results._groups import Member, attributes_of, groups_of
from montecert.results._record import ChainRun, ExactRun, Pointwise
from montecert.results._score_record import ScoreRun


def _labelled(member: Member) -> xarray.DataArray:
    coordinates = {
        name: pd.Index(list(labels), tupleize_cols=False).to_numpy() for name, labels in member.dimensions.items()
    }
    return xarray.DataArray(member.values.copy(), coordinates, list(coordinates))


def to_arviz(draws: Draws, run: ExactRun | ChainRun | ScoreRun, pointwise: Pointwise | None) -> Any:
    """`InferenceData` if ArviZ is installed in a version before 1, and otherwise an `xarray.DataTree`."""
    datasets = {
        group: xarray.Dataset({one.name: _labelled(one) for one in members.values()}, attrs=attributes_of(run))
        for group, members in groups_of(draws, run, pointwise).items()
    }
    tree = xarray.DataTree.from_dict(datasets)
    if any(installed.version.startswith("0.") for installed in distributions(name="arviz")):
        return import_module("arviz").from_datatree(tree)
    return tree
