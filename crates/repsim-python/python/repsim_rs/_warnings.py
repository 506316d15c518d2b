"""Warnings from the library, shown at the line of the caller's own code."""

import sys
import warnings
from typing import NamedTuple


class RunWarning(NamedTuple):
    """Something that a reader of the scores should know. `kind` is such as "health", "skipped" or "undefined"."""

    kind: str
    message: str


def issue(messages: list[str]) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)


def issue_list(what: str, names: list[str]) -> None:
    """One warning with the first few names, if there are any."""
    if names:
        issue([f"{what}: {', '.join(names[:5])}{f' and {len(names) - 5} more' * (len(names) > 5)}"])
