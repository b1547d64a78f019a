"""Risk certificates: tightness on two tables, adversarial Fashion-MNIST, and the command's time.

Name the parts to run: tables, adversarial, command. The default is all.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fashion import load_fashion
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import montecert as mc

# Each table, and the scaling that suits its columns.
TABLES = {"Breast cancer": (load_breast_cancer, "columns"), "Digits": (load_digits, "shared")}
SEEDS = range(10, 19)


def _default(inputs, labels, scaling, seed):
    return mc.risk.certify([mc.risk.linear(), mc.risk.mlp()], mc.risk.split(inputs, labels, seed=seed)).risk


def _linear(held_out=None, **options):
    def certificate(inputs, labels, scaling, seed):
        rows = mc.risk.split(inputs, labels, held_out=held_out and held_out(len(labels)), seed=seed)
        return mc.risk.certify(mc.risk.linear(scaling=scaling, classes=range(labels.max() + 1)), rows, **options).risk

    return certificate


def _scikit_learn(inputs, labels, scaling, seed):
    opened, sealed = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 2])
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(inputs[opened], labels[opened])
    return mc.risk.select(model.predict(inputs[sealed]) != labels[sealed]).risk


def tables():
    data_free = {"held_out": lambda rows: rows - 30, "prior": "data-free", "headline": "pac-bayes"}
    methods = {
        "The default: linear or MLP, both bounds": _default,
        "Hold-out, linear": _linear(headline="hold-out"),
        "Hold-out, scikit-learn's logistic regression": _scikit_learn,
        "Split prior, linear": _linear(headline="pac-bayes"),
        "Data-free prior, linear, Gaussian": _linear(posterior="gaussian", **data_free),
        "Data-free prior, linear, principal axes": _linear(**data_free),
    }
    print(f"| Certificate | {' | '.join(TABLES)} |\n" + "| --- " * 3 + "|")
    for name, method in methods.items():
        cells = []
        for load, scaling in TABLES.values():
            uppers = [method(*load(return_X_y=True), scaling, seed).upper for seed in SEEDS]
            cells.append(f"{np.median(uppers):.3f} ({min(uppers):.3f} to {max(uppers):.3f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def adversarial():
    start = time.process_time()
    rows = mc.risk.split(*load_fashion(), confidence=0.975, seed=0)
    certified = mc.risk.certify(mc.risk.mlp(256, scaling="shared"), rows, epsilon=0.1, input_range=(0, 1))
    images, labels = load_fashion("t10k")
    error = (certified.predict(images) != labels).mean()
    print(f"{certified}\nTest error without an adversary: {error:.3f}. CPU seconds: {time.process_time() - start:.0f}.")


def command():
    print("| Table | Rows | Whole process, s |\n" + "| --- " * 3 + "|")
    generator = np.random.default_rng(0)
    tall = generator.normal(size=(100_000, 20))
    cases = {name: load(return_X_y=True) for name, (load, _) in TABLES.items()}
    cases["Synthetic, 20 columns"] = tall, tall[:, 0] * tall[:, 1] + tall[:, 2] > 0
    with tempfile.TemporaryDirectory() as folder:
        for name, (inputs, labels) in cases.items():
            path, header = Path(folder) / "table.csv", ",".join(["label", *(f"x{at}" for at in range(len(inputs.T)))])
            np.savetxt(path, np.column_stack([labels, inputs]), "%g", ",", header=header, comments="")
            start, arguments = time.perf_counter(), ["risk", path, "label ~ .", "--seed", "1"]
            subprocess.run([sys.executable, "-m", "montecert", *arguments], check=True, capture_output=True)
            print(f"| {name} | {len(labels):,} | {time.perf_counter() - start:.1f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, adversarial, command)}
    for name in sys.argv[1:] or parts:
        parts[name]()
