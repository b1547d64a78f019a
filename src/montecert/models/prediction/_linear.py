"""The linear predictor of new rows in every draw, shaped (row, category, draw)."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from montecert.formulas import Design, find_levels, places
from montecert.models._description import Description
from montecert.models._rows import Rows
from montecert.rounding import Floats

# A variable's draws by its name, along a last axis.
Lookup = Callable[[str], Floats]
_ADVICE = " For a fresh effect, predict with new_groups=True (--new-groups)."


def stream(seed: int, *key: int) -> np.random.Generator:
    """Random numbers that are independent of any run's, whose keys start with small numbers."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**31, *key)))


class Linear:
    """Draws of a formula's coefficients and group effects.

    `levels` has the groups whose effects were drawn. Given a `seed`, any other group gets fresh effects, which
    depend only on the seed and its name. `design` is that of any rows.
    """

    def __init__(
        self,
        description: Description,
        design: Design,
        lookup: Lookup,
        count: int,
        levels: Mapping[str, Sequence[str]],
        seed: int | None,
    ) -> None:
        self._design, self._levels, self._seed = design, levels, seed
        self._first = int(description.family == "ordinal")
        categories = len(description.recipe.levels) - 1 if description.family == "categorical" else 1
        self.shape = categories, count
        self._lookup: Lookup = lambda name: lookup(name).reshape(-1, *self.shape)
        fixed = [one.name for one in description.variables if one.role == "coefficient"][self._first :]
        self._coefficients = np.concatenate([np.zeros((0, *self.shape)), *map(self._lookup, fixed)])
        self._effects = [
            self._lookup(one.name) if levels[one.name] else np.zeros((0, *self.shape)) for one in design.groupings
        ]

    def rows(self, design: Design) -> tuple[Rows, list[Sequence[str]]]:
        """The design's rows, and each group term's names. A code of -1 - k stands for the new group with name k."""
        codes = []
        for one in design.groupings:
            if self._seed is None:
                codes.append(places(one.factor, self._levels[one.name], one.group, design.reading.table, _ADVICE))
            else:
                found = find_levels(one.factor, self._levels[one.name])
                codes.append(np.where(found < 0, -1 - one.factor.codes, found))
        values = tuple(one.values for one in design.groupings)
        rows = Rows(design.matrix[:, self._first :], design.offset, tuple(codes), values)
        return rows, [one.factor.levels for one in design.groupings]

    @cached_property
    def _roots(self) -> list[Floats]:
        """A square root of each block's covariance, shaped (category, draw, effect, effect)."""
        roots, used = [], dict[str, int]()
        for block in self._design.blocks:
            size, start = len(block.members), used.get(block.correlation, 0)
            used[block.correlation] = stop = start + math.comb(size, 2)
            root = np.tile(np.eye(size), (*self.shape, 1, 1))
            if size > 1:
                root[..., *np.triu_indices(size, 1)] = np.moveaxis(self._lookup(block.correlation)[start:stop], 0, -1)
                # Unlike Cholesky's, this root survives a correlation that rounds to 1.
                variances, axes = np.linalg.eigh(root, "U")
                root = axes * np.sqrt(variances.clip(min=0))[..., None, :]
            scales = [self._lookup(f"{self._design.groupings[at].name}_sigma")[0] for at in block.members]
            roots.append(np.stack(scales, axis=-1)[..., None] * root)
        return roots

    def _fresh(self, block: int, name: str) -> Floats:
        assert self._seed is not None
        root, key = self._roots[block], int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:16])
        noise = stream(self._seed, 0, block, key).standard_normal(root.shape[:-1])
        return np.asarray(np.einsum("cdij,cdj->icd", root, noise))

    def at(self, rows: Rows, names: Sequence[Sequence[str]]) -> Floats:
        """The predictor of each row."""
        total = np.tensordot(rows.design, self._coefficients, 1)
        total += rows.offset[:, None, None]
        for number, block in enumerate(self._design.blocks):
            codes = rows.codes[block.members[0]]
            known = slice(None) if (codes >= 0).all() else codes >= 0
            for at in block.members:
                total[known] += rows.values[at][known, None, None] * self._effects[at][codes[known]]
            for code in np.unique(codes[codes < 0]).tolist():
                values = np.column_stack([rows.values[at][codes == code] for at in block.members])
                total[codes == code] += np.tensordot(values, self._fresh(number, names[block.members[0]][-1 - code]), 1)
        return total

    def summed(self, rows: Rows) -> Floats:
        """The sum of `at` over rows of fitted groups, at far less cost."""
        total = np.tensordot(rows.design.sum(axis=0), self._coefficients, 1) + rows.offset.sum()
        for codes, values, effects in zip(rows.codes, rows.values, self._effects, strict=True):
            total += np.tensordot(np.bincount(codes, values, len(effects)), effects, 1)
        return np.asarray(total)
