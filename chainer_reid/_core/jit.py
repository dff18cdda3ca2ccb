"""Numba decorators, and the disk cache of compiled kernels."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compilation would deadlock on this lock.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_SHARED_SOURCE_PATTERNS = (
    "_backends/cpu/kernels/**/*.py",
    "_core/jit.py",
    "_distances/*.py",
    "protocols/pair_rule.py",
)


@functools.cache
def _hash_shared_sources() -> bytes:
    """Hash the files that kernels inline. Numba tracks only a kernel's own file."""
    digest = hashlib.sha256()
    for pattern in _SHARED_SOURCE_PATTERNS:
        for path in sorted(_PACKAGE_DIRECTORY.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.digest()


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Treats a corrupt or stale entry as missing, so that the next save replaces it.

    Numba writes the index before the data. After a failed or concurrent write, the index can
    refer to the machine code of another signature or source, so each entry stores its own key.
    """

    def _load_index(self) -> dict[Hashable, str]:
        try:
            return super()._load_index()
        except Exception:  # unpickling corrupt data can raise any type
            return {}

    def save(self, key: Hashable, data: object) -> None:
        payload = self._dump((self._version, self._source_stamp, key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Hashable) -> object:
        with suppress(Exception):
            checksum, payload = super().load(key)
            if hashlib.sha256(payload).digest() == checksum:
                *header, data = pickle.loads(payload)
                if header == [self._version, self._source_stamp, key]:
                    return data
        return None


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    # Files in the package directory would outlive `pip uninstall` as a namespace package, so that
    # location is last. The exact class names of the locators depend on the Numba version.
    _locator_classes = tuple(
        locator
        for name in ("UserProvided", "UserWide", "InTree")
        for locator in caching.CacheImpl._locator_classes
        if name in locator.__name__
    )


class _KernelCache(caching.FunctionCache):
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp(), _hash_shared_sources()
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp
        )

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


def jit_kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile ``function`` on its first call, to run without the GIL, and cache it on disk."""
    dispatcher = numba.njit(function, **{**options, "nogil": True, "error_model": "numpy"})
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def jit_subroutine(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile ``function`` for calls from kernels only, which avoids building a Python wrapper."""
    return numba.extending.register_jitable(error_model="numpy", **options)(function)
