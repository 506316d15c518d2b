"""Runs the Python examples of the README and the manual. The blocks of one page run in order, and share their names."""

import re
import textwrap

import numpy as np
import pytest
import repsim_rs as rs
from helpers import CHECKOUT, need, need_hub
from matplotlib import pyplot

#: A fenced block of Python, which may be indented, as in a list.
PYTHON_BLOCK = re.compile(r"^ *```python\b[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
#: An example that matches this needs PyTorch, and most likely the Hugging Face hub.
RUNS_A_MODEL = re.compile(r"\bextract\(|\btorch\b")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def program_of(page):
    """A page's blocks as one program. Each line keeps its number, so that a traceback points into the page."""
    text = (CHECKOUT / page).read_text()
    program = ""
    for block in PYTHON_BLOCK.finditer(text):
        lines_before_block = text.count("\n", 0, block.start(1))
        program += "\n" * (lines_before_block - program.count("\n"))
        program += textwrap.dedent(block.group(1))
    return program


ALL_PAGES = ["README.md", *sorted(str(page.relative_to(CHECKOUT)) for page in CHECKOUT.glob("docs/**/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in ALL_PAGES if program_of(page)]
PAGES_WITH_MODELS = [page for page in PAGES_WITH_EXAMPLES if RUNS_A_MODEL.search(program_of(page))]
PAGES_WITHOUT_MODELS = [page for page in PAGES_WITH_EXAMPLES if page not in PAGES_WITH_MODELS]


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def run_examples(page):
    names = {"__name__": "__main__"}
    exec(compile(program_of(page), str(CHECKOUT / page), "exec"), names)
    for value in names.values():
        if isinstance(value, rs.Results):
            assert np.isfinite(value.to_frame().score).all()


def test_examples_of_both_kinds_are_found():
    assert PAGES_WITH_MODELS
    assert PAGES_WITHOUT_MODELS


@pytest.mark.parametrize("page", PAGES_WITHOUT_MODELS)
def test_examples_run(page):
    run_examples(page)


# scripts/test-extract picks its tests by "test_extract" in their names.
@pytest.mark.parametrize("page", PAGES_WITH_MODELS)
def test_extraction_examples_run(page):
    for package in ("torch", "transformers", "timm"):
        need(package)
    need_hub()
    run_examples(page)
