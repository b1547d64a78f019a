"""Enclosures, and the verification of networks. Each size has shapes of its own, so compiling is counted."""

from itertools import pairwise
from pathlib import Path

import numpy as np

import montecert as mc

from .job import Job


def _loss(rows):
    import jax

    generator = np.random.default_rng(0)
    design, outcomes = generator.normal(size=(rows, 8)), generator.integers(2, size=rows).astype(float)
    return lambda slopes: (jax.nn.softplus(design @ slopes) - outcomes * (design @ slopes)).sum()


def _layers(*widths):
    generator = np.random.default_rng(0)
    return [
        (generator.normal(size=shape) / shape[0] ** 0.5, generator.normal(size=shape[1]) / 4)
        for shape in pairwise(widths)
    ]


def _hessian(rows):
    loss, enclose = _loss(rows), mc.enclose
    return lambda: enclose(loss, -np.ones(8), np.ones(8), derivative=2)


def _crown(width):
    import jax

    def network(values):
        for weights, biases in layers[:-1]:
            values = jax.nn.relu(values @ weights + biases)
        return values @ layers[-1][0]

    layers, enclose = _layers(20, width, width, 4), mc.enclose
    return lambda: enclose(network, np.zeros(20), np.full(20, 0.1), method="crown")


def _boxes(count):
    loss, enclosure, centres = _loss(100), mc.enclosure, np.random.default_rng(1).normal(size=(count, 8))
    return lambda: enclosure(loss, np.zeros(8))(centres, centres + 0.1)


def _files(inputs, width, activation="Relu"):
    """A network, and the true claim that its first output stays within 1 of its value at a small box's corner."""
    from benchmarks.onnx_models import box_property, perceptron, run_oracle, saved

    network = saved(perceptron(_layers(inputs, width, 50, 4), activation), Path())
    level = run_oracle(network, np.zeros(inputs))[0][0, 0] + 1
    Path("p.vnnlib").write_text(box_property([0] * inputs, [1 / inputs] * inputs, 4, f"(>= Y_0 {level})"))
    return str(network), "p.vnnlib"


def _load(width):
    path, load = _files(784, width)[0], mc.load_network
    return lambda: load(path)


def _verify(*shape):
    files, verify = _files(*shape), mc.verify
    return lambda: verify(*files)


JOBS = [
    Job("enclose", "Hessian of a logistic loss, rows", (100, 2000, 20_000), _hessian),
    Job("enclose", "CROWN on two ReLU layers, width", (8, 100, 1000), _crown, growth=2),
    Job("enclosure", "A logistic loss, boxes", (10, 10_000, 100_000), _boxes),
    Job("load_network", "784 inputs, width", (10, 256, 2560), _load),
    Job("verify", "ReLU network, inputs", (5, 300, 3000), lambda inputs: _verify(inputs, 50)),
    Job("verify", "Sigmoid network of 20 inputs, width", (5, 50, 500), lambda width: _verify(20, width, "Sigmoid")),
    Job(
        "montecert verify",
        "ReLU network of 5 inputs, width",
        (10, 100, 1000),
        lambda size: ["verify", *_files(5, size)],
    ),
]
