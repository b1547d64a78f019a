"""What the search asks of a network. `_dense.py` answers in NumPy, and `_compiled.py` in JAX."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from montecert.certificate import Hypothesis
from montecert.networks._goals import Margins
from montecert.networks._layers import Branch, Layers
from montecert.networks._windows import Array
from montecert.rounding import Floats

# A network with more neurons gets smaller batches, and no fresh bounds on its neurons after one of them is split.
MOST_NEURONS_IF_SMALL = 2000

type Ends = tuple[Array, Array]


class Lines(NamedTuple):
    """`coefficients @ x + offsets` is a lower bound. `weights` are the coefficients that reached the neurons' results.

    The last axis of `offsets` has one entry.
    """

    coefficients: Array
    offsets: Array
    weights: Array


class Relaxed(Protocol):
    """A network between linear functions, on a branch. All holds at the branch's own inputs, in spite of rounding."""

    neurons: Ends
    outputs: Ends
    undefined: Array

    def lines(self, rows: Array, extra: Array) -> Lines:
        """Bounds on `rows @ outputs + extra @ neurons`, one for each row."""

    def line(self, row: Array, extra: Array, slopes: Array) -> tuple[Lines, Callable[[Array], tuple[Array, ...]]]:
        """One such bound, with these lower slopes for the open ReLUs, and its derivatives in all three at an input."""


class Bounds(NamedTuple):
    """What a step learns about a branch.

    `coefficients @ x + offsets` lies below `mixtures @ on_outputs @ y`, as that product was rounded. The first row
    also has `multipliers` times the neurons added. `sizes` bounds the outputs' absolute values.
    """

    branch: Branch
    mixtures: Array
    coefficients: Array
    offsets: Array
    sizes: Array
    undefined: Array
    input_scores: Array
    neuron_scores: Array
    cuts: Array


class Engine(Protocol):
    """A network, ready for batches of up to `batch` rows. A round of the search has `batches` of them."""

    layers: Layers
    batch: int
    batches: int

    def hypotheses(self) -> tuple[Hypothesis, ...]:
        """What its bounds assume beyond IEEE arithmetic."""

    def first_bounds(self, lower: Floats, upper: Floats) -> Ends:
        """Bounds on the neurons over a box, from which its branches start."""

    def bound(self, steps: int, margins: Margins, batch: Branch) -> Bounds:
        """Bound the margins on each branch, with so many steps of tuning."""

    def largest(self, margins: Margins, points: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """About the largest margin at each point, and on demand a positive multiple of its gradient."""

    def enclose(self, lower: Floats, upper: Floats) -> Ends:
        """Bounds on the outputs over a box, which are not finite if the network may be undefined there."""
