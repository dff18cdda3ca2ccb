import numpy as np
import pytest

from chainer_reid._backends.cpu.kernels.elementwise import add_transpose, copy_upper_to_lower


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 48, 77])
def test_transposing_kernels_across_block_edges_equal_numpy(size, dtype):
    square = np.random.default_rng(size).normal(size=(size, size)).astype(dtype)
    out = np.full_like(square, np.nan)
    add_transpose(out, square)
    np.testing.assert_array_equal(out, square + square.T)
    out = square.copy()
    copy_upper_to_lower(out)
    np.testing.assert_array_equal(out, np.triu(square) + np.triu(square, 1).T)
