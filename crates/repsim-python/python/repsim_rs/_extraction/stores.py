"""Where the batches go: into memory, or into a safetensors file."""

import json
import os
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .._layers import Extraction
from . import drafts
from .forward import Rows
from .identity import Identity

MAKER = {"made_by": "repsim"}
TYPES = {"F32": np.float32, "F64": np.float64}
#: The relative difference within which two extractions have the same rows.
ROUNDING = 1e-5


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


class StoredFile(NamedTuple):
    path: Path
    header: dict[str, Any]
    data_start: int

    @classmethod
    def open(cls, path: Path) -> "StoredFile":
        """It fails unless repsim wrote the file."""
        start = json.dumps({"__metadata__": MAKER})[:-2].encode()
        with path.open("rb") as file, suppress(ValueError):
            length = int.from_bytes(file.read(8), "little")
            if file.read(len(start)) == start and len(start) < length < path.stat().st_size:
                return cls(path, json.loads(start + file.read(length - len(start))), 8 + length)
        raise FileExistsError(f"{path}: repsim did not write this file, and will not overwrite it")

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.header["__metadata__"])

    @property
    def model(self) -> str:
        return "{model} ({revision})".format_map(self.metadata) if "model" in self.metadata else "an unnamed model"

    def layers(self) -> Rows:
        data = np.memmap(self.path, np.uint8, "r", self.data_start)
        entries = {name: entry for name, entry in self.header.items() if name != "__metadata__"}
        return {
            name: data[slice(*entry["data_offsets"])].view(TYPES[entry["dtype"]]).reshape(entry["shape"])
            for name, entry in entries.items()
        }

    def begins_with(self, batch: Rows) -> bool:
        """Whether it has these layers and rows, but for rounding."""
        layers = self.layers()
        if list(layers) != list(batch):
            return False
        pairs = ((layers[name][: len(rows)], rows) for name, rows in batch.items())
        return all(
            stored.shape == rows.shape and np.linalg.norm(stored - rows) <= ROUNDING * np.linalg.norm(rows)
            for stored, rows in pairs
        )


def check_name(path: Path) -> None:
    if path.suffix != ".safetensors":
        raise ValueError(f"{path}: out names one file, which must end in .safetensors")


class InFile:
    """The number of stimuli may be unknown, so batches wait in an unnamed file. The named one appears only whole."""

    def __init__(self, path: Path, model: Identity, overwrite: bool | None) -> None:
        self.path = path
        self.model = model
        self.overwrite = overwrite
        self.first_batch: Rows = {}
        self._check_replaceable()
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts.sweep(path.parent)
        self.waiting = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        #: Each batch's number of rows.
        self.sizes: list[int] = []

    def _check_replaceable(self) -> None:
        """A model is the same if its weights are, or its rows: a part that is unused may be drawn anew at each load."""
        if not self.path.exists():
            return
        stored = StoredFile.open(self.path)
        if self.overwrite is False:
            raise FileExistsError(f"{self.path} holds {stored.model}, and would be overwritten; choose another out")
        if self.overwrite or not self.first_batch or stored.metadata.get("weights") == self.model.weights:
            return
        if not stored.begins_with(self.first_batch):
            raise FileExistsError(
                f"{self.path} holds {stored.model}, and would be overwritten by {self.model.name} "
                f"({self.model.revision}); choose another out, or give overwrite=True"
            )

    def add(self, batch: Rows) -> None:
        if not self.first_batch:
            self.first_batch = batch
            self._check_replaceable()
        self.waiting.writelines(batch[name].tobytes() for name in self.first_batch)
        self.sizes.append(len(next(iter(batch.values()))))

    def _header(self, ids: list[str] | None, extraction: Extraction) -> dict[str, Any]:
        metadata = MAKER | {
            "model": extraction.model,
            "revision": extraction.revision,
            "weights": self.model.weights,
            "dtype": extraction.dtype,
            "pooling": json.dumps(extraction.pooling),
            "order": json.dumps(list(self.first_batch)),
        }
        header: dict[str, Any] = {"__metadata__": metadata | ({"ids": json.dumps(ids)} if ids else {})}
        count = sum(self.sizes)
        start = 0
        for name, rows in self.first_batch.items():
            end = start + count * rows[0].nbytes
            shape = [count, rows.shape[1]]
            header[name] = {"dtype": f"F{8 * rows.itemsize}", "shape": shape, "data_offsets": [start, end]}
            start = end
        return header

    def _copy_layers(self, file: IO[bytes]) -> None:
        """The waiting file has the layers of each batch together, and this one has the batches of each layer."""
        row_bytes = [rows[0].nbytes for rows in self.first_batch.values()]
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
            layers = StoredFile(draft, header, 8 + len(text)).layers()
            if not drafts.publish_if_new(draft, self.path):
                self._check_replaceable()
                draft.replace(self.path)
        return layers

    def close(self) -> None:
        self.waiting.close()
