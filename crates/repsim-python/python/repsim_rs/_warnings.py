"""Warnings from the library, shown at the line of the caller's code."""

import sys
import warnings
from types import FrameType
from typing import NamedTuple

#: A warning lists at most this many names.
MOST_NAMES = 5


class RunWarning(NamedTuple):
    """Something that a reader of the scores should know.

    Attributes:
        kind: What it is about, such as "health", "skipped" or "undefined".
        message: The text, which is also issued as a `UserWarning`.
    """

    kind: str
    message: str


def issue(messages: list[str]) -> None:
    """Issues each message at the first line outside this package. The native module calls this by its name."""
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back is not None and _is_in_this_package(frame):
        frame = frame.f_back
        stack_level += 1

    for message in messages:
        warnings.warn(message, stacklevel=stack_level)


def _is_in_this_package(frame: FrameType) -> bool:
    top_package, _, _ = str(frame.f_globals.get("__package__")).partition(".")
    return top_package == __package__


def warn(message: str) -> None:
    issue([message])


def warn_with_names(message: str, names: list[str]) -> None:
    """One warning that ends with the first few names. Without names there is no warning."""
    if not names:
        return

    listed = ", ".join(names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        listed += f" and {len(names) - MOST_NAMES} more"
    warn(f"{message}: {listed}")
