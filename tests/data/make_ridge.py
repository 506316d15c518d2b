"""Write ridge.csv, for predictors with large columns. It needs `pip install safetensors scikit-learn`."""

import csv
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from sklearn.linear_model import RidgeCV

Layer = NDArray[np.float64]

ROOT = Path(__file__).parents[2]
ZOO = "examples/zoo/{}.safetensors:layer.{}"
HARD = "tests/data/hard/distilgpt2-{}-token.safetensors:layer.6"
#: The predictor, a factor for its first column, and the targets.
CASES = [
    (ZOO.format("distilgpt2", 3), 1, ZOO.format("all-MiniLM-L6-v2", 1)),
    (ZOO.format("all-MiniLM-L6-v2", 1), 10_000, ZOO.format("all-MiniLM-L6-v2", 6)),
    (HARD.format("last"), 1, HARD.format("first")),
]
FOLDS = 5


def penalties(train: Layer) -> Layer:
    """repsim's grid: decades of the total variance, from at most a tenth of the median eigenvalue."""
    eigenvalues = np.linalg.svd(train - train.mean(axis=0), compute_uv=False) ** 2
    total_variance = eigenvalues.sum() / len(train)
    median = np.median(eigenvalues[eigenvalues > 1e-13 * eigenvalues.max()])
    lowest = min(-3, int(np.floor(np.log10(median / 10 / total_variance))))
    return np.asarray(total_variance * 10.0 ** np.arange(lowest, 5))


def ridge(x: Layer, y: Layer) -> float:
    """A constant column is left out, and one that is constant within a fold scores 0 there."""
    y = y[:, np.ptp(y, axis=0) > 0]
    scores = []
    for fold in range(FOLDS):
        is_held = np.arange(len(x)) % FOLDS == fold
        model = RidgeCV(alphas=penalties(x[~is_held]), alpha_per_target=True).fit(x[~is_held], y[~is_held])
        a, b = (values - values.mean(axis=0) for values in (model.predict(x[is_held]), y[is_held]))
        norms = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
        scores.append((a * b).sum(axis=0) / np.where(norms > 0, norms, np.inf))
    return float(np.mean(scores))


def read(spec: str) -> Layer:
    file, _, name = spec.partition(":")
    return np.asarray(load_file(ROOT / file)[name], dtype=np.float64)


def main() -> None:
    with Path(__file__).with_name("ridge.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["x", "factor", "y", "score", "penalties", "source"])
        for x_spec, factor, y_spec in CASES:
            x = read(x_spec)
            x[:, 0] *= factor
            count = len(penalties(x[np.arange(len(x)) % FOLDS > 0]))
            source = f"scikit-learn {version('scikit-learn')}"
            writer.writerow([x_spec, factor, y_spec, ridge(x, read(y_spec)), count, source])


if __name__ == "__main__":
    main()
