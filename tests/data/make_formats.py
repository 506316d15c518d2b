"""Write formats/: the same values as many packages save them. It needs all that it imports, pyarrow and h5netcdf."""

import json
import os
from collections import OrderedDict
from pathlib import Path
from typing import Any

import h5py
import hdf5storage
import netCDF4
import numpy as np
import pandas as pd
import rsatoolbox
import safetensors.torch
import scipy.io
import scipy.sparse
import torch
import xarray as xr
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

IDS = [f"stim{k}" for k in range(10)]


class Command:
    """Would leave a file behind if a reader ran it."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return os.system, ("touch executed",)


def pickles(folder: Path, x: NDArray[np.float64]) -> None:
    tensor = torch.tensor(x)
    torch.save({"c": x, "f": np.asfortranarray(x), "n": np.int64(3), "loss": np.float32(0.5)}, folder / "numpy.pt")
    torch.save({"c": x, "f": np.asfortranarray(x)}, folder / "numpy-5.pt", pickle_protocol=5)
    torch.save({"buffer": torch.nn.Buffer(tensor), "negative": torch._neg_view(-tensor)}, folder / "wrapped.pt")
    np.save(folder / "pickled.npy", np.array({"fc": x, "ids": np.array(IDS, dtype=object)}))
    np.savez(folder / "dates.npz", fc=x, days=np.arange(10).astype("M8[D]"))
    torch.serialization.set_crc32_options(False)
    torch.save(tensor, folder / "no-crc.pt")
    torch.serialization.set_crc32_options(True)
    old = folder / "python-2.npy"
    np.save(old, x.astype("<f4"))
    old.write_bytes(old.read_bytes().replace(b"(10, 6), }  ", b"(10L, 6L), }").replace(b"<f4", b"=f4"))


def containers(folder: Path, x: NDArray[np.float64]) -> None:
    with h5py.File(folder / "groups.h5", "w") as file:
        file["net/plain"] = x.astype(">f4")
        file.create_dataset("net/chunked", data=x, chunks=(3, 4), compression="gzip", shuffle=True, fletcher32=True)
        file["ids"] = IDS
    with h5py.File(folder / "newer.hdf5", "w", libver="v110") as file:
        file.create_dataset("half", data=x.astype("f2"), compression="lzf", maxshape=(None, 6))
    with h5py.File(folder.parent / "latest.h5", "w", libver="latest") as file:
        file.create_dataset("fc", data=x, compression="gzip")
    cells = np.empty(1, dtype=object)
    cells[0] = x
    variables = {"fc": x, "net": {"small": x.astype("i1"), "rate": 0.5}, "cells": cells, "ids": np.array(IDS, object)}
    scipy.io.savemat(folder / "v6.mat", variables)
    scipy.io.savemat(folder / "v7.mat", variables, do_compression=True)
    hdf5storage.savemat(str(folder / "v73.mat"), variables, truncate_existing=True, store_python_metadata=False)
    frame = pd.DataFrame(x, IDS).add_prefix("u")
    frame.assign(outside=np.nan, imageID=range(50, 60)).to_parquet(folder / "wide.parquet", row_group_size=4)
    vectors = pd.DataFrame({"id": IDS, "n_tokens": range(3, 13), "embedding": list(x.astype("f4"))})
    vectors.to_parquet(folder / "vectors.parquet", compression="zstd")
    frame.to_csv(folder / "packed.csv.gz", compression={"method": "gzip", "mtime": 0})
    for number, name in enumerate("ab"):
        safetensors.torch.save_file({name: torch.tensor(x)}, folder / f"sharded-{number}.safetensors")
    index = {"weight_map": {name: f"sharded-{number}.safetensors" for number, name in enumerate("ab")}}
    (folder / "sharded.safetensors.index.json").write_text(json.dumps(index))


def narrow_types(root: Path) -> None:
    """Every byte under each type, and what PyTorch makes of it."""
    names = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "uint16", "uint32"]
    tensors = {name: torch.arange(256).to(torch.uint8).view(getattr(torch, name)).reshape(8, -1) for name in names}
    torch.save(
        {name: {"stored": tensor, "wide": tensor.double()} for name, tensor in tensors.items()}, root / "narrow.pt"
    )


def rdms(folder: Path, x: NDArray[np.float64]) -> None:
    """Two RDMs of x, named V1 and IT. Where stimuli have names, they are in reverse."""
    folder.mkdir(exist_ok=True)
    structs = np.array(
        [(squareform(pdist(x)), name, [0.0, 0.5, 1.0]) for name in ("V1", "IT")],
        dtype=[("RDM", object), ("name", object), ("color", object)],
    )
    scipy.io.savemat(folder / "structs.mat", {"RDMs": structs})
    options = {"truncate_existing": True, "store_python_metadata": False}
    hdf5storage.savemat(str(folder / "structs-73.mat"), {"RDMs": structs}, **options)
    named = rsatoolbox.rdm.RDMs(
        np.stack([pdist(x[::-1])] * 2), rdm_descriptors={"roi": ["V1", "IT"]}, pattern_descriptors={"conds": IDS[::-1]}
    )
    named.save(str(folder / "rsatoolbox.hdf5"), overwrite=True)


def packed(folder: Path, x: NDArray[np.float64]) -> None:
    """Missing and packed values. decoded.npz has each as xarray reads it, or netCDF4 for the default fill."""
    folder.mkdir(exist_ok=True)
    holes = x / 7
    holes[3, 4] = np.nan
    encodings: dict[str, dict[str, Any]] = {
        "double": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 2.0, "_FillValue": -32767},
        "single": {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(2), "_FillValue": -1},
        "unsigned": {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.12, "add_offset": -15.0, "_FillValue": -1},
        "filled": {"dtype": "f4", "_FillValue": -9999},
        "missing": {"missing_value": -9999.0, "_FillValue": None},
        "nan": {},
    }
    dataset = xr.Dataset({name: (("sample", "feature"), holes) for name in encodings})
    dataset.to_netcdf(folder / "netcdf4.nc", engine="netcdf4", encoding=encodings)
    dataset.to_netcdf(folder / "h5netcdf.nc4", engine="h5netcdf", encoding=encodings)
    dataset.to_netcdf(folder / "classic.nc", engine="scipy", encoding=encodings, unlimited_dims=["sample"])
    with h5py.File(folder / "h5py.h5", "w") as file:
        lists = file.create_dataset("lists", data=x.astype(">i2"))
        lists.attrs.update(scale_factor=[0.5], add_offset=[1.0], missing_value=x[0, :2].astype("i2"))
        unwritten = file.create_dataset("unwritten", (10, 6), "f4", chunks=(2, 4), fillvalue=-9999)
        unwritten[:4] = x[:4]
        unwritten.attrs["_FillValue"] = -9999.0
    decoded: dict[str, Any] = {}
    for path in sorted(folder.glob("*.[nh][c5]*")):
        options: dict[str, Any] = {"engine": "h5netcdf", "phony_dims": "sort"} if path.suffix == ".h5" else {}
        decoded |= {f"{path.stem}_{name}": array.values for name, array in xr.load_dataset(path, **options).items()}
    with netCDF4.Dataset(folder / "default.nc", "w") as file:
        file.createDimension("sample", 10)
        file.createDimension("feature", 6)
        variable = file.createVariable("fill", "f4", ("sample", "feature"))
        variable[:4] = x[:4]
        file.createVariable("unwritten_scalar", "i4")
        decoded["default_fill"] = variable[:].filled(np.nan)
    np.savez_compressed(folder.parent / "decoded.npz", **decoded)


def coordinates(folder: Path, x: NDArray[np.float64]) -> None:
    """x with named axes, and with its rows in reverse."""
    folder.mkdir(exist_ok=True)
    labels_by_axis = {
        "sample": IDS[::-1],
        "time": np.arange(3) * 0.1 + 0.1,
        "stimulus_id": ("sample", np.array(IDS[::-1], "S")),
        "run": ("sample", np.arange(10) // 5),
        "place": (("sample", "feature"), x[:, :2]),
        "subject": 3,
    }
    array = xr.DataArray(x[::-1].reshape(10, 3, 2), dims=["sample", "time", "feature"], coords=labels_by_axis)
    array.to_netcdf(folder / "netcdf4.nc", engine="netcdf4")
    array.to_netcdf(folder / "h5netcdf.nc", engine="h5netcdf")
    array.to_netcdf(folder / "classic.nc", engine="scipy")
    with h5py.File(folder / "h5py.h5", "w") as file:
        values = file.create_dataset("values", data=array.values)
        for axis, name in (0, "sample"), (2, "feature"):
            values.dims[axis].label = name
        for axis, name, labels in (0, "stimulus_id", IDS[::-1]), (1, "time", np.array([0.1, 0.2, 0.3], "f4")):
            file[name] = labels
            file[name].make_scale()
            values.dims[axis].attach_scale(file[name])


def layouts(folder: Path, x: NDArray[np.float64]) -> None:
    """x in HDF5's rarer layouts and types."""
    folder.mkdir(exist_ok=True)
    for version in "v110", "latest":
        with h5py.File(folder / f"unlimited-{version}.h5", "w", libver=version) as file:
            for name, compression in ("plain", None), ("gzip", "gzip"), ("lzf", "lzf"):
                file.create_dataset(name, data=x, maxshape=(None, None), chunks=(4, 4), compression=compression)
            file.create_dataset("bounded", data=x, maxshape=(20, 20), chunks=(4, 4), compression="gzip")
    with h5py.File(folder / "types.h5", "w") as file:
        file.create_dataset("rows", (10,), np.dtype(("f4", (6,))))[...] = x
        file.create_dataset("gzip", (10,), np.dtype((">i2", (2, 3))), compression="gzip")[...] = x.reshape(10, 2, 3)
        fields = [("id", h5py.string_dtype()), ("vector", "f8", (6,))]
        file["records"] = np.array(list(zip(IDS, x, strict=True)), fields)
        bfloat = h5py.h5t.IEEE_F32LE.copy()
        bfloat.set_fields(15, 7, 8, 0, 7)
        bfloat.set_precision(16)
        bfloat.set_size(2)
        h5py.Dataset(h5py.h5d.create(file.id, b"bfloat", bfloat, h5py.h5s.create_simple(x.shape)))[...] = x


def checksums(folder: Path, x: NDArray[np.float64]) -> None:
    """Files whose checksums cover pages and indexes."""
    folder.mkdir(exist_ok=True)
    frame = pd.DataFrame(x).add_prefix("u").assign(id=[f"stimulus-{k}" for k in range(10)])
    plain = {"use_dictionary": False, "compression": None, "write_statistics": False}
    frame.to_parquet(folder / "pages.parquet", write_page_checksum=True, **plain)
    for name, rows, most_rows in ("fixed", 10, 10), ("fixed-paged", 180, 180), ("extensible", 50, None):
        with h5py.File(folder / f"{name}.h5", "w", libver="v110") as file:
            values = np.tile(x, (rows // 10, 1)).astype("f4")
            file.create_dataset("fc", data=values, chunks=(1, 1), maxshape=(most_rows, 6))


def large(folder: Path, _: NDArray[np.float64]) -> None:
    """Chunks that are large for a small memory budget, in small files."""

    def steps(rows: int, columns: int) -> NDArray[np.float64]:
        return (np.outer(np.arange(rows) // 50, 1 + np.arange(columns) // 16) % 11).astype(np.float64)

    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "one-chunk.h5", "w") as file:
        values = steps(500, 16).repeat(40, 0).repeat(32, 1).astype("f4")
        file.create_dataset("fc", data=values, chunks=values.shape, compression=9)
    x = steps(1500, 61)
    for name, has_fletcher in ("adler", False), ("fletcher", True):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("fc", data=x, chunks=x.shape, compression="gzip", fletcher32=has_fletcher)
    for version in "earliest", "latest":
        with h5py.File(folder / f"{version}.h5", "w", libver=version) as file:
            layouts: dict[str, dict[str, object]] = {
                "gzip": {},
                "all": {"shuffle": True, "fletcher32": True},
                "lzf": {"compression": "lzf"},
                "edges": {"chunks": (1100, 40)},
                "columns": {"chunks": (1500, 7)},
                "growing": {"chunks": (1000, 50), "maxshape": (None, 61)},
                "unlimited": {"chunks": (1000, 70), "maxshape": (None, None)},
                "scale-offset": {"scaleoffset": 0},
            }
            for name, options in layouts.items():
                file.create_dataset(name, data=x, **{"chunks": x.shape, "compression": "gzip", **options})
            # NetCDF's order of filters.
            filters = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            filters.set_chunk(x.shape)
            filters.set_fletcher32()
            filters.set_shuffle()
            filters.set_deflate()
            space = h5py.h5s.create_simple(x.shape)
            h5py.Dataset(h5py.h5d.create(file.id, b"checksum-first", h5py.h5t.IEEE_F64LE, space, filters))[...] = x


def links(folder: Path, x: NDArray[np.float64]) -> None:
    """sound.h5 leads to x in other files. Nothing in broken.h5 can be read."""
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "target.h5", "w") as file:
        file["fc"] = x
        file["net/alias"] = h5py.SoftLink("/fc")
    (folder / "values.bin").write_bytes(bytes(16) + x.tobytes())
    with h5py.File(folder / "sound.h5", "w", libver="v110") as file:
        file["dataset"] = h5py.ExternalLink("target.h5", "/fc")
        file["group"] = h5py.ExternalLink("target.h5", "/net")
        file["moved"] = h5py.ExternalLink("/elsewhere/target.h5", "/fc")
        file["alias"] = h5py.SoftLink("/dataset")
        file["about/stimuli"] = IDS
        file["ids"] = h5py.SoftLink("about/stimuli")
        file["loop"] = h5py.ExternalLink("sound.h5", "/")
        file.create_dataset("raw", x.shape, x.dtype, external=[("values.bin", 16, x.nbytes)])
    with h5py.File(folder / "broken.h5", "w") as file:
        file["old/dangling"] = h5py.SoftLink("/nowhere")
        file["old/circle"] = h5py.SoftLink("circle")
        file["no_file"] = h5py.ExternalLink("gone.h5", "/fc")
        file["no_path"] = h5py.ExternalLink("target.h5", "/gone")
        file["circle"] = h5py.ExternalLink("broken.h5", "/circle")
        file.create_dataset("no_raw", x.shape, x.dtype, external="gone.bin")
        file.create_dataset("pieces", x.shape, x.dtype, external=[("values.bin", 0, 240), ("values.bin", 240, 240)])
        layout = h5py.VirtualLayout(x.shape, x.dtype)
        layout[:] = h5py.VirtualSource("target.h5", "fc", x.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("ragged", (10,), h5py.vlen_dtype("f4"))
        file.create_dataset("scales", data=x).attrs["scale_factor"] = [1.0, 2.0]


def excessive(folder: Path, x: NDArray[np.float64]) -> None:
    """Small files that claim more than any machine has."""
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "shape.h5", "w") as file:
        file.create_dataset("fc", (2**40, 2**20), "f4", chunks=(1, 8))
    with h5py.File(folder / "paths.h5", "w", libver="v110") as file:
        group = file.create_group(None)
        for _ in range(12):
            outer = file.create_group(None)
            outer.update(dict.fromkeys("abcd", group))
            group = outer
        file["top"] = group
    classic = folder / "shape.nc"
    xr.DataArray(x).to_netcdf(classic, engine="scipy")
    classic.write_bytes(classic.read_bytes().replace(b"dim_0\0\0\0\0\0\0\x0a", b"dim_0\0\0\0\x7f\0\0\0"))


def sparse(folder: Path, x: NDArray[np.float64]) -> None:
    folder.mkdir(exist_ok=True)
    dense = torch.tensor(x[:2, :2])
    tensors = {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "csc": dense.to_sparse_csc(),
        "bsr": dense.to_sparse_bsr((1, 1)),
        "bsc": dense.to_sparse_bsc((1, 1)),
        "parameter": torch.nn.Parameter(dense.to_sparse()),
    }
    torch.save(tensors, folder / "torch.pt")
    matrix = scipy.sparse.csr_matrix(x[:2])
    scipy.sparse.save_npz(folder / "csr.npz", matrix)
    scipy.sparse.save_npz(folder / "coo.npz", scipy.sparse.coo_array(matrix))
    np.save(folder / "pickled.npy", matrix)
    scipy.io.savemat(folder / "matlab.mat", {"fc": matrix})
    with h5py.File(folder / "anndata.h5", "w") as file:
        file.create_group("X").update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)


def pictures(folder: Path, x: NDArray[np.float64]) -> None:
    """The RDM of x beside square pictures, in colour and in grey."""
    folder.mkdir(exist_ok=True)
    colours = np.random.default_rng(1).integers(0, 256, (10, 10, 3), dtype="u1")
    stimuli = np.array([(colours, colours[..., 0] / 255)] * 2, dtype=[("pixels", object), ("image", object)])
    variables = {"images": squareform(pdist(x)), "stimuli": stimuli}
    scipy.io.savemat(folder / "v7.mat", variables, do_compression=True)
    hdf5storage.savemat(str(folder / "v73.mat"), variables, truncate_existing=True, store_python_metadata=False)


def numpy_arrays(root: Path, same: Path, x: NDArray[np.float64]) -> None:
    np.save(root / "clean.npy", x)
    np.save(root / "positive.npy", x > 0)
    np.save(same / "fortran.npy", np.asfortranarray(x.reshape(10, 2, 3)).astype("f4", order="F"))
    for dtype in [">f2", ">f8", "i1", ">i4", "i8"]:
        np.save(same / f"{dtype.replace('>', 'big-')}.npy", x.astype(dtype))
    extras: dict[str, Any] = {
        "labels": np.arange(10),
        "input_ids": np.ones((10, 4), int),
        "words": np.array(list("abcdefghij")),
    }
    np.savez(same / "stored.npz", a=x, b=np.asfortranarray(x), **extras)
    np.savez_compressed(same / "compressed.npz", a=x, b=np.asfortranarray(x).astype("i2"), **extras)


def torch_tensors(root: Path, same: Path, x: NDArray[np.float64]) -> None:
    tensor = torch.tensor(x)
    padded = torch.cat([torch.zeros(12, 3), torch.cat([torch.zeros(2, 6), tensor])], 1)
    torch.save(tensor.bfloat16(), same / "tensor.pt")
    layers = OrderedDict(view=padded[2:, 3:], transposed=tensor.T.contiguous().T, weight=torch.nn.Parameter(tensor))
    torch.save({"layers": layers, "states": [tensor.half(), tensor.long()], "epoch": 3}, same / "dict.pth")
    torch.save({7: tensor.float()}, same / "protocol-5.pt", pickle_protocol=5)
    torch.save({"payload": Command()}, root / "hostile.pt")
    torch.save(tensor, root / "legacy.pt", _use_new_zipfile_serialization=False)


def text_tables(same: Path, x: NDArray[np.float64]) -> None:
    np.savetxt(same / "savetxt.TXT", x, header="layer 3")
    pd.DataFrame(x).to_csv(same / "pandas.csv")
    pd.DataFrame(x).to_csv(same / "no-index.tsv", index=False, sep="\t")
    pd.DataFrame(x).assign(label=range(10)).to_csv(same / "german.CSV", index=False, sep=";", decimal=",")


def main() -> None:
    root = Path(__file__).with_name("formats")
    # Every file in this folder holds the values x.
    same = root / "same"
    same.mkdir(parents=True, exist_ok=True)
    x = np.random.default_rng(0).integers(-99, 99, size=(10, 6)).astype(float)

    numpy_arrays(root, same, x)
    torch_tensors(root, same, x)
    text_tables(same, x)
    pickles(same, x)
    containers(same, x)
    narrow_types(root)
    rdms(root / "rdms", x)
    # Each of these writes the folder of its name.
    for write in packed, coordinates, layouts, links, excessive, sparse, pictures, checksums, large:
        write(root / write.__name__, x)


if __name__ == "__main__":
    main()
