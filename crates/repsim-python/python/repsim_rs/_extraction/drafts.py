"""Hidden files that get their name only when they are whole."""

import os
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

#: Where no lock tells, a draft that has not changed for this many seconds is abandoned.
ABANDONED_AFTER = 24 * 60 * 60


def _lock(file: IO[bytes]) -> bool | None:
    """Whether this process got the lock, which ends with it. None where the file system has no locks."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        return None
    return True


def _host() -> str:
    """Stands for this machine in a draft's name. On some file systems, another machine's locks cannot be seen."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def sweep(folder: Path) -> None:
    """Removes the drafts that killed extractions have left."""
    for path in folder.glob(".*.safetensors.*.tmp"):
        with suppress(OSError), path.open("r+b") as file:
            status = path.stat()
            # An empty draft may be about to be locked by its writer.
            is_free = _lock(file) if status.st_size else None
            if is_free and f".{_host()}-" not in path.name:
                is_free = None
            if is_free or (is_free is None and time.time() - status.st_mtime > ABANDONED_AFTER):
                path.unlink()


@contextmanager
def draft_of(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{path.name}.{_host()}-{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("x+b") as file:
            _lock(file)
            yield file
    finally:
        draft.unlink(missing_ok=True)


def publish_if_new(draft: Path, path: Path) -> bool:
    """Gives a draft its name, unless that is taken. Of two processes that try at once, just one succeeds."""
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
