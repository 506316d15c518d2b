"""What several files of tests share."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

CHECKOUT = Path(__file__).parents[3]
EXAMPLE_ZOO = CHECKOUT / "examples/zoo"
TEST_DATA = CHECKOUT / "tests/data"
#: The `repsim` command, which scripts/test-python builds.
COMMAND = CHECKOUT / "target/debug/repsim"
#: scripts/test-extract sets this, so that no test is skipped for want of a package or of the Hugging Face hub.
NEEDS_MODELS = bool(os.environ.get("REPSIM_NEEDS_MODELS"))

Matrix = NDArray[np.float64]


def related_layers(samples: int = 130) -> tuple[Matrix, Matrix]:
    """A layer of noise, and a narrower one that is a noisy copy of part of it."""
    random = np.random.default_rng(0)
    x = random.normal(size=(samples, 12))
    y = x[:, :9] + random.normal(size=(samples, 9))
    return x, y


def centred(layer: Any) -> Matrix:
    rows = np.asarray(layer, float).reshape(len(layer), -1)
    return np.asarray(rows - rows.mean(axis=0))


def plain_cka(x: Any, y: Any) -> float:
    """Linear CKA by its textbook formula."""
    x = centred(x)
    y = centred(y)
    return float(np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y))


def distances(layer: Matrix) -> Matrix:
    """The square Euclidean RDM of a layer, or of each layer in a stack."""
    return np.asarray(np.linalg.norm(layer[..., :, None, :] - layer[..., None, :, :], axis=-1))


def need(name: str) -> Any:
    """Import a module, or skip the tests that need it."""
    return importlib.import_module(name) if NEEDS_MODELS else pytest.importorskip(name)


def need_hub() -> None:
    """Skip a test if the Hugging Face hub cannot be reached."""
    try:
        need("huggingface_hub").hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError as error:
        if NEEDS_MODELS:
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
