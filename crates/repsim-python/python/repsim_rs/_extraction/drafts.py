"""Drafts: hidden files that get their final name only when they are whole. A writer holds a lock on its draft."""

import os
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO

#: If locks cannot show whether a draft's writer still runs, the draft counts as abandoned once it is this old.
ABANDONED_AFTER_SECONDS = 24 * 60 * 60


class LockOutcome(Enum):
    ACQUIRED = auto()
    HELD_BY_ANOTHER = auto()
    #: The platform or the file system has no locks.
    UNSUPPORTED = auto()


def _try_lock(file: IO[bytes]) -> LockOutcome:
    """Tries to lock the file. The lock ends with this process at the latest."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return LockOutcome.HELD_BY_ANOTHER
    except (ImportError, OSError):
        return LockOutcome.UNSUPPORTED
    return LockOutcome.ACQUIRED


def _host_tag() -> str:
    """Stands for this machine in a draft's name."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def remove_abandoned(folder: Path) -> None:
    """Removes the drafts that killed extractions have left."""
    for path in folder.glob(".*.safetensors.*.tmp"):
        with suppress(OSError), path.open("r+b") as file:
            if _is_abandoned(path, file):
                path.unlink()


def _is_abandoned(path: Path, file: IO[bytes]) -> bool:
    status = path.stat()
    is_old = time.time() - status.st_mtime > ABANDONED_AFTER_SECONDS
    if status.st_size == 0:
        # An empty draft may be about to be locked by its writer.
        return is_old

    lock = _try_lock(file)
    if lock is LockOutcome.HELD_BY_ANOTHER:
        return False

    # On some file systems, another machine's locks are invisible. So a free lock counts only for this one's drafts.
    is_from_this_machine = f".{_host_tag()}-" in path.name
    return (lock is LockOutcome.ACQUIRED and is_from_this_machine) or is_old


@contextmanager
def draft_of(path: Path) -> Iterator[IO[bytes]]:
    """A new, locked draft beside `path`. It is removed after the `with` block, so publish it within the block."""
    draft = path.with_name(f".{path.name}.{_host_tag()}-{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("x+b") as file:
            _try_lock(file)
            yield file
    finally:
        draft.unlink(missing_ok=True)


def publish_if_new(draft: Path, path: Path) -> bool:
    """Gives a draft its final name, or returns False if that is taken. Of two processes that race, one succeeds."""
    try:
        os.link(draft, path)
    except FileExistsError:
        return False
    except OSError:
        # The file system has no hard links, so an empty file reserves the name.
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        draft.replace(path)
    return True
