"""PAC-Bayes certificates under data-free priors, by annealing. Name tasks to run only those. It needs scikit-learn."""

import sys
import time
from functools import partial

import numpy as np
from fashion import load_fashion
from fashion_features import features
from sklearn.datasets import load_breast_cancer, load_digits

from montecert import risk

SEEDS = range(5)
# Catoni's constants, which share delta. A grid this short costs less than the kl form's ln xi(m).
CONSTANTS = np.array([0.5, 1, 2, 4])
# The Fashion-MNIST certificates pay for this many runs on the same rows, so they hold together.
ATTEMPTS = 8


def certified(model, rows, **options):
    return risk.certify(model, rows, prior="data-free", posterior="annealed", headline="pac-bayes", **options)


def show(name, result, started, error=""):
    found, held = result.trials["pac-bayes"], result.trials["hold-out"].certificate
    log_ratio = result.risk.theorem.partition("ratio of ")[2].partition(". ")[0]
    print(
        f"| {name} | {found.examples:,} | {found.empirical_risk:.4f} | {log_ratio} | {result.risk.upper:.4f} "
        f"| {held.upper:.4f} | {error} | {time.process_time() - started:.0f} |",
        flush=True,
    )


def table(load, scaling, open_rows, name):
    """Each seed is a certificate of its own, with other open rows, which set the scaling."""
    inputs, labels = load(return_X_y=True)
    model, sealed = risk.linear(scaling=scaling, classes=set(labels)), len(labels) - open_rows
    for seed in SEEDS:
        started, rows = time.process_time(), risk.split(inputs, labels, held_out=sealed, seed=seed)
        show(
            f"{name}, seed {seed}",
            certified(model, rows, method="catoni", inverse_temperature=CONSTANTS * sealed),
            started,
        )


def images(mapping, name):
    started = time.process_time()
    (pixels, labels), (test_pixels, test_labels) = load_fashion("train"), load_fashion("t10k")
    rows = risk.split(mapping(pixels), labels, held_out=1.0, confidence=0.975, attempts=ATTEMPTS, seed=0)
    result = certified(risk.linear(scaling="none", classes=range(10)), rows, steps=1200)
    show(name, result, started, f"{np.mean(result.predict(mapping(test_pixels)) != test_labels):.4f}")


TASKS = {
    # A scale for each column takes more rows to learn than one for all.
    "breast-cancer": partial(table, load_breast_cancer, "columns", 60),
    "digits": partial(table, load_digits, "shared", 30),
    "fashion-features": partial(images, features),
    "fashion-pixels": partial(images, lambda pixels: (pixels - 0.3) / 2),
}

if __name__ == "__main__":
    print("| Task | Rows counted | Empirical risk | W | Certificate | Hold-out | Test error | CPU s |")
    print("| --- " * 8 + "|")
    for task in sys.argv[1:] or TASKS:
        TASKS[task](task)
