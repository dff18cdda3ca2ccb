"""Hamming distances between rows of uint64 words. LLVM vectorizes the population counts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numba import types, uint64
from numba.extending import intrinsic

from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray
from chainer_reid._core.jit import jit_kernel

#: Bytes of the gallery that stay in the L1 cache while all queries pass over them.
_CHUNK_BYTES = 16 << 10


@intrinsic
def _count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@jit_kernel
def count_row_bits(words: HostArray, out: Float64Array) -> None:
    for i in range(len(words)):
        count = 0
        for word in words[i]:
            count += _count_bits(word)
        out[i] = count


@partial(jit_kernel, _nrt=False)
def compute_distances(queries: HostArray, gallery: HostArray, out: Float32Array) -> None:
    """Fill ``out``, (N, M), for ``queries``, (N, words), and ``gallery``, (words, M)."""
    word_count, column_count = gallery.shape
    chunk_size = max(_CHUNK_BYTES // (8 * word_count), 64)
    for first in range(0, column_count, chunk_size):
        start, stop = uint64(first), uint64(min(first + chunk_size, column_count))
        for i in range(len(queries)):
            for j in range(start, stop):
                out[i, j] = 0
            for w in range(0, word_count - word_count % 4, 4):  # one conversion serves four words
                a, b, c, d = queries[i, w], queries[i, w + 1], queries[i, w + 2], queries[i, w + 3]
                w0, w1, w2, w3 = uint64(w), uint64(w + 1), uint64(w + 2), uint64(w + 3)
                for j in range(start, stop):
                    count = _count_bits(a ^ gallery[w0, j]) + _count_bits(b ^ gallery[w1, j])
                    count += _count_bits(c ^ gallery[w2, j]) + _count_bits(d ^ gallery[w3, j])
                    out[i, j] += np.float32(np.int32(count))
            for w in range(word_count - word_count % 4, word_count):
                a, w0 = queries[i, w], uint64(w)
                for j in range(start, stop):
                    out[i, j] += np.float32(np.int32(_count_bits(a ^ gallery[w0, j])))
