"""`montecert density`."""

import math
from json import dumps
from pathlib import Path

from montecert.cli._output import show, show_csv, tell


def density(
    edges: Path,
    /,
    *,
    dimension: float | None = None,
    kind: str = "auto",
    smooth: bool = False,
    source: str | None = None,
    target: str | None = None,
    encoding: str | None = None,
    json: bool = False,
) -> int:
    """Estimate the density of points from their graph of neighbours, and print a CSV row for each node.

    Args:
        edges: A file as for fit, with a row for each node and one of its neighbours. A header is optional.
        dimension: That of the set on which the points lie. It is estimated if not given.
        kind: nearest (directed nearest neighbours), radius (all pairs within a distance), or auto.
        smooth: Average each estimate over the node's neighbours. That helps in two or three dimensions only.
        source: The column of nodes, if the file has several and their names do not tell.
        target: The column of neighbours.
        encoding: The encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        json: Print JSON instead of CSV.
    """
    from montecert.stein import graph_density
    from montecert.tables import read_edges

    listed = read_edges(edges, source=source, target=target, encoding=encoding)
    result = graph_density(listed, dimension=dimension, kind=kind, smooth=smooth)
    for line in repr(result).splitlines():
        tell(line)
    rows = zip(result.nodes, result.density.tolist(), result.weights.tolist(), result.component.tolist(), strict=True)
    if json:
        nodes = {
            node: {"density": None if math.isnan(value) else value, "weight": weight, "component": component}
            for node, value, weight, component in rows
        }
        facts = {"grade": result.grade, "kind": result.kind, "dimension": result.dimension, "notes": result.notes}
        show(dumps(facts | {"nodes": nodes}, allow_nan=False))
    else:
        show_csv(("node", "density", "weight", "component"), rows)
    return 0
