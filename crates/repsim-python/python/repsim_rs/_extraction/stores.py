"""Where the batches go: into memory, or into a safetensors file."""

import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._layers import Extraction
from . import drafts
from .forward import Rows
from .identity import Identity

MAKER = {"made_by": "repsim"}


class InMemory:
    def __init__(self) -> None:
        self.batches: dict[str, list[Any]] = defaultdict(list)

    def add(self, batch: Rows) -> None:
        for name, rows in batch.items():
            self.batches[name].append(rows)

    def finish(self, ids: list[str] | None, extraction: Extraction) -> Rows:
        return {name: np.concatenate(self.batches.pop(name)) for name in list(self.batches)}

    def close(self) -> None:
        self.batches.clear()


def _metadata(path: Path) -> dict[str, str] | None:
    """That of a file which repsim wrote."""
    start = json.dumps({"__metadata__": MAKER})[:-2].encode()
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if file.read(len(start)) != start:
            return None
        file.seek(8)
        try:
            return dict(json.loads(file.read(min(length, path.stat().st_size)))["__metadata__"])
        except ValueError:
            return MAKER


def check_name(path: Path) -> None:
    if path.suffix != ".safetensors":
        raise ValueError(f"{path}: out names one file, which must end in .safetensors")


class InFile:
    """The number of stimuli may be unknown, so batches wait in an unnamed file. The named one appears only whole."""

    def __init__(self, path: Path, model: Identity, overwrite: bool | None) -> None:
        self.path = path
        self.model = model
        self.overwrite = overwrite
        if path.exists():
            self._check_replaceable()
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts.sweep(path.parent)
        self.waiting = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        #: Each layer's type and width, and each batch's number of rows.
        self.layout: dict[str, tuple[np.dtype[Any], int]] = {}
        self.sizes: list[int] = []

    def _check_replaceable(self) -> None:
        metadata = _metadata(self.path)
        if metadata is None:
            raise FileExistsError(f"{self.path}: repsim did not write this file, and will not overwrite it")
        held = (
            f"{metadata['model']} ({metadata['revision']})" if "model" in metadata else "a model that it does not name"
        )
        if self.overwrite is False:
            raise FileExistsError(f"{self.path} holds {held}, and would be overwritten; choose another out")
        if not self.overwrite and metadata.get("weights") != self.model.weights:
            raise FileExistsError(
                f"{self.path} holds {held}, and would be overwritten by {self.model.name} ({self.model.revision}); "
                "choose another out, or give overwrite=True"
            )

    def add(self, batch: Rows) -> None:
        self.layout = self.layout or {name: (rows.dtype, rows.shape[1]) for name, rows in batch.items()}
        self.waiting.writelines(batch[name].tobytes() for name in self.layout)
        self.sizes.append(len(next(iter(batch.values()))))

    def _header(self, ids: list[str] | None, extraction: Extraction) -> dict[str, Any]:
        metadata = MAKER | {
            "model": extraction.model,
            "revision": extraction.revision,
            "weights": self.model.weights,
            "dtype": extraction.dtype,
            "pooling": json.dumps(extraction.pooling),
            "order": json.dumps(list(self.layout)),
        }
        header: dict[str, Any] = {"__metadata__": metadata | ({"ids": json.dumps(ids)} if ids else {})}
        count = sum(self.sizes)
        start = 0
        for name, (dtype, width) in self.layout.items():
            end = start + count * width * dtype.itemsize
            header[name] = {"dtype": f"F{8 * dtype.itemsize}", "shape": [count, width], "data_offsets": [start, end]}
            start = end
        return header

    def _copy_layers(self, file: IO[bytes]) -> None:
        """The waiting file has the layers of each batch together, and this one has the batches of each layer."""
        row_bytes = [width * dtype.itemsize for dtype, width in self.layout.values()]
        all_row_bytes = sum(row_bytes)
        earlier_layers = 0
        for layer_bytes in row_bytes:
            earlier_rows = 0
            for size in self.sizes:
                self.waiting.seek(earlier_rows * all_row_bytes + size * earlier_layers)
                file.write(self.waiting.read(size * layer_bytes))
                earlier_rows += size
            earlier_layers += layer_bytes

    def finish(self, ids: list[str] | None, extraction: Extraction) -> Rows:
        header = self._header(ids, extraction)
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with drafts.draft_of(self.path) as file:
            file.write(len(text).to_bytes(8, "little") + text)
            self._copy_layers(file)
            file.flush()
            os.fsync(file.fileno())
            draft = Path(file.name)
            data = np.memmap(draft, np.uint8, "r", 8 + len(text))
            if not drafts.publish_if_new(draft, self.path):
                self._check_replaceable()
                draft.replace(self.path)
        return {
            name: data[slice(*header[name]["data_offsets"])].view(dtype).reshape(-1, width)
            for name, (dtype, width) in self.layout.items()
        }

    def close(self) -> None:
        self.waiting.close()
