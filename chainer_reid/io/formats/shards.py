"""A directory of numbered .npy files, whose rows are concatenated in natural order."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import parse_field_name
from chainer_reid.io.formats.checks import check_size_limit
from chainer_reid.io.formats.interface import ArrayReaders
from chainer_reid.io.formats.npy import parse_npy

_NUMBER = re.compile(r"[0-9]+")
_NUMBERING = re.compile(r"[-_. ]*(shard|part|chunk|batch|rank|of)?[-_. ]*[0-9]+[-_. ]*", re.I)
_TOTAL = re.compile(r"of[-_]?([0-9]+)$")


def _get_numbers(path: Path) -> list[int]:
    return list(map(int, _NUMBER.findall(path.stem)))


def list_shards(directory: Path) -> dict[str, list[Path]]:
    """Return each series of files, by their name without its numbers."""
    series: dict[str, list[Path]] = {}
    for path in sorted(sorted(directory.glob("[!.]*.npy")), key=_get_numbers):
        if _NUMBER.search(path.stem):
            series.setdefault(_NUMBERING.sub("_", path.stem).strip("_"), []).append(path)
    return series


def parse_shards(directory: Path) -> ArrayReaders:
    """List one array per series. A single series is unnamed, unless its name has a role."""
    series = list_shards(directory)
    if not series:
        raise FileError(directory, "is a directory without numbered .npy files, such as 0.npy")
    readers: ArrayReaders = {
        name if len(series) > 1 or parse_field_name(name) else "": partial(_concatenate, paths)
        for name, paths in series.items()
    }
    for path in sorted(directory.glob("[!.]*.npy")):
        if not _NUMBER.search(path.stem):
            readers.setdefault(path.stem, partial(_map_array, path))
    return readers


def _map_array(path: Path) -> np.ndarray:
    return parse_npy(path)[""]()


def _concatenate(paths: list[Path]) -> np.ndarray:
    # Each map holds a file descriptor, and there can be more shards than descriptors.
    layouts = [(array.shape, array.dtype) for array in map(_map_array, paths)]
    first_shape, first_dtype = layouts[0]
    for path, (shape, dtype) in zip(paths, layouts):
        is_same_type = dtype == first_dtype or dtype.kind == first_dtype.kind in "US"
        if not shape or shape[1:] != first_shape[1:] or not is_same_type:
            cause = f"has {dtype} {shape}, but {paths[0].name} has {first_dtype} {first_shape}"
            raise FileError(path, f"{cause}; shards need rows of one shape and dtype")
    row_counts = [shape[0] for shape, _ in layouts]
    _check_complete(paths, row_counts)
    shape, dtype = (sum(row_counts), *first_shape[1:]), max(dtype for _, dtype in layouts)
    byte_count = int(np.prod(shape, dtype=object)) * dtype.itemsize
    check_size_limit(paths[0].parent, byte_count, f"shards of shape {shape}")
    result = np.empty(shape, dtype)
    for path, stop, row_count in zip(paths, np.cumsum(row_counts), row_counts):
        result[stop - row_count : stop] = _map_array(path)
    return result


def _check_complete(paths: list[Path], row_counts: list[int]) -> None:
    """Raise unless the files count from 0 or 1, or are named for their first or last row."""
    total = _TOTAL.search(paths[0].stem)
    if total and int(total[1]) != len(paths):
        cause = f"has {len(paths)} of the {int(total[1])} shards like {paths[0].name}"
        raise FileError(paths[0].parent, f"{cause}; add the missing files")
    stops = np.cumsum(row_counts)
    numbers = np.array(list(map(_get_numbers, paths)), object)
    if any(np.array_equal(x, y) for x in numbers.T for y in (stops, stops - row_counts)):
        return
    # With several counters, as in rank0_batch3, those after the one that advances start again.
    numbers = numbers[:, (numbers != numbers[0]).any(axis=0)]
    for index, (path, current) in enumerate(zip(paths, numbers)):
        is_next = bool((current <= 1).all())
        if index:
            steps = current - numbers[index - 1]
            position = int(np.argmax(steps != 0)) if len(steps) else 0
            is_next = list(steps[position : position + 1]) == [1]
            is_next &= bool((current[position + 1 :] <= 1).all())
        if not is_next:
            previous = f"follow {paths[index - 1].name}" if index else "start the series"
            raise FileError(path, f"does not {previous}; add the missing shard, or renumber them")
