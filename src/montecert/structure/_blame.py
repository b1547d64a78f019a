"""Say what blocked a proof, in the user's terms."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from montecert.densities import Step
from montecert.errors import NoExactRouteError
from montecert.structure._atoms import Atoms, Kind

_LIBRARIES = {"jax", "numpy", "numpyro", "pymc", "pytensor"}
_PACKAGE = Path(__file__).parents[1]
# These are ordinary parts of a model, so the fault more likely lies in what is made of them.
_USUAL = (Kind.SUM, Kind.SCALED, Kind.EXP, Kind.SQUARE, Kind.LOGISTIC)


def _place(step: Step) -> str:
    trace = (step.caller or step.equation).source_info.traceback
    for frame in trace.frames if trace else []:
        path = Path(frame.file_name)
        if _PACKAGE in path.parents:
            # Further out lies only the call of `sample`.
            break
        if _LIBRARIES.isdisjoint(path.parts) and path.name != "contextlib.py":
            return f" at {path.name}:{frame.line_num}"
    return f" in {step.site!r}" if step.site else ""


class Blame:
    """Names atoms by the variables that they read and the operation that made them."""

    def __init__(self, atoms: Atoms, coordinates: Sequence[str]) -> None:
        self._atoms, self._coordinates = atoms, coordinates

    def _operands(self, atom: int) -> list[int]:
        record = self._atoms.table[atom]
        block = self._atoms.blocks[record["block"]]
        found = block.members[[atom - block.span.start]].indices if block.kind == Kind.SUM else record["atom"]
        return [int(one) for one in found if one]

    def variables(self, coordinates: Sequence[int]) -> str:
        """The first few variables that these coordinates belong to."""
        names = list(
            dict.fromkeys(
                repr(self._coordinates[at].partition("[")[0].partition(" (free")[0]) for at in sorted(coordinates)
            )
        )
        return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")

    def _read_by(self, atom: int) -> str:
        seen, pending = {atom}, [atom]
        while pending and len(seen) < 2000:
            fresh = set(self._operands(pending.pop())) - seen
            seen |= fresh
            pending += fresh
        return self.variables([one - 1 for one in seen if one <= self._atoms.dimension])

    def describe(self, atom: int) -> str:
        """The operation that made an atom, and what it was applied to."""
        step, variables = self._atoms.blocks[self._atoms.table["block"][atom]].step, self._read_by(atom)
        operation = f"the operation {step.name!r}{_place(step)}" if step else "the transform to the support"
        return f"{operation}, applied to {variables}," if variables else operation

    def _path(self, atom: int) -> list[int]:
        """From an atom inward, through the least usual of the operands that are not affine."""
        table, path = self._atoms.table, [atom]
        while inner := [one for one in self._operands(path[-1]) if not table["linear"][one]]:
            chosen = min(inner, key=lambda one: (table["real"][one], table["kind"][one] in _USUAL, -one))
            # A choice that the parameters make, or an unknown step, is the obstacle whatever ordinary terms it takes.
            block = self._atoms.blocks[table["block"][path[-1]]]
            choice = block.kind == Kind.OTHER and block.step is not None and block.step.name == "select_n"
            if (choice or block.kind == Kind.OPAQUE) and table["real"][chosen]:
                break
            path.append(chosen)
        return path

    def culprit(self, atom: int) -> int:
        """The innermost unusual operation behind an atom that is not affine."""
        path = self._path(atom)
        return next((one for one in reversed(path) if self._atoms.table["kind"][one] not in _USUAL), path[-1])

    def refusal(self, atom: int, problem: str = "") -> NoExactRouteError:
        """The error for a term that has no known form, or that has the stated problem."""
        if problem:
            return NoExactRouteError(f"{self.describe(atom)} {problem}")
        path = self._atoms.table[self._path(atom)]
        if (
            path["kind"][-1] in (Kind.EXP, Kind.LOGISTIC)
            and path["atom"][-1, 0] <= self._atoms.dimension
            and np.isin(path["kind"][1:-1], (Kind.SUM, Kind.SCALED)).all()
            and path["kind"][0] in (Kind.SUM, Kind.SQUARE, Kind.EXP, Kind.SOFTPLUS, Kind.ABSOLUTE, Kind.PROBIT)
            and len(path) > 1
        ):
            return NoExactRouteError(
                f"{self._read_by(int(path['atom'][-1, 0]))} is made positive or bounded before it enters a linear "
                "predictor or a normal term, where only free coefficients are covered"
            )
        return NoExactRouteError(
            f"{self.describe(self.culprit(atom))} is no part of a regression or a Gaussian hierarchy"
        )
