"""Turns arrays, tensors and tables into the NumPy arrays that the native module takes.

PyTorch, CuPy and pandas are looked up in `sys.modules` and never imported: a caller who has their objects has
imported them already.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: NumPy's kinds of real numbers: floats, signed and unsigned integers, and bools.
REAL_KINDS = "fiub"
PLAIN_DTYPES = frozenset(map(np.dtype, (np.float16, np.float32, np.float64)))


def is_plain_array(values: Any) -> bool:
    """Whether the native module takes this as it is. Most inputs are such, and need no look at other types."""
    return type(values) is np.ndarray and values.dtype in PLAIN_DTYPES and values.flags.aligned


def on_host(values: Any) -> Any:
    """Brings a CuPy array or a tensor to host memory. Anything else is returned as it is."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(values, cupy.ndarray):
        return values.get()

    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        return values.detach().cpu().resolve_neg()
    return values


def is_frame(values: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.DataFrame)


def index_labels(values: Any) -> list[str] | None:
    """The index of a DataFrame or a Series as texts. None for pandas' default index, and for other objects."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(values, pandas.DataFrame | pandas.Series):
        return None

    is_default = not values.index.name and values.index.equals(pandas.RangeIndex(len(values)))
    return None if is_default else [str(label) for label in values.index]


def as_array(name: str, values: Any) -> NDArray[Any]:
    """The values as a NumPy array of floats. `name` is for messages.

    NumPy has no bfloat16, so that type comes out as int16 with the same bits. Real integers are converted to float64,
    so int16 always means bfloat16. Floats in host memory are not copied, if NumPy can view them as they are.
    """
    if is_plain_array(values):
        return np.asarray(values)
    values = on_host(values)
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values")
    if is_frame(values) and all(dtype.kind in REAL_KINDS for dtype in values.dtypes):
        values = _frame_numbers(values)

    dtype = str(getattr(values, "dtype", ""))
    if dtype == "torch.bfloat16":
        return np.asarray(values.view(sys.modules["torch"].int16))
    if dtype.startswith("torch.float8"):
        return np.asarray(values.float())
    if dtype == "bfloat16":
        return np.asarray(values).view(np.int16)
    return _as_floats(name, values)


def _frame_numbers(frame: Any) -> Any:
    has_one_numpy_type = frame.dtypes.nunique() == 1 and isinstance(frame.dtypes.iloc[0], np.dtype)
    if has_one_numpy_type:
        return frame.to_numpy()
    # Without float64, the array would hold objects if the frame mixes bools and numbers, or has nullable types.
    return frame.to_numpy(np.float64, na_value=np.nan)


def _as_floats(name: str, values: Any) -> NDArray[Any]:
    """An aligned array in the machine's byte order. Floats of up to 64 bits keep their type, and others get float64."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is no array; if its items differ in length, pad them and give a mask") from error
    if array.dtype.kind not in REAL_KINDS:
        type_name = type(values).__name__
        raise ValueError(f"{name} is a {type_name} that holds {array.dtype}, not real numbers; give a dense array")

    keeps_type = array.dtype.kind == "f" and array.itemsize <= 8
    in_native_byte_order = f"=f{array.itemsize}"
    return np.require(array, in_native_byte_order if keeps_type else np.float64, ["ALIGNED"])


def as_layer(name: str, values: Any) -> NDArray[Any]:
    """As `as_array`, for an array that must have samples and features."""
    array = as_array(name, values)
    if array.ndim < 2:
        raise ValueError(f"{name} has shape {array.shape}, and a layer needs samples × features")
    return array


def as_numbers(name: str, values: Any, ndim: int) -> NDArray[np.float64]:
    """A small argument, such as a bandwidth, in float64."""
    values = on_host(values)
    array = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=np.float64)
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} axes; its shape is {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array
