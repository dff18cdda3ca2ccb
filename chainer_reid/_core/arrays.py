"""Array types, and conversion from other frameworks. Neither CuPy nor PyTorch is imported early."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cupy import ndarray as DeviceArray
else:
    DeviceArray = "cupy.ndarray"

HostArray = NDArray[Any]
IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
#: An array on either kind of device.
Array = Union[HostArray, DeviceArray]

#: A user's array before validation: a list, a Variable, or an array of any framework.
ArrayLike = Any

_DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def get_array_module(array: object) -> ModuleType:
    """Return ``cupy`` for a CuPy array, and ``numpy`` for anything else."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: ArrayLike) -> HostArray:
    """Return a CuPy array as a NumPy array, and anything else as it is."""
    return array if get_array_module(array) is np else array.get()


def unwrap_variable(value: ArrayLike) -> ArrayLike:
    """Return the array of a Chainer Variable, and anything else as it is."""
    return value.array if hasattr(value, "creator_node") else value


def _is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def get_cuda_device_id(value: ArrayLike) -> int | None:
    """Return the number of the GPU that holds an array of any framework, or None."""
    if isinstance(value, np.ndarray):
        return None
    if get_array_module(value) is not np:
        return value.device.id
    try:
        device_type, device_id = value.__dlpack_device__()
    except (AttributeError, BufferError, ValueError):  # no DLPack, or a device that it cannot name
        return None
    return device_id if device_type in _DLPACK_CUDA_DEVICE_TYPES else None


def import_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            "an array on a GPU needs CuPy: pip install 'cupy-cuda12x<15' or 'cupy-cuda13x<15'"
        ) from error


def _needs_float32(dtype: object) -> bool:
    """Whether this is bfloat16 or float8, of any framework. NumPy and CuPy have neither."""
    return any(name in str(dtype) for name in ("bfloat16", "float8"))


def _get_first_part(value: ArrayLike) -> ArrayLike:
    """Return the first array of a list of batches or rows, and anything else as it is."""
    return unwrap_variable(value[0] if isinstance(value, (list, tuple)) and value else value)


def _join_parts(parts: Sequence[ArrayLike]) -> Array:
    """Concatenate a list of batches, or stack a list of rows."""
    arrays = [import_array(part) for part in parts]
    if len(set(map(get_cuda_device_id, arrays))) > 1:
        raise ValueError("its entries are on different devices; move them to one")
    xp, shapes = get_array_module(arrays[0]), list(map(np.shape, arrays))
    first_axis = int(len(shapes[0]) > 1)  # batches may differ in length
    for index, shape in enumerate(shapes):
        if shape[first_axis:] != shapes[0][first_axis:]:
            raise ValueError(f"entry {index} has shape {shape}, but entry 0 has {shapes[0]}")
    with use_device(arrays[0]):
        return xp.concatenate(arrays) if first_axis else xp.stack(arrays)


def import_array(value: ArrayLike) -> ArrayLike:
    """Return another framework's array as a NumPy or CuPy array that shares its memory.

    bfloat16 and float8 are copied to float32, and a list of batches or of rows is joined. A value
    that is no such array is returned as it is.
    """
    value = unwrap_variable(value)
    if isinstance(value, np.ndarray):
        is_extension_type = value.dtype.type.__module__ == "ml_dtypes"  # as from a JAX array
        return value.astype(np.float32) if is_extension_type else value
    if get_array_module(value) is not np:
        return value
    if isinstance(value, (list, tuple)):
        return _join_parts(value) if getattr(_get_first_part(value), "ndim", 0) else value
    is_tensor = _is_torch_tensor(value)
    value = value.detach() if is_tensor else value
    if _needs_float32(getattr(value, "dtype", None)):
        value = value.float() if is_tensor else value.astype(np.float32)
    device_id = get_cuda_device_id(value)
    if device_id is not None:
        cupy = import_cupy()
        with cupy.cuda.Device(device_id):
            return cupy.from_dlpack(value)
    if is_tensor:
        return value.cpu().numpy()
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return value


def select_indices(array: HostArray, indices: IndexArray | None, axis: int = 0) -> HostArray:
    """Return these entries along ``axis``, or with None the whole array."""
    return array if indices is None else array.take(indices, axis)


@contextmanager
def use_device(*values: ArrayLike) -> Iterator[None]:
    """Make the GPU of the first value on one current, with PyTorch's stream if it is a tensor."""
    for value in map(_get_first_part, values):
        device_id = get_cuda_device_id(value)
        if device_id is not None:
            break
    else:
        yield
        return
    cuda = import_cupy().cuda
    with cuda.Device(device_id):
        if not _is_torch_tensor(value):
            yield
            return
        pointer = sys.modules["torch"].cuda.current_stream(device_id).cuda_stream
        cupy_arrays_ready = cuda.get_current_stream().record()
        with cuda.ExternalStream(pointer, device_id) as stream:
            stream.wait_event(cupy_arrays_ready)
            yield
            stream.synchronize()  # the results are CuPy arrays, to be used on CuPy's stream


def as_contiguous_float(array: Array) -> Array:
    """Return ``array`` as C-contiguous float32 or float64 with the same values."""
    xp = get_array_module(array)
    array = xp.ascontiguousarray(array, get_float_dtype(array.dtype))
    if xp is np:
        array = array.view()
        array.flags.writeable = False  # or Numba would compile each kernel twice
    return array


def get_float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 if it can represent every value of ``dtype``, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def promote_to_float32(array: Array) -> Array:
    """Return floats in C order, with float16 converted to float32."""
    return array.astype(np.promote_types(array.dtype, np.float32), "C", copy=False)
