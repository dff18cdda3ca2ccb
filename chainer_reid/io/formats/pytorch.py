"""PyTorch's .pt format, through its unpickler that builds only tensors and plain values."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from packaging.version import Version

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import (
    MAX_KEYS,
    check_array_size,
    check_size_limit,
    translate_errors,
)
from chainer_reid.io.formats.extras import import_extra
from chainer_reid.io.formats.interface import ArrayReaders, mark_widened

_FORMAT_NAME = "a PyTorch"

#: In earlier versions a file can run code in spite of ``weights_only``.
_MIN_VERSION = (2, 6)


def parse_pytorch(path: Path) -> ArrayReaders:
    """List the values. A nested key is ``query/ids``, and a tuple's first item ``item1``."""
    torch = import_extra(path, "torch", "torch")
    if Version(str(torch.__version__)).release[:2] < _MIN_VERSION:
        raise FileError(
            path,
            f"is not read with torch {torch.__version__}, in which a file can run code; "
            "upgrade it with: pip install 'torch>=2.6'",
        )
    with translate_errors(path, _FORMAT_NAME):
        check_size_limit(path, _count_stored_bytes(path), "tensors")
        try:
            content = torch.load(str(path), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise FileError(
                path,
                "is damaged, or contains objects other than tensors and plain values, such as "
                "NumPy arrays. They are never read because they can run code; save tensors, or "
                "use numpy.savez",
            ) from None
        if isinstance(content, tuple):
            content = {f"item{number}": item for number, item in enumerate(content, 1)}
        readers: ArrayReaders = {}
        for count, (key, value) in enumerate(_flatten(content, ""), 1):
            if count > MAX_KEYS:
                raise FileError(path, f"is over the limit of {MAX_KEYS} keys")
            readers[key] = partial(_convert_value, path, torch, key, value)
    return readers


def _count_stored_bytes(path: Path) -> int:
    """``torch.load`` reads all tensors at once."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _flatten(value: object, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from _flatten(item, f"{key}/{name}" if key else str(name))
    else:
        yield key, value


def _convert_value(path: Path, torch: ModuleType, key: str, value: Any) -> np.ndarray:
    try:
        is_sequence = isinstance(value, (list, tuple)) and len(value) > 0
        if is_sequence and all(map(torch.is_tensor, value)):
            value = _join_tensors(path, torch, value)
        if not torch.is_tensor(value):
            has_rows = is_sequence and isinstance(value[0], (list, tuple))
            # NumPy would round large integers to floats, or turn numbers into strings.
            return np.array(value, None if has_rows else object)
        check_array_size(path, tuple(value.shape), value.element_size())  # it may be expanded
        value = value.detach()
        if value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.float16:
            name, epsilon = str(value.dtype).removeprefix("torch."), torch.finfo(value.dtype).eps
            return mark_widened(value.float().numpy(), name, epsilon)
        return value.numpy()
    except FileError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise FileError(path, f"{key or 'its content'} is not one array ({error})") from None


def _join_tensors(path: Path, torch: ModuleType, tensors: Any) -> Any:
    """Stack items, or concatenate batches. A vector of integers is a batch of labels."""
    first = tensors[0]
    check_array_size(path, (sum(tensor.numel() for tensor in tensors),), first.element_size())
    is_embedding = first.ndim == 1 and (first.is_floating_point() or first.dtype == torch.uint8)
    return (torch.stack if first.ndim == 0 or is_embedding else torch.cat)(list(tensors))
