import io
import json

import numpy as np
import pandas as pd
import pytest
from graph_density import gaussian_graph, median_error, walk_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import montecert as mc
from montecert.cli import main
from montecert.stein import graph_density

POINTS = np.random.default_rng(0).normal(size=(300, 2))

WITH_SELF = KDTree(POINTS).query(POINTS, 21)[1]
INDICES = WITH_SELF[:, 1:]
PAIRS = np.column_stack([np.repeat(np.arange(300), 20), INDICES.ravel()])
NUMBERED = np.column_stack([np.arange(len(PAIRS)), PAIRS])
NAMES = np.array([f"point {at:03}" for at in range(300)])
EXPECTED = graph_density(INDICES)


def test_five_points_on_a_line():
    result = graph_density(KDTree(line := np.array([[0, 1, 2.5, 4.5, 8]]).T).query(line, 3)[1], dimension=1)
    np.testing.assert_allclose(result.stationary, np.array([1, 2, 2, 1, 0]) / 6)
    np.testing.assert_allclose(result.density, 2 ** (np.array([-1, 1, 1, -1, np.nan]) / 6))
    assert result.mask.tolist() == [True] * 4 + [False]
    assert result.grade == "estimated"
    assert any("No estimate for 1" in note for note in result.notes)


def test_a_gaussian_is_recovered_with_its_dimension():
    indices, truth = gaussian_graph(20_000, 100, 2, seed=1)
    result = graph_density(indices)
    assert median_error(result.density, truth) <= 0.07
    assert result.dimension == pytest.approx(2, abs=0.1)
    assert result.notes == ()


def test_smoothing_helps_in_two_dimensions():
    indices, truth = gaussian_graph(3000, 20, 2)
    rough, smooth = (median_error(graph_density(indices, smooth=one).density, truth) for one in (False, True))
    assert smooth < 0.95 * rough


@pytest.mark.parametrize(("count", "each", "dimension"), [(3000, 20, 1), (20_000, 10, 2), (2500, 10, 4)])
def test_each_solver_agrees_with_a_factorisation(count, each, dimension):
    indices, _ = gaussian_graph(count, each, dimension)
    result = graph_density(indices)
    kept = np.flatnonzero(result.component == 0)
    walk = walk_of(indices)[kept][:, kept]
    system = sparse.eye_array(len(kept)) - (sparse.diags_array(1 / walk.sum(axis=1)) @ walk).T
    mass = np.append(spsolve(system[:-1, :-1].tocsc(), -system[:-1, [-1]].toarray().ravel()), 1)
    np.testing.assert_allclose(result.stationary[kept] / result.stationary[kept].sum(), mass / mass.sum(), rtol=1e-4)


def test_a_line_with_many_neighbours_is_solved_to_rounding():
    line = np.random.default_rng(0).random((16_000, 1))
    indices = KDTree(line).query(line, 201)[1]
    mass = graph_density(indices, dimension=1).stationary
    np.testing.assert_allclose(np.bincount(indices[:, 1:].ravel(), np.repeat(mass / 200, 200)), mass, rtol=1e-11)


def test_weights_make_the_points_uniform():
    points = np.sqrt(np.random.default_rng(0).uniform(0.1, 1, size=(5000, 2)))
    result = graph_density(KDTree(points).query(points, 51)[1])
    assert result.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(result.weights @ points, (0.1**0.5 + 1) / 2, atol=0.02)
    assert (points.mean(axis=0) > (0.1**0.5 + 1) / 2 + 0.04).all()


SEARCH = NearestNeighbors(n_neighbors=20).fit(POINTS)
DELETED = walk_of(KDTree(POINTS).query(POINTS, 23)[1])
DELETED.data = np.tile([1.0] * 21 + [0.0] * 2, 300)
ZEROED = SEARCH.kneighbors_graph(n_neighbors=25, mode="distance")
ZEROED.data *= np.tile(np.arange(25) < 20, 300)


@pytest.mark.parametrize(
    "graph",
    [
        WITH_SELF,
        WITH_SELF[:, ::-1].astype(np.uint16),
        INDICES.astype(float),
        INDICES.tolist(),
        np.pad(INDICES, ((0, 0), (0, 2)), constant_values=-1),
        [[*row, *row[: at % 3]] for at, row in enumerate(INDICES)],
        pd.DataFrame(INDICES),
        SEARCH.kneighbors(),
        SEARCH.kneighbors()[::-1],
        SEARCH.kneighbors_graph(),
        SEARCH.kneighbors_graph(mode="distance").tocoo(),
        SEARCH.kneighbors_graph().toarray(),
        DELETED,
        ZEROED,
        SEARCH.kneighbors_graph().T,
        PAIRS,
        PAIRS[:, ::-1],
        set(map(tuple, PAIRS.tolist())),
        [tuple(pair) for pair in NAMES[PAIRS[::-1]].tolist()],
        pd.DataFrame({"distance": 1.0, "Target": NAMES[PAIRS[:, 1]], "Source": NAMES[PAIRS[:, 0]]}),
    ],
)
def test_every_form_gives_the_same_density(graph):
    np.testing.assert_allclose(graph_density(graph).density, EXPECTED.density, rtol=1e-9)


@settings(max_examples=10)
@given(st.permutations(range(300)))
def test_the_order_of_the_nodes_is_immaterial(order):
    shuffled = graph_density(np.argsort(order)[INDICES[order]])
    np.testing.assert_allclose(shuffled.density, EXPECTED.density[order], rtol=1e-9)


def test_a_radius_graph_gives_its_degrees():
    matrix = SEARCH.radius_neighbors_graph(radius=0.5)
    degrees = np.diff(matrix.indptr)
    for graph in matrix, sparse.triu(matrix), SEARCH.radius_neighbors(POINTS, 0.5):
        result = graph_density(graph)
        assert result.kind == "radius"
        assert (result.mask == (degrees > 0)).all()
        assert np.ptp(result.density[result.mask] / degrees[result.mask]) < 1e-12


@pytest.mark.parametrize("radius", [0.2, 0.5])
def test_a_radius_graph_may_be_sparse_or_have_a_stray_reversed_edge(radius):
    pairs = KDTree(POINTS).query_pairs(radius, output_type="ndarray")
    result = graph_density(np.vstack([pairs, pairs[:1, ::-1]]))
    assert result.kind == "radius"
    assert np.ptp(result.density / np.bincount(pairs.ravel())[result.nodes]) < 1e-12


def test_equal_points_are_neighbours_at_distance_zero():
    search = NearestNeighbors(n_neighbors=20).fit(np.vstack([POINTS, POINTS[:100]]))
    by_distances = graph_density(search.kneighbors_graph(mode="distance"))
    np.testing.assert_allclose(by_distances.density, graph_density(search.kneighbors()).density)


def test_doubtful_readings_get_a_note():
    assert "from the neighbour to the node" in repr(graph_density(PAIRS[:, ::-1]))
    assert graph_density(INDICES[:, :2]).kind == "nearest"


def test_neighbours_of_other_points_are_refused():
    with pytest.raises(mc.InputError, match="same points"):
        graph_density(SEARCH.kneighbors(POINTS[::-1]))


def test_masses_that_span_twenty_orders_of_magnitude_balance():
    points = np.random.default_rng(0).standard_cauchy(size=(20_000, 2))
    result = graph_density(indices := KDTree(points).query(points, 11)[1][:, 1:])
    kept = result.component == 0
    walk, mass = walk_of(indices)[kept][:, kept], result.stationary[kept]
    np.testing.assert_allclose(mass / walk.sum(axis=1) @ walk, mass, rtol=2e-6)
    assert mass.min() < 1e-18


def test_components_are_judged_apart():
    other, _ = gaussian_graph(200, 20, 2)
    result = graph_density(np.concatenate([other, INDICES + 200]), dimension=EXPECTED.dimension)
    assert set(result.component[:200]) <= {1, -1}
    np.testing.assert_allclose(result.density[200:], EXPECTED.density)
    assert result.weights[200:].sum() == pytest.approx(EXPECTED.mask.sum() / result.mask.sum())
    assert any("2 components" in note for note in result.notes)


def test_a_small_closed_class_does_not_take_the_whole_walk():
    clique = 300 + (np.arange(21)[:, None] + np.arange(1, 21)) % 21
    result = graph_density([[*INDICES[0], 300], *INDICES[1:], *clique])
    assert not result.mask[300:].any()
    np.testing.assert_allclose(result.stationary[:300], EXPECTED.stationary)


SYMMETRIC = walk_of(gaussian_graph(1000, 20, 2)[0])


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (SEARCH.kneighbors()[0], {}, "look like distances"),
        (INDICES + 1, {}, "indices run from 0 to 299"),
        (INDICES - 2, {}, "indices run from 0 to 299"),
        (np.pad(INDICES, ((0, 0), (0, 2))), {}, "Index 0 is listed"),
        (2 * SEARCH.kneighbors_graph().toarray(), {}, "matrix of weights"),
        (np.column_stack([PAIRS, PAIRS[:, 0] % 7]), {}, "indices stop at 299"),
        (INDICES[0], {}, "not a graph"),
        (None, {}, "not a graph"),
        ([], {}, "not a graph"),
        (WITH_SELF[:, :1], {}, "no edge"),
        (sparse.eye_array(3, 4), {}, "square"),
        (SYMMETRIC + SYMMETRIC.T, {}, "made symmetric"),
        (SYMMETRIC.multiply(SYMMETRIC.T), {}, "made symmetric"),
        ([("a", "b"), ("b", None)], {}, "Edge 2 lacks"),
        ([("a", "x"), ("b", "y")], {}, "same ids"),
        (INDICES, {"dimension": 0}, "dimension must be"),
        (INDICES, {"kind": "neares"}, "Did you mean 'nearest'"),
    ],
)
def test_bad_graphs_are_refused(graph, options, cause):
    with pytest.raises(mc.InputError, match=cause):
        graph_density(graph, **options)


def run(capsys, tmp_path, content, *options):
    (path := tmp_path / "edges.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    status = main(["density", str(path), *options])
    return status, *capsys.readouterr()


def lines(template, pairs=NAMES[PAIRS]):
    return "".join(template.format(*pair) for pair in pairs)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("source,target\n" + lines("{},{}\n"), []),
        (lines("{},{}\n"), []),
        (("Edges, as exported\r\n\r\nTo;From;\r\n" + lines("{1} ; {0};\r\n") + ";;\r\n").encode("utf-16"), []),
        ("# a graph\n# of points\n" + lines("{} {} 0.5\n", PAIRS), []),
        ("0,1\n" + lines("{},{}\n", PAIRS), []),
        (",0,1\n" + lines('{0},"{0}",{1}.0\n', PAIRS), []),
        ("rank\tb\ta\n" + lines("1\t{1}\t{0}\n"), ["--source", "a", "--target", "b"]),
        ("0,1,2\n" + lines("{},{},0.5\n", PAIRS), []),
        (lines("{},{},{}\n", NUMBERED), []),
        ('"to" "from"\n' + lines('"{0}" {2} {1}\n', NUMBERED), []),
        ("% a graph of points\n" + lines("{} {}\n", PAIRS) + "# end\n", []),
        ("source,target\n" + lines("{},{}\n", np.append(NAMES[:-1], "source")[PAIRS]), []),
        (lines("gi|{},gi|{}\n"), []),
        (lines("1000000000000000{0:03}.0;1000000000000000{1:03}.0;0,5\n", PAIRS), []),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_files_as_people_save_them(capsys, tmp_path, content, options):
    status, out, _ = run(capsys, tmp_path, content, *options)
    assert status == 0
    table = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(table["density"], EXPECTED.density, rtol=1e-5)
    np.testing.assert_allclose(table["weight"], EXPECTED.weights, rtol=1e-5)


def test_ids_stay_text(capsys, tmp_path):
    names = np.array(["=1+1", "NA", "007", "7", "-3", "a\x1b[2Jb", *NAMES[6:]])
    content = "source,target\n" + lines("{},{}\n", names[PAIRS])
    printed = {line.split(",")[0] for line in run(capsys, tmp_path, content)[1].splitlines()}
    assert {"'=1+1", "NA", "007", "7", "-3", "a\\x1b[2Jb"} <= printed
    answer = json.loads(run(capsys, tmp_path, content, "--json")[1])
    assert answer["grade"] == "estimated"
    assert [answer["nodes"][name]["density"] for name in names[:6]] == pytest.approx(EXPECTED.density[:6])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "edges"),
        ("source,target\n", "no edges"),
        ("source,target\na,b\nb,a\nc,\n", "Line 4 lacks"),
        (lines("{0},1,{1}\n", PAIRS), "--source and --target"),
        (lines("{},{},{}\n", WITH_SELF), "--source and --target"),
        (lines("{}\t{}\n", np.append(NAMES[:-2], ['"', "z"])[PAIRS]), "quotation mark"),
        ("source,target\n" + lines("{},{}\n") + "a,b,c\n", "line 6002"),
    ],
    ids=["empty", "header", "blank", "columns", "wide", "quote", "ragged"],
)
def test_bad_files_are_refused(capsys, tmp_path, content, cause):
    status, _, error = run(capsys, tmp_path, content)
    assert status == 2
    assert cause in error
