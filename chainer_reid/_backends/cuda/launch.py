"""Compilation and launch of the kernels in ``kernels/``."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable
from importlib import resources
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from chainer_reid._core.arrays import import_cupy
from chainer_reid._core.partition import divide_up
from chainer_reid._distances import metrics, screening
from chainer_reid.protocols import pair_rule

#: Exact distances must round as on the CPU, so no multiply-add may be fused implicitly.
COMPILER_OPTIONS = ("--fmad=false", "--std=c++17")

BLOCK_SIZE = 256
SEGMENT_SIZE = 32 * BLOCK_SIZE  #: tile columns that one block screens
SCAN_LENGTH = 1024  #: columns that one group of threads validates
MAX_SHARED_K = BLOCK_SIZE  #: up to this k, a top-k list is in shared memory

#: The kernel id of a source that is a distance matrix.
MATRIX_KERNEL = -1

_CONSTANTS = {
    "BLOCK_SIZE": BLOCK_SIZE,
    "SEGMENT_SIZE": SEGMENT_SIZE,
    "SCAN_LENGTH": SCAN_LENGTH,
    "MAX_SHARED_K": MAX_SHARED_K,
    "MATRIX_KERNEL": MATRIX_KERNEL,
    **{
        name: value
        for module in (metrics, screening, pair_rule)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, (int, float))
    },
}
_C_TYPES = {"e": "Half", "f": "float", "d": "double"}


class Specialization(NamedTuple):
    """The compile-time parameters of a file of kernels. Elements are NumPy type characters."""

    query_element: str = "f"
    gallery_element: str = "f"
    kernel_id: int = metrics.SQUARED_EUCLIDEAN_KERNEL
    label_size: int = 8


def _read_source(file_name: str) -> str:
    """Return a file with its includes expanded, so that CuPy's cache key covers them."""
    text = (resources.files(__package__) / "kernels" / file_name).read_text("utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _read_source(match[1]), text)


def build_kernel_source(file_stem: str, specialization: Specialization) -> str:
    definitions = _CONSTANTS | {
        "QUERY_ELEMENT": _C_TYPES[specialization.query_element],
        "GALLERY_ELEMENT": _C_TYPES[specialization.gallery_element],
        "KERNEL_ID": specialization.kernel_id,
        "LABEL": "int" if specialization.label_size == 4 else "Index",
    }
    header = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
    return header + _read_source(f"{file_stem}.cu")


@functools.cache
def _load_module(cupy: ModuleType, file_stem: str, specialization: Specialization) -> Any:
    return cupy.RawModule(
        code=build_kernel_source(file_stem, specialization), options=COMPILER_OPTIONS
    )


@functools.cache
def _load_kernel(
    cupy: ModuleType, device_id: int, name: str, specialization: Specialization
) -> Callable[..., None]:
    file_stem, function_name = name.split(".")
    return _load_module(cupy, file_stem, specialization).get_function(function_name)


def _append_words(value: Any, words: list[int]) -> list[int]:
    """Flatten a struct's fields into 64-bit words."""
    if isinstance(value, tuple):
        for field in value:
            _append_words(field, words)
    elif value is None or isinstance(value, int):
        words.append(value or 0)
    elif isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
    else:
        words.append(value.data.ptr)
    return words


@functools.cache
def _get_struct_dtype(word_count: int) -> np.dtype[Any]:
    return np.dtype([("words", np.int64, (word_count,))])


def _convert_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        words = _append_words(value, [])
        return np.array(words, np.int64).view(_get_struct_dtype(len(words)))
    if value is None or isinstance(value, int):
        return np.int64(value or 0)
    return np.float64(value) if isinstance(value, float) else value


def count_blocks(item_count: int, threads_per_item: int = 1) -> int:
    return divide_up(item_count * threads_per_item, BLOCK_SIZE)


def launch_kernel(
    name: str,
    grid: int | tuple[int, int],
    *arguments: Any,
    specialization: Specialization = Specialization(),  # noqa: B008 (it is immutable)
) -> None:
    """Launch ``file.function`` on the current device and stream, unless the grid is empty.

    An argument is a device array, a Python int or float, None for a null pointer, or a tuple of
    those for a struct.
    """
    grid = grid if isinstance(grid, tuple) else (grid, 1)
    if all(grid):
        cupy = import_cupy()
        kernel = _load_kernel(cupy, cupy.cuda.runtime.getDevice(), name, specialization)
        kernel(grid, (BLOCK_SIZE,), tuple(map(_convert_argument, arguments)))
