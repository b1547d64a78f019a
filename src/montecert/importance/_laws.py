"""Proposals and priors: SciPy's distributions and their look-alikes, or a table of chances."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.importance._bounds import flat
from montecert.rounding import Floats

# Laws whose density is that of their draws, by volume or by count. The von Mises density repeats along the line.
_KNOWN_MODULES = tuple(
    f"scipy.stats.{name}" for name in ("_continuous_distns", "_discrete_distns", "_new_distributions")
)
_KNOWN_CLASSES = ("multivariate_normal_frozen", "multivariate_t_frozen", "rv_sample")


def is_law(given: object) -> bool:
    """Whether the object is meant as a distribution, and not as a table of chances."""
    return any(hasattr(given, name) for name in ("logpdf", "logpmf"))


class Law:
    """An object with SciPy's methods. Array parameters make a law of arrays with independent entries."""

    def __init__(self, law: Any, role: str) -> None:
        if not (is_law(law) and (hasattr(law, "rvs") or hasattr(law, "sample"))):
            raise InputError(f"The {role} must be a SciPy distribution, such as scipy.stats.norm(0, 1), not {law!r}.")
        self._law, self._role, kind = law, role, type(getattr(law, "dist", law))
        self._simplex = kind.__name__ == "dirichlet_frozen"
        try:
            ends = law.support() if hasattr(law, "support") else (-np.inf, np.inf)
            self._entries = np.shape(ends[0])
            self.probe = self._raw(np.random.default_rng(0), 100)
            # SciPy's newer laws have both methods.
            self.discrete = hasattr(law, "logpmf") and bool(np.isfinite(law.logpmf(self.probe)).all())
            usable = not np.isnan(self.log_density(self.probe)).any()
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The {role} could not be drawn from and evaluated: {error}") from error
        if not usable:
            raise InputError(f"The {role} has a density of NaN. Check its parameters.")
        if (matrix := getattr(law, "cov_object", getattr(law, "shape_info", None))) and matrix.rank < law.dim:
            raise InputError(f"The {role} is singular, so it has no density. Drop the dependent coordinates.")
        self.shape = self.probe.shape[1:]
        self.lower, self.upper = (np.broadcast_to(np.float64(end), self.shape) for end in ends)
        known = kind.__module__ in _KNOWN_MODULES or kind.__name__ in _KNOWN_CLASSES
        self.known = known and kind.__name__ != "vonmises_gen"

    @property
    def hypothesis(self) -> Hypothesis:
        """That the draws match the density."""
        statement = f"the {self._role}'s draws are independent and have its stated density"
        return Hypothesis(statement, Status.CHECKED if self.known else Status.DECLARED)

    @property
    def everywhere(self) -> bool:
        """Whether the density is known to be positive in all of space."""
        return self.known and not self.discrete and bool(np.isinf([self.lower, self.upper]).all())

    @property
    def space(self) -> str:
        """Where the density lives, in words. Densities on different spaces have no ratio."""
        kind = "discrete" if self.discrete else "on a simplex" if self._simplex else "continuous"
        return f"{kind}, of shape {self.shape}"

    def check_space(self, proposal: Law | Table) -> None:
        """Refuse a proposal on another space."""
        if proposal.space != self.space:
            raise InputError(f"The proposal's points are {proposal.space}, but the {self._role}'s are {self.space}.")

    def _raw(self, generator: np.random.Generator, count: int) -> NDArray[Any]:
        if hasattr(self._law, "rvs"):
            size = (count, *self._entries) if self._entries else count
            return np.asarray(self._law.rvs(size=size, random_state=generator))
        return np.asarray(self._law.sample(count, rng=generator))

    def draw(self, generator: np.random.Generator, count: int) -> NDArray[Any]:
        """Points along the first axis."""
        # SciPy drops the axis of a single draw.
        return self._raw(generator, max(count, 2))[:count]

    def log_density(self, points: NDArray[Any]) -> Floats:
        """One number for each point."""
        law = self._law
        # SciPy's Dirichlet law reads its points from columns.
        given = points.T if self._simplex else points
        with np.errstate(divide="ignore", under="ignore"):
            terms = np.asarray(law.logpmf(given) if self.discrete else law.logpdf(given), np.float64)
        return np.asarray(terms.reshape(len(points), -1).sum(axis=1))


class Table:
    """A law on 0, 1, 2, ..., in proportion to the given chances."""

    hypothesis = Hypothesis("the proposal's draws are independent and follow its table", Status.CHECKED)
    space, lower, everywhere = "discrete, of shape ()", 0, False

    def __init__(self, chances: ArrayLike) -> None:
        given = flat(chances, "A proposal that is no SciPy distribution").astype(np.float64)
        if not (np.isfinite(given).all() and (given >= 0).all() and given.any()):
            raise InputError("The proposal's chances must be finite, not negative and not all zero. They are not logs.")
        given, self.upper = given / given.max(), len(given) - 1
        cumulative = np.cumsum(given)
        self._cumulative = cumulative / cumulative[-1]
        with np.errstate(divide="ignore"):
            self.log_chances = np.log(given) - np.log(given.sum())

    def draw(self, generator: np.random.Generator, count: int) -> NDArray[Any]:
        """Indices."""
        return np.searchsorted(self._cumulative, generator.random(count), side="right")

    def log_density(self, points: NDArray[Any]) -> Floats:
        """The log chance of each index."""
        return np.asarray(self.log_chances[points])


def proposal_of(given: Any) -> Law | Table:
    """A distribution or an array of chances, ready to draw from."""
    return Law(given, "proposal") if is_law(given) else Table(given)
