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

#: The first entry of a file's metadata, by which repsim knows its files.
MAKER = {"made_by": "repsim"}
#: A safetensors file begins with the length of its JSON header, in this many bytes. Its data are aligned to as many.
LENGTH_BYTES = 8
TYPES = {"F32": np.float32, "F64": np.float64}
#: The relative difference within which two extractions have the same rows.
SAME_ROWS_TOLERANCE = 1e-5


class MemoryStore:
    """Keeps the batches in memory."""

    def __init__(self) -> None:
        self.batches: dict[str, list[Any]] = defaultdict(list)

    def add(self, batch: Rows) -> None:
        for name, rows in batch.items():
            self.batches[name].append(rows)

    def finish(self, ids: list[str] | None, extraction: Extraction) -> Rows:
        # Each layer's batches are freed as soon as they are joined.
        return {name: np.concatenate(self.batches.pop(name)) for name in list(self.batches)}

    def close(self) -> None:
        self.batches.clear()


class StoredFile(NamedTuple):
    """A safetensors file from an extraction."""

    path: Path
    header: dict[str, Any]
    data_start: int

    @classmethod
    def open(cls, path: Path) -> "StoredFile":
        """Reads the header. It fails unless repsim wrote the file."""
        # A header of repsim's begins with {"__metadata__": {"made_by": "repsim", and goes on with further entries.
        signature = json.dumps({"__metadata__": MAKER}).removesuffix("}}").encode()
        with path.open("rb") as file, suppress(ValueError):
            header_length = int.from_bytes(file.read(LENGTH_BYTES), "little")
            is_plausible_length = len(signature) < header_length < path.stat().st_size
            if file.read(len(signature)) == signature and is_plausible_length:
                header = json.loads(signature + file.read(header_length - len(signature)))
                return cls(path, header, data_start=LENGTH_BYTES + header_length)
        raise FileExistsError(f"{path}: repsim did not write this file, and will not overwrite it")

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.header["__metadata__"])

    @property
    def model_description(self) -> str:
        """The model whose layers the file holds, for messages."""
        return "{model} ({revision})".format_map(self.metadata) if "model" in self.metadata else "an unnamed model"

    def layers(self) -> Rows:
        """Maps the layers into memory."""
        data = np.memmap(self.path, np.uint8, "r", self.data_start)
        layers = {}
        for name, entry in self.header.items():
            if name != "__metadata__":
                start, end = entry["data_offsets"]
                layers[name] = data[start:end].view(TYPES[entry["dtype"]]).reshape(entry["shape"])
        return layers

    def begins_with(self, batch: Rows) -> bool:
        """Whether the file has the layers of this batch, and begins with its rows, but for rounding."""
        layers = self.layers()
        if list(layers) != list(batch):
            return False
        return all(_are_same_rows(layers[name][: len(rows)], rows) for name, rows in batch.items())


def _are_same_rows(stored: Any, rows: Any) -> bool:
    if stored.shape != rows.shape:
        return False
    return bool(np.linalg.norm(stored - rows) <= SAME_ROWS_TOLERANCE * np.linalg.norm(rows))


def require_safetensors_suffix(path: Path) -> None:
    if path.suffix != ".safetensors":
        raise ValueError(f"{path}: out names one file, which must end in .safetensors")


class FileStore:
    """Writes a safetensors file, which appears only when it is whole.

    Its header needs the number of stimuli, which may be unknown. So the batches first go to an unnamed spool file.
    """

    def __init__(self, path: Path, identity: Identity, overwrite: bool | None) -> None:
        """`overwrite` says which earlier extraction may be replaced: True any, False none, None the same model's."""
        self.path = path
        self.identity = identity
        self.overwrite = overwrite
        #: It also gives the layers' order, widths and types. It is empty until the first batch has run.
        self.first_batch: Rows = {}
        self._check_replaceable()

        path.parent.mkdir(parents=True, exist_ok=True)
        drafts.remove_abandoned(path.parent)
        self.spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self.batch_sizes: list[int] = []

    def _check_replaceable(self) -> None:
        """Raises an error if the path holds a file that may not be overwritten."""
        if not self.path.exists():
            return
        stored = StoredFile.open(self.path)
        if self.overwrite is False:
            raise FileExistsError(
                f"{self.path} holds {stored.model_description}, and would be overwritten; choose another out"
            )
        if self.overwrite or stored.metadata.get("weights") == self.identity.checksum:
            return

        # The checksums of one model may differ too, if it has an unused part, such as a head, that gets random weights
        # at each load. So the first batch's rows are compared with the file's, when `add` calls this again.
        if self.first_batch and not stored.begins_with(self.first_batch):
            raise FileExistsError(
                f"{self.path} holds {stored.model_description}, and would be overwritten by {self.identity.name} "
                f"({self.identity.revision}); choose another out, or give overwrite=True"
            )

    def add(self, batch: Rows) -> None:
        if not self.first_batch:
            self.first_batch = batch
            self._check_replaceable()
        self.spool.writelines(batch[name].tobytes() for name in self.first_batch)
        first_layer = next(iter(batch.values()))
        self.batch_sizes.append(len(first_layer))

    def _header(self, ids: list[str] | None, extraction: Extraction) -> dict[str, Any]:
        metadata = MAKER | {
            "model": extraction.model,
            "revision": extraction.revision,
            "weights": self.identity.checksum,
            "dtype": extraction.dtype,
            "pooling": json.dumps(extraction.pooling),
            "order": json.dumps(list(self.first_batch)),
        }
        if ids:
            metadata["ids"] = json.dumps(ids)

        header: dict[str, Any] = {"__metadata__": metadata}
        count = sum(self.batch_sizes)
        start = 0
        for name, rows in self.first_batch.items():
            end = start + count * rows[0].nbytes
            shape = [count, rows.shape[1]]
            header[name] = {"dtype": f"F{8 * rows.itemsize}", "shape": shape, "data_offsets": [start, end]}
            start = end
        return header

    def _copy_layers(self, file: IO[bytes]) -> None:
        """Reorders the data: the spool has them batch by batch, and `file` gets them layer by layer."""
        row_bytes_by_layer = [rows[0].nbytes for rows in self.first_batch.values()]
        stimulus_bytes = sum(row_bytes_by_layer)

        row_bytes_of_earlier_layers = 0
        for row_bytes in row_bytes_by_layer:
            batch_offset = 0
            for batch_size in self.batch_sizes:
                self.spool.seek(batch_offset + batch_size * row_bytes_of_earlier_layers)
                file.write(self.spool.read(batch_size * row_bytes))
                batch_offset += batch_size * stimulus_bytes
            row_bytes_of_earlier_layers += row_bytes

    def finish(self, ids: list[str] | None, extraction: Extraction) -> Rows:
        header = self._header(ids, extraction)
        text = json.dumps(header).encode()
        # Spaces fill the header up to a multiple of `LENGTH_BYTES`, which aligns the data.
        text += b" " * (-len(text) % LENGTH_BYTES)

        with drafts.draft_of(self.path) as file:
            file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
            self._copy_layers(file)
            file.flush()
            os.fsync(file.fileno())

            draft = Path(file.name)
            # A memory map stays valid when its file is renamed.
            layers = StoredFile(draft, header, data_start=LENGTH_BYTES + len(text)).layers()
            if not drafts.publish_if_new(draft, self.path):
                # The file exists. It may be one that another process has written since the last check.
                self._check_replaceable()
                draft.replace(self.path)
        return layers

    def close(self) -> None:
        self.spool.close()
