"""The cases of the sweep: a shape, a type and data for each task in each family of shapes, all drawn from one seed."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from seeded import Array, Values
from works import NEIGHBOUR_MEASURES

#: Between them, these have each metric and each method.
RSA = ("rsa", "rsa-correlation-pearson", "rsa-euclidean-rho-a")
#: These go through all pairs of samples.
QUADRATIC_IN_SAMPLES = ("cka-rbf", "distance-correlation", *RSA, *NEIGHBOUR_MEASURES)
#: These decompose a matrix for each pair of layers.
DECOMPOSING = ("procrustes", "angular-shape", "svcca")
MEASURES = ("cka", "cka-debiased", *QUADRATIC_IN_SAMPLES, *DECOMPOSING, "soft-match", "ridge")
MATRICES = (
    "gram",
    "sqeuclidean",
    "euclidean",
    "cosine",
    "correlation",
    "gaussian",
    "gaussian-distance",
    "gaussian-distance-squared",
    "exponential-distance-squared",
)
TASKS = (*MEASURES, *MATRICES)
DTYPES = ("float32", "float64", "float16")

#: Ridge predicts at most this many columns in a pair.
MOST_TARGETS = 500
#: In a zoo, these tasks get this share of the layers, since their peers go pair by pair.
SHARE_OF_ZOO = {"ridge": 1 / 12} | dict.fromkeys(DECOMPOSING, 1 / 5)
#: The columns of Ω, for the exponential distance.
PROJECTED_FEATURES = 8


class Span(NamedTuple):
    least: int
    most: int

    def draw(self, random: np.random.Generator) -> int:
        """A whole number whose logarithm is uniform."""
        return round(math.exp(random.uniform(math.log(self.least), math.log(self.most))))


class Family(NamedTuple):
    samples: Span
    features: Span
    layers: Span = Span(2, 2)
    #: The rows of a matrix's W, if they are not drawn as X's are.
    prototypes: Span | None = None
    #: The tasks that would take minutes, or have no such form.
    left_out: tuple[str, ...] = ()


FAMILIES = {
    "tiny": Family(Span(30, 90), Span(15, 90)),
    "small": Family(Span(200, 900), Span(100, 900)),
    "large": Family(Span(1100, 2500), Span(400, 1500)),
    "wide": Family(Span(200, 600), Span(10_000, 40_000), left_out=("soft-match",)),
    "tall": Family(Span(2000, 5000), Span(15, 90)),
    "long": Family(Span(80_000, 120_000), Span(30, 200), prototypes=Span(30, 200), left_out=QUADRATIC_IN_SAMPLES),
    "zoo": Family(Span(60, 200), Span(15, 90), layers=Span(100, 300), left_out=MATRICES),
}


@dataclass(frozen=True)
class Case:
    family: str
    task: str
    dtype: str
    #: Each layer's rows and columns. A matrix has two layers, X and W.
    shapes: tuple[tuple[int, int], ...]
    seed: int

    @property
    def is_matrix(self) -> bool:
        return self.task in MATRICES

    @property
    def size(self) -> str:
        if len(self.shapes) == 2:
            return ", ".join(f"{rows} × {columns}" for rows, columns in self.shapes)
        widths = [columns for _, columns in self.shapes]
        return f"{len(self.shapes)} of {self.shapes[0][0]} × {min(widths)} to {max(widths)}"

    @property
    def sigma(self) -> float:
        """The width of a Gaussian kernel, which is about a typical distance."""
        return round(math.sqrt(self.shapes[0][1]), 2)

    def omega(self) -> Values:
        """A projection under which rows have about length 1."""
        features = self.shapes[0][1]
        entries = np.random.default_rng(self.seed).standard_normal((features, PROJECTED_FEATURES), np.float32)
        return entries / np.float32(math.sqrt(2 * features * PROJECTED_FEATURES))

    def layers(self) -> list[Array]:
        """Each layer mixes a shared signal, whose component k has variance 1/k, with noise of its own and an offset."""
        random = np.random.default_rng(self.seed)
        components = 64
        scales = np.arange(1, components + 1, dtype=np.float32) ** -0.5 / 2
        signal = random.standard_normal((max(rows for rows, _ in self.shapes), components), np.float32) * scales
        layers = []
        for rows, columns in self.shapes:
            layer = random.standard_normal((rows, columns), np.float32)
            layer *= random.uniform(0.3, 0.9)
            layer += signal[:rows] @ random.standard_normal((components, columns), np.float32)
            layer += random.uniform(0, 0.5, columns).astype(np.float32)
            layers.append(layer.astype(self.dtype, copy=False))
        return layers


def draw_shapes(family: Family, task: str, random: np.random.Generator) -> tuple[tuple[int, int], ...]:
    samples = family.samples.draw(random)
    if task in MATRICES:
        features = family.features.draw(random)
        prototypes = (family.prototypes or family.samples).draw(random)
        return (samples, features), (prototypes, features)

    count = family.layers.draw(random)
    if count > 2:
        count = round(count * SHARE_OF_ZOO.get(task, 1))
    widths = [family.features.draw(random) for _ in range(count)]
    if task == "ridge":
        widths[-1] = min(widths[-1], MOST_TARGETS)
    return tuple((samples, width) for width in widths)


def cases(seed: int) -> Iterator[Case]:
    """A case depends on the seed and on its names alone. The types take turns, so that each task meets all three."""
    for family_index, (name, family) in enumerate(FAMILIES.items()):
        for task_index, task in enumerate(TASKS):
            if task in family.left_out:
                continue
            case_seed = zlib.crc32(f"{seed} {name} {task}".encode())
            shapes = draw_shapes(family, task, np.random.default_rng(case_seed))
            dtype = DTYPES[(seed + family_index + task_index) % len(DTYPES)]
            yield Case(name, task, dtype, shapes, case_seed)
