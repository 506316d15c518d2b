"""Turn Hugging Face or timm models, and sentences or images, into a zoo with one file for each model."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import extract
from .images import SUFFIXES

#: The exit codes of the `repsim` command.
EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
BAD_INPUT_ERRORS = (ValueError, FileExistsError, FileNotFoundError, IsADirectoryError)


def _sentences(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{file}: it is not UTF-8 text; save it as that ({error})") from error
    if "\0" in text:
        raise ValueError(f"{file}: it holds zero bytes, as UTF-16 does; save it as UTF-8")

    sentences = [line.strip() for line in text.split("\n") if line.strip()]
    if not sentences:
        raise ValueError(f"{file} holds no sentences")
    return sentences


def _natural_order(file: Path) -> list[int | str]:
    """A key under which 9.png comes before 10.png, as repsim sorts names."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(file))]


def _is_hidden(file: Path, folder: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)


def _images(folder: Path) -> list[Path]:
    files = [file for file in folder.rglob("*") if not file.is_dir() and not _is_hidden(file, folder)]
    images = sorted((file for file in files if file.suffix.lower() in SUFFIXES), key=_natural_order)
    if not images:
        raise ValueError(f"{folder} is no folder with images ({', '.join(SUFFIXES)})")

    if others := sorted(set(files) - set(images)):
        message = f"{folder}: left out {len(others)} files that are no images, such as {others[0].name}"
        warnings.warn(message, stacklevel=1)
    return images


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="repsim-extract", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    stimuli = parser.add_mutually_exclusive_group(required=True)
    stimuli.add_argument("--text", type=Path, metavar="FILE", help="UTF-8 text, with one sentence on each line")
    stimuli.add_argument("--images", type=Path, metavar="DIR", help="a folder of images, with its subfolders")
    parser.add_argument("--out", type=Path, required=True, metavar="ZOO", help="the zoo's folder")
    parser.add_argument("--layers", action="append", metavar="GLOB", help="modules [default: hidden states, or blocks]")
    parser.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="[GLOB=]RULE",
        help="mean, mean-without-first, first, last or flatten [default: mean, or for a causal language model "
        "mean-without-first]",
    )
    parser.add_argument(
        "--channels-last",
        action="append",
        nargs="?",
        const="*",
        default=[],
        metavar="GLOB",
        help="feature maps that are (samples, height, width, channels)",
    )
    parser.add_argument("--axes", action="append", metavar="[GLOB=]NAME,…", help="such as sample,token,feature,feature")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="[default: 32]")
    parser.add_argument("--device", help="as in PyTorch [default: a GPU if there is one]")
    return parser


def _file_stems(models: list[str]) -> list[str]:
    """The last part of each model's name. Where two would be the same, they get as many folders as tell them apart."""
    # Each path is the tuple of its parts, without the root "/".
    paths = [Path(name).resolve().parts[1:] for name in models]
    stems = []
    for name, path in zip(models, paths, strict=True):
        if paths.count(path) > 1:
            raise ValueError(f"{name} is given twice")
        other_paths = [other for other in paths if other != path]
        kept_parts = 1
        while kept_parts < len(path) and any(other[-kept_parts:] == path[-kept_parts:] for other in other_paths):
            kept_parts += 1
        stems.append("-".join(path[-kept_parts:]))
    return stems


def _run(options: argparse.Namespace) -> None:
    inputs = _sentences(options.text) if options.text else _images(options.images)
    files = [options.out / f"{stem}.safetensors" for stem in _file_stems(options.models)]
    for file in files:
        if file.exists() or files.count(file) > 1:
            raise ValueError(f"{file} would be overwritten; delete it, or give another --out, such as a subfolder")

    pool = {}
    for text in options.pool:
        glob, _, rule = text.rpartition("=")
        pool[glob or "*"] = rule

    for model, file in zip(options.models, files, strict=True):
        extract(
            model,
            inputs,
            layers=options.layers,
            pool=pool,
            out=file,
            batch_size=options.batch_size,
            axes=options.axes,
            channels_last=options.channels_last,
            device=options.device,
            overwrite=False,
        )
        print(file)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        _run(options)
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, BAD_INPUT_ERRORS) else EXIT_FAILURE)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
