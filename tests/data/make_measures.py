"""Write measures.csv. It needs `pip install ckatorch dcor rsatoolbox safetensors scikit-learn scipy`."""

import csv
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import dcor
import numpy as np
import torch
from ckatorch.core import cka_base
from ckatorch.utils import center_gram_matrix, rbf_kernel
from numpy.typing import NDArray
from rsatoolbox.rdm import RDMs, compare
from safetensors.numpy import load_file
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

Layer = NDArray[np.float64]

ROOT = Path(__file__).parents[2]
ZOO = "examples/zoo/{}.safetensors:layer.{}"
PAIRS = [
    (ZOO.format("all-MiniLM-L6-v2", 6), ZOO.format("distilbert-base-uncased", 6)),
    (ZOO.format("distilbert-base-uncased", 1), ZOO.format("distilgpt2", 1)),
    (ZOO.format("distilgpt2", 3), ZOO.format("all-MiniLM-L6-v2", 1)),
]
# Many of the first layer's rows are equal, so its distances have ties.
TIED = [f"tests/data/hard/distilgpt2-{token}-token.safetensors:layer.6" for token in ("first", "last")]


def read(spec: str) -> Layer:
    file, _, name = spec.partition(":")
    return np.asarray(load_file(ROOT / file)[name], dtype=np.float64)


def cka_rbf(x: Layer, y: Layer, bandwidth: float) -> float:
    """ckatorch's median is the lower one of all n² entries, so each layer's threshold makes up the difference."""

    def centred_kernel(layer: Layer) -> torch.Tensor:
        lower_median = np.sort(cdist(layer, layer, "sqeuclidean"), axis=None)[(len(layer) ** 2 - 1) // 2]
        threshold = bandwidth * np.sqrt(np.median(pdist(layer, "sqeuclidean")) / lower_median)
        return center_gram_matrix(rbf_kernel(torch.from_numpy(layer), threshold)).ravel()

    return float(torch.cosine_similarity(centred_kernel(x), centred_kernel(y), dim=0))


def rho_a(x: Layer, y: Layer, metric: str) -> float:
    return float(compare(RDMs(pdist(x, metric)), RDMs(pdist(y, metric)), method="rho-a").item())


def mutual_knn(x: Layer, y: Layer, k: int) -> float:
    a, b = (NearestNeighbors(n_neighbors=k, metric="cosine").fit(layer).kneighbors_graph() for layer in (x, y))
    return float(a.multiply(b).sum() / (len(x) * k))


def svcca(x: Layer, y: Layer) -> float:
    a, b = (PCA(0.99, svd_solver="full").fit_transform(layer) for layer in (x, y))
    return float(np.cos(subspace_angles(a, b)).mean())


class Score(NamedTuple):
    measure: str
    value: float
    package: str


def scores(x: Layer, y: Layer) -> Iterator[Score]:
    yield Score("cka-rbf", cka_rbf(x, y, 1.0), "ckatorch")
    yield Score("cka-rbf --bandwidth 0.4", cka_rbf(x, y, 0.4), "ckatorch")
    yield Score(
        "cka-rbf, by ckatorch's median", float(cka_base(*map(torch.from_numpy, (x, y)), kernel="rbf")), "ckatorch"
    )
    yield Score("distance-correlation", float(dcor.distance_correlation(x, y)), "dcor")
    for metric in ("cosine", "correlation", "euclidean"):
        yield Score(f"rsa-{metric}-rho-a", rho_a(x, y, metric), "rsatoolbox")
    yield Score("mutual-knn", mutual_knn(x, y, 10), "scikit-learn")
    yield Score("mutual-knn --neighbors 3", mutual_knn(x, y, 3), "scikit-learn")
    yield Score("svcca", svcca(x, y), "scipy")


def main() -> None:
    def row(x: str, y: str, score: Score) -> list[object]:
        return [score.measure, x, y, score.value, f"{score.package} {version(score.package)}"]

    rows = [row(x, y, score) for x, y in PAIRS for score in scores(read(x), read(y))]
    x, y = TIED
    rows.append(row(x, y, Score("rsa-euclidean-rho-a", rho_a(read(x), read(y), "euclidean"), "rsatoolbox")))

    with Path(__file__).with_name("measures.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["measure", "x", "y", "score", "source"])
        writer.writerows(rows)


if __name__ == "__main__":
    main()
