"""Picks the NumPy peer of a measure, or of a row of the benchmark."""

from pathlib import Path

import numpy as np
import numpy_layer_pairs
import numpy_matrices
import numpy_neighbours
import numpy_sample_pairs
from layers import Layers
from numpy_layer_pairs import NuclearNorm, by_eigenvalues, by_svd
from seeded import Values
from works import NEIGHBOUR_MEASURES, Work


def scores(measure: str, layers: Layers, nuclear_norm: NuclearNorm = by_eigenvalues) -> Values:
    """The scores of all pairs of layers."""
    if measure in ("cka", "cka-debiased"):
        return numpy_sample_pairs.cka(layers, is_debiased=measure == "cka-debiased")
    if measure in ("cka-rbf", "distance-correlation"):
        return numpy_sample_pairs.kernel_cosines(layers, is_gaussian=measure == "cka-rbf")
    if measure.startswith("rsa"):
        metric = "cosine" if measure == "rsa" else measure.split("-")[1]
        return numpy_sample_pairs.rsa(layers, metric, is_ranked=not measure.endswith("pearson"))
    if measure in NEIGHBOUR_MEASURES:
        return numpy_neighbours.scores(measure, layers)
    if measure == "procrustes":
        return numpy_layer_pairs.procrustes(layers, nuclear_norm)
    if measure == "angular-shape":
        return np.arccos(numpy_layer_pairs.procrustes(layers, nuclear_norm))
    if measure == "svcca":
        return numpy_layer_pairs.svcca(layers, nuclear_norm)
    return {"soft-match": numpy_layer_pairs.soft_match, "ridge": numpy_layer_pairs.ridge}[measure](layers)


def run(work: Work, files: list[Path], nuclear_norm: NuclearNorm = by_svd) -> Values:
    if not work.is_matrix:
        return scores(work.task, Layers(files, work.samples, [work.features] * work.count), nuclear_norm)
    # Each file holds a batch of one.
    x, w = (np.load(file)[0] for file in files)
    return numpy_matrices.finish_gaussian(numpy_matrices.scaled_squared_distances(x, w, -0.5 / work.sigma**2))
