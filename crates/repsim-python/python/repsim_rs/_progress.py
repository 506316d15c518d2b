"""A progress bar for terminals and notebooks."""

import sys
import time

#: In characters.
BAR_WIDTH = 30
#: A bar that was not asked for waits this long, so that a quick call shows none.
SECONDS_BEFORE_FIRST_DRAW = 1
SECONDS_BETWEEN_DRAWS = 0.1


class ProgressBar:
    """One line on standard error, which is wiped at the end of the `with` block."""

    def __init__(self, wanted: bool | None) -> None:
        """`wanted` is the user's keyword `progress`. With None, the bar shows only in a notebook or a terminal."""
        is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.is_shown = is_interactive if wanted is None else wanted
        self.next_draw = time.monotonic() + (0 if wanted else SECONDS_BEFORE_FIRST_DRAW)
        #: The length of the longest line so far, which each later line must cover.
        self.drawn_width = 0

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self.drawn_width:
            print("\r" + " " * self.drawn_width + "\r", end="", file=sys.stderr, flush=True)

    def __call__(self, step: str, share: float | None) -> None:
        """`share` is the part of the step that is done, or None where the amount of work is unknown."""
        is_due = time.monotonic() >= self.next_draw
        completes_visible_bar = self.drawn_width > 0 and share == 1
        if not (self.is_shown and (is_due or completes_visible_bar)):
            return

        line = step
        if share is not None:
            filled = "#" * round(BAR_WIDTH * share)
            line += f" [{filled.ljust(BAR_WIDTH)}] {share:.0%}"
        print("\r" + line.ljust(self.drawn_width), end="", file=sys.stderr, flush=True)

        self.next_draw = time.monotonic() + SECONDS_BETWEEN_DRAWS
        self.drawn_width = max(self.drawn_width, len(line))
