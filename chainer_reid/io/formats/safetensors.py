"""The safetensors format. It has no strings, so lists in its JSON metadata are arrays too."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

import numpy as np

from chainer_reid.io.formats.checks import check_array_size, check_size_limit, translate_errors
from chainer_reid.io.formats.extras import import_extra
from chainer_reid.io.formats.interface import ArrayReaders, mark_widened

_FORMAT_NAME = "a safetensors"
_BFLOAT16_EPSILON = 2.0**-7
_ITEM_SIZES = {"16": 2, "32": 4, "64": 8}


def parse_safetensors(path: Path) -> ArrayReaders:
    """List the tensors and the metadata."""
    library = import_extra(path, "safetensors", "safetensors")

    def read(key: str) -> np.ndarray:
        with translate_errors(path, _FORMAT_NAME), library.safe_open(str(path), "numpy") as file:
            tensor = file.get_slice(key)
            shape, dtype_name = tuple(tensor.get_shape()), tensor.get_dtype()
            check_array_size(path, shape, _ITEM_SIZES.get(dtype_name[-2:], 1))
            if dtype_name != "BF16":
                return file.get_tensor(key)
            # NumPy has no bfloat16, so the library gives its bytes only with the entire file's.
            check_size_limit(path, path.stat().st_size, "tensors beside one of bfloat16")
            content = dict(library.deserialize(path.read_bytes()))[key]["data"]
            bits = np.left_shift(np.frombuffer(content, "<u2"), 16, dtype=np.uint32)
            return mark_widened(bits.view(np.float32).reshape(shape), "bfloat16", _BFLOAT16_EPSILON)

    with translate_errors(path, _FORMAT_NAME), library.safe_open(str(path), "numpy") as file:
        metadata, keys = file.metadata() or {}, file.keys()
    readers: ArrayReaders = {key: partial(read, key) for key in keys}
    for key, text in sorted(metadata.items()):
        if text.startswith("[") and key not in readers:
            readers[key] = partial(_parse_list, path, text)
        else:
            readers[f"@{key}"] = partial(np.array, text)
    return readers


def _parse_list(path: Path, text: str) -> np.ndarray:
    with translate_errors(path, _FORMAT_NAME):
        return np.array(json.loads(text), object)
