"""Transfers between the host and the current GPU, and the size of buffers on it."""

from __future__ import annotations

import math
import weakref
from functools import cached_property

import numpy as np

from chainer_reid._backends.cuda.structs import DeviceRule, Keys
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Array, DeviceArray, HostArray, import_cupy
from chainer_reid.protocols.pair_rule import IndexLists, PairRule


class DeviceMemory:
    def __init__(self) -> None:
        self.xp = import_cupy()
        self._uploads: dict[int, tuple[weakref.ref[HostArray], DeviceArray]] = {}

    @cached_property
    def max_buffer_bytes(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free_bytes = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if pool.get_limit():
            free_bytes = min(free_bytes, pool.get_limit() - pool.used_bytes())
        return max(int(free_bytes * tuning.MAX_DEVICE_BUFFER_FRACTION), 1)

    def upload_once(self, array: Array | None) -> DeviceArray | None:
        """Return a C-contiguous device copy of an array that does not change."""
        if array is None:
            return None
        if not isinstance(array, np.ndarray):
            return self.xp.ascontiguousarray(array)
        reference, copy = self._uploads.get(id(array), (None, None))
        if reference is None or reference() is not array:
            self._uploads = {key: x for key, x in self._uploads.items() if x[0]() is not None}
            copy = self.xp.asarray(array, order="C")
            self._uploads[id(array)] = weakref.ref(array), copy
        return copy

    def upload_rule(self, rule: PairRule | None) -> DeviceRule:
        if rule is None:
            return DeviceRule()

        def upload_keys(query: HostArray, gallery: HostArray) -> Keys:
            if not len(query):
                return Keys()
            return Keys(self.upload_once(query), self.upload_once(gallery), len(query))

        def upload_lists(lists: IndexLists, is_used: bool) -> tuple[DeviceArray | None, ...]:
            return tuple(self.upload_once(array if is_used else None) for array in lists)

        return DeviceRule(
            self.upload_once(rule.query_ids),
            self.upload_once(rule.gallery_ids),
            len(rule.query_ids),
            len(rule.gallery_ids),
            upload_keys(rule.query_match_keys, rule.gallery_match_keys),
            upload_keys(rule.query_non_match_keys, rule.gallery_non_match_keys),
            upload_lists(rule.positives, rule.has_positive_lists),
            upload_lists(rule.ignored, len(rule.ignored.starts) > 0),
            self.upload_once(rule.mask if len(rule.mask) else None),
        )

    def download(self, array: DeviceArray) -> HostArray:
        """Copy to pinned host memory, which is several times faster than pageable memory."""
        buffer = self.xp.cuda.alloc_pinned_memory(max(array.nbytes, 1))
        out = np.frombuffer(buffer, array.dtype, math.prod(array.shape)).reshape(array.shape)
        return array.get(out=out)
