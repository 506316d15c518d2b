"""What several files of tests share."""

import importlib
import os
from pathlib import Path
from typing import Any

import pytest

CHECKOUT = Path(__file__).parents[3]
#: The `repsim` command, which scripts/test-python builds.
COMMAND = CHECKOUT / "target/debug/repsim"
#: scripts/test-extract sets this, so that no test is skipped for want of a package or of the Hugging Face hub.
NEEDS_MODELS = bool(os.environ.get("REPSIM_NEEDS_MODELS"))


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
