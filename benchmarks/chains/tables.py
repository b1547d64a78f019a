"""The posteriors' data as NumPy arrays, prepared once for every way of writing a model."""

from pathlib import Path

import numpy as np


def read(folder: Path, name: str) -> dict[str, np.ndarray]:
    """The float64 columns of NAME.csv."""
    with (folder / f"{name}.csv").open() as file:
        header = file.readline().strip().split(",")
        return dict(zip(header, np.loadtxt(file, delimiter=",", ndmin=2).T.copy(), strict=True))


def regression(folder: Path, name: str, outcome: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Every other column as a matrix, and the outcome."""
    columns = read(folder, name)
    values = columns.pop(outcome)
    return np.column_stack(list(columns.values())), values


def centred_regression(folder: Path, name: str, outcome: str = "y") -> tuple[np.ndarray, np.ndarray]:
    design, values = regression(folder, name, outcome)
    return design - design.mean(axis=0), values


def kidiq(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    design, score = regression(folder, "kidiq", "kid_score")
    return np.column_stack([np.ones(len(score)), design, design.prod(axis=1)]), score


def ar5(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    series = read(folder, "ar5")["y"]
    return np.column_stack([series[5 - lag : -lag] for lag in range(1, 6)]), series[5:]


def groups(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Indices from zero, and the number of groups."""
    levels, indices = np.unique(labels, return_inverse=True)
    return indices, len(levels)
