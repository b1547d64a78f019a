"""The density of points, from a graph that says only which of them are neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.special import betainc
from threadpoolctl import ThreadpoolController

from montecert.certificate import Grade, Hypothesis, Status, grade_of
from montecert.errors import InputError
from montecert.options import chosen, positive
from montecert.rounding import Floats, Integers, Mask
from montecert.stein._graph_input import FEW_MUTUAL, Adjacency, adjacency_of, mutual_share
from montecert.stein._graph_walk import invariant_measure

_FEW_NEIGHBOURS = 20
# Above this, estimates of the dimension run low.
_HIGH_DIMENSION = 5
_HYPOTHESES = (
    Hypothesis("the nodes are i.i.d. points from a smooth density, joined by their distances", Status.DECLARED),
    Hypothesis("there are enough nodes and neighbours for the walk to be near its diffusion limit", Status.APPROXIMATE),
)


@dataclass(frozen=True, eq=False)
class GraphDensity:
    """An estimate of the density at each node, up to a factor in each component.

    Attributes:
        nodes: Each node's id. The arrays below follow this order.
        density: Scaled to a geometric mean of 1 in each component, and NaN outside them.
        weights: Chances of drawing each node that make the draws uniform over a component's support. They sum
            to 1, a component's share is its share of the nodes, and other nodes get 0.
        stationary: The walk's invariant measure, shared between components in the same way.
        component: 0 for the largest, and so on. -1 marks a node that has no estimate.
        dimension: The dimension of the points, as given or estimated.
        kind: "nearest" for a directed graph of nearest neighbours, "radius" for one that joins all close pairs.
        notes: What limits this estimate.
    """

    nodes: np.ndarray
    density: Floats
    weights: Floats
    stationary: Floats
    component: Integers
    dimension: float
    kind: str
    notes: tuple[str, ...]
    hypotheses: tuple[Hypothesis, ...] = _HYPOTHESES

    @property
    def mask(self) -> Mask:
        """Which nodes have an estimate."""
        return self.component >= 0

    @property
    def grade(self) -> Grade:
        """Always `estimated`: no finite-sample bound is known."""
        return grade_of(self.hypotheses)

    def __repr__(self) -> str:
        lines = [
            f"Density at {self.mask.sum():,} of {len(self.nodes):,} nodes of a {self.kind} graph, "
            f"in dimension {self.dimension:.3g} ({self.grade}).",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(lines)


def _is_regular(degrees: Integers) -> bool:
    """Whether nearly all nodes have one number of neighbours."""
    return bool(np.bincount(degrees)[2:].max(initial=0) > 0.9 * len(degrees))


def _kind_of(graph: Adjacency) -> str:
    share, listed = mutual_share(graph), np.diff(graph.indptr)
    # An undirected graph lists each edge both ways, or just once.
    if _is_regular(listed) or FEW_MUTUAL < share < 1 - FEW_MUTUAL / 2:
        # By chance alone, this share of the edges would be mutual.
        if share < min(FEW_MUTUAL + 1.5 * float(np.median(listed)) / len(listed), 0.3):
            raise InputError(
                f"Only {share:.1%} of neighbours list each other, so this is no graph of nearest neighbours. Check "
                "that the rows and the indices number the same points. If they do, say --kind nearest (kind='nearest')."
            )
        return "nearest"
    degrees = np.diff((graph + graph.T).indptr)
    for end in (degrees.min(), degrees.max()):
        if end > 2 and max(20, len(degrees) / 100) <= (many := np.count_nonzero(degrees == end)) < len(degrees):
            raise InputError(
                f"The graph is undirected, and the degrees stop at {end} with {many:,} nodes, as when nearest "
                "neighbours have been made symmetric. That loses the density, so pass the directed graph. "
                "If it does join all pairs within a radius, say --kind radius (kind='radius')."
            )
    return "radius"


def _dimension_of(graph: Adjacency) -> float:
    """Neighbouring balls overlap by a share that falls with the dimension."""
    degrees = np.diff(graph.indptr)
    rows = np.flatnonzero(degrees > 1)
    if not len(rows):
        raise InputError("No node has two neighbours, so the dimension cannot be estimated. Give it.")
    wanted = int(np.clip(2e6 / degrees[rows].mean() ** 2, 100, 2000))
    rows = rows[:: -(len(rows) // -wanted)]
    sample, sizes = graph[rows], degrees[rows]
    overlap = np.mean((sample @ graph).multiply(sample).sum(axis=1) / (sizes * (sizes - 1.0)))
    dimensions = np.linspace(50, 1, 4901)
    return float(np.interp(overlap, 1.5 * betainc((dimensions + 1) / 2, 0.5, 0.75), dimensions))


def _components(graph: Adjacency) -> list[Integers]:
    """The strong components that are large enough to judge, largest first, with neighbours close in each."""
    labels = csgraph.connected_components(graph, connection="strong")[1]
    sizes = np.bincount(labels)
    if (largest := int(sizes.max())) < 2:
        raise InputError("No path in the graph returns to its start, so it is not a graph of neighbours.")
    least: float = min(largest, max(largest / 100, 2 * graph.nnz / len(labels)))
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.intp)
    order = order[sizes[labels[order]] >= least]
    parts = np.split(order[np.argsort(labels[order], kind="stable")], sizes[sizes >= least].cumsum()[:-1])
    return sorted(parts, key=lambda part: (-len(part), part.min()))


def _notes(graph: Adjacency, component: Integers, dimension: float, *, guessed: bool) -> list[str]:
    notes, typical = [], np.median(np.diff(graph.indptr))
    # The walk's noise adds up over distance, unless the neighbours outgrow this power of the nodes.
    wanted = max(_FEW_NEIGHBOURS, len(component) ** (2 / (dimension + 2)) / _FEW_NEIGHBOURS)
    if typical < wanted:
        notes.append(f"Nodes have about {typical:g} neighbours. With under {wanted:.0f}, the estimate is rough.")
    if component.max() > 0:
        notes.append(f"There are {component.max() + 1:,} components. Densities compare only within each.")
    if left := np.count_nonzero(component < 0):
        notes.append(f"No estimate for {left:,} of the nodes, which lie outside every large component.")
    if guessed and dimension > _HIGH_DIMENSION:
        notes.append(f"The estimated dimension, {dimension:.1f}, is probably too low. The nodes' ranking is unharmed.")
    return notes


def graph_density(
    neighbours: Any, *, dimension: float | None = None, kind: str = "auto", smooth: bool = False
) -> GraphDensity:
    """Estimate the density of points from their unweighted graph of neighbours.

    The estimate is asymptotic, and runs low within one neighbourhood of the support's edge.

    Args:
        neighbours: An (n, K) array of indices, with or without each node itself and with -1 for none; the pair of
            indices and distances that scikit-learn or PyNNDescent returns; rows of unequal lengths; a SciPy sparse
            matrix; or edges from each node to its neighbours, as pairs of ids, a DataFrame or a file's path.
        dimension: That of the set on which the points lie. It is estimated if not given.
        kind: "nearest" for a directed graph of nearest neighbours, "radius" for one that joins all pairs within
            some distance, or "auto" to tell by the graph's symmetry.
        smooth: Average each estimate over the node's neighbours. That helps in two or three dimensions only.
    """
    chosen(kind, "kind", ("auto", "nearest", "radius"))
    given = None if dimension is None else positive(dimension, "dimension")
    graph, nodes = adjacency_of(neighbours)
    notes = []
    if (
        kind != "radius"
        and not _is_regular(np.diff(graph.indptr))
        and _is_regular(np.bincount(graph.indices, minlength=graph.shape[0]))
    ):
        graph = sparse.csr_array(graph.T)
        notes.append("Nodes are listed equally often, so each edge was read from the neighbour to the node.")
    kind = _kind_of(graph) if kind == "auto" else kind
    if kind == "radius":
        graph = (graph + graph.T).sign()
    dimension, count, degrees = given or _dimension_of(graph), graph.shape[0], np.diff(graph.indptr)
    # Degrees share one scale, connected or not.
    parts = _components(graph) if kind == "nearest" else [np.flatnonzero(degrees)]
    density, component = np.full(count, np.nan), np.full(count, -1)
    stationary, weights = np.zeros(count), np.zeros(count)
    threads = ThreadpoolController()
    for label, part in enumerate(parts):
        inner = graph[part][:, part]
        with threads.limit(limits=1, user_api="blas"):
            mass = invariant_measure(inner) if kind == "nearest" else degrees[part] / graph.nnz
        # A node holds mass f / r², and its radius r reaches a number of neighbours f rᵈ.
        estimate = mass ** (dimension / (dimension + 2)) * degrees[part] ** (2 / (dimension + 2))
        if smooth:
            estimate = inner @ estimate / np.diff(inner.indptr)
        density[part], component[part] = estimate / np.exp(np.log(estimate).mean()), label
        stationary[part], weights[part] = len(part) * mass, 1 / estimate / np.mean(1 / estimate)
    total = np.count_nonzero(component >= 0)
    return GraphDensity(
        nodes=np.arange(count) if nodes is None else nodes,
        density=density,
        weights=weights / total,
        stationary=stationary / total,
        component=component,
        dimension=dimension,
        kind=kind,
        notes=(*notes, *_notes(graph, component, dimension, guessed=not given)),
    )
