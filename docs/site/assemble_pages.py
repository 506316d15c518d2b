"""Copy the manual's pages into one folder, and add the parts that are generated.

The folder keeps the repository's layout, so a link that works in the repository also works on the site.
`scripts/docs` runs this, with the command on PATH and the package on PYTHONPATH.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import repsim_rs

REPOSITORY = Path(__file__).resolve().parents[2]
FILES_OUTSIDE_DOCS = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "examples/zoo/README.md",
]
# A line such as `<!-- insert: gallery/layer_map.py -->`. It is invisible where the page is read as plain Markdown.
INSERT_MARKER = re.compile(r"^<!-- insert: (.+) -->$", re.MULTILINE)
LANGUAGE_BY_SUFFIX = {".py": "python", ".sh": "sh"}
# A line that tells those who read the plain Markdown what the site adds.
REPOSITORY_NOTE = re.compile(r"^Only in the repository: .+\n", re.MULTILINE)
# The commands wrap their help to COLUMNS, which is set to what fits a page.
HELP_ENVIRONMENT = os.environ | {"COLUMNS": "88"}
# The second class keeps extra.css from wrapping a help text again.
HELP_LANGUAGE = "{ .text .command-help }"


def copy_pages(pages: Path) -> None:
    shutil.copytree(REPOSITORY / "docs", pages / "docs", ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES_OUTSIDE_DOCS:
        (pages / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, pages / name)


def draw_figure(script: Path) -> None:
    """Run a gallery script in an empty folder, and put its figure beside it.

    A Python script NAME.py must write NAME.png, and a shell script NAME.sh must write NAME.svg.
    """
    is_python = script.suffix == ".py"
    interpreter = sys.executable if is_python else "bash"
    figure = script.with_suffix(".png" if is_python else ".svg")

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(REPOSITORY / "examples")
        environment = os.environ | {"MPLBACKEND": "agg"}
        run = subprocess.run([interpreter, script], cwd=folder, env=environment, capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(f"docs/gallery/{script.name} failed:\n{run.stdout}{run.stderr}")
        shutil.copy(Path(folder, figure.name), figure)


def code_block(language: str, code: str) -> str:
    return f"```{language}\n{code.rstrip()}\n```"


def help_text(*subcommand: str) -> str:
    return subprocess.check_output(["repsim", *subcommand, "--help"], env=HELP_ENVIRONMENT, text=True)


def command_reference() -> str:
    """One section for `repsim` and for each of its subcommands, with the text of its `--help`."""
    overview = help_text()
    subcommand_list = overview.split("Commands:\n")[1].split("\n\n")[0]
    subcommands = re.findall(r"^  (\S+)", subcommand_list, re.MULTILINE)

    sections = [f"## `repsim`\n\n{code_block(HELP_LANGUAGE, overview)}"]
    for name in subcommands:
        if name != "help":
            sections.append(f"## `repsim {name}`\n\n{code_block(HELP_LANGUAGE, help_text(name))}")
    return "\n\n".join(sections)


def extract_command_help() -> str:
    program = "import sys; from repsim_rs._extraction.command import main; main(sys.argv[1:])"
    return subprocess.check_output([sys.executable, "-c", program, "--help"], env=HELP_ENVIRONMENT, text=True)


def python_reference() -> str:
    """The directive from which mkdocstrings renders the package's public names, with the main ones first."""
    main_names = ["score", "compare", "extract", "load", "Results", "Summary", "Rankings"]
    other_names = [name for name in repsim_rs.__all__ if name not in main_names and not name.startswith("_")]
    members = ", ".join(main_names + other_names)
    return f"::: repsim_rs\n    options:\n      members: [{members}]"


def generated_text(name: str, page: Path) -> str:
    """What replaces the marker `<!-- insert: NAME -->` on a page."""
    if name == "repsim --help":
        return command_reference()
    if name == "repsim-extract --help":
        return code_block(HELP_LANGUAGE, extract_command_help())
    if name == "repsim_rs":
        return python_reference()

    script = page.parent / name
    return code_block(LANGUAGE_BY_SUFFIX[script.suffix], script.read_text())


def finish_page(page: Path) -> None:
    text = INSERT_MARKER.sub(lambda marker: generated_text(marker[1], page), page.read_text())
    text = REPOSITORY_NOTE.sub("", text)
    # `no_run` is for rustdoc. The site's Markdown parser would not see a code block behind it.
    page.write_text(text.replace("```rust,no_run", "```rust"))


def main() -> None:
    pages = Path(sys.argv[1]).resolve()
    copy_pages(pages)

    for script in sorted((pages / "docs/gallery").iterdir()):
        if script.suffix in LANGUAGE_BY_SUFFIX:
            draw_figure(script)
    for page in pages.rglob("*.md"):
        finish_page(page)


if __name__ == "__main__":
    main()
