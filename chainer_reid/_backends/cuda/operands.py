"""Rows rounded to float16, and their product on tensor cores."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cuda.launch import Specialization, count_blocks, launch_kernel
from chainer_reid._backends.cuda.structs import Rows
from chainer_reid._core.arrays import DeviceArray, import_cupy
from chainer_reid._core.partition import round_up
from chainer_reid._distances.metrics import LANES, Metric
from chainer_reid._distances.screening import ScreeningOperand, build_error_model

#: cuBLAS is several times slower on sizes that are not a multiple of this.
ALIGNMENT = 64

#: About a float16 row's residual over its norm.
_BALANCE = 2.0**-12

_ALPHA, _BETA = np.array(-2, np.float32), np.array(0, np.float32)


class Quantizer:
    """Chooses a center and a scale from the first ``row_count`` rows, without synchronization."""

    def __init__(self, metric: Metric, rows: Rows, row_count: int) -> None:
        self._xp, self._kernel_id = import_cupy(), metric.kernel_id
        self._dimension_count = dimension_count = rows.values.shape[1]
        # Tensor cores truncate their sums, which doubles the usual rounding error.
        self._error_model = build_error_model(
            metric, dimension_count, 2 * dimension_count + 32, _BALANCE
        )
        self._center, self._scales = self._xp.empty(dimension_count), self._xp.empty(2)
        self.distance_scale = self._scales[1:]
        launch_kernel(
            "screening.choose_center_and_scale",
            1,
            rows,
            row_count,
            dimension_count,
            self._center,
            self._scales,
            specialization=self._specialize(rows),
        )

    def _specialize(self, rows: Rows) -> Specialization:
        return Specialization(rows.values.dtype.char, kernel_id=self._kernel_id)

    def allocate_operand(self, row_count: int) -> ScreeningOperand:
        shape = round_up(row_count, ALIGNMENT), round_up(self._dimension_count, ALIGNMENT)
        return ScreeningOperand(
            self._xp.empty(shape, np.float16),
            self._xp.empty(shape[0], np.float32),
            self._xp.empty(shape[0], np.float32),
        )

    def quantize(
        self, rows: Rows, selection: slice | DeviceArray, out: ScreeningOperand | None = None
    ) -> ScreeningOperand:
        """Return a range or a list of rows. The operand's further rows are arbitrary."""
        if isinstance(selection, slice):
            indices, first_index, count = None, selection.start, selection.stop - selection.start
        else:
            indices, first_index, count = selection, 0, len(selection)
        operand = out or self.allocate_operand(count)
        launch_kernel(
            "screening.quantize_rows",
            count_blocks(count, LANES),
            rows,
            indices,
            first_index,
            count,
            self._dimension_count,
            operand.matrix.shape[1],
            self._center,
            self._scales,
            self._error_model,
            *operand,
            specialization=self._specialize(rows),
        )
        return operand


def multiply_operands(query: DeviceArray, gallery: DeviceArray, out: DeviceArray) -> None:
    """Fill the first rows and columns of ``out`` with ``-2 * query @ gallery.T`` in float32.

    CuPy has no public product of float16 with a float32 result, so its version is bounded.
    """
    cuda = import_cupy().cuda
    cublas, half, dimension_count = cuda.cublas, cuda.runtime.CUDA_R_16F, query.shape[1]
    cublas.gemmEx(
        cuda.Device().cublas_handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N,
        len(gallery), len(query), dimension_count, _ALPHA.ctypes.data,
        gallery.data.ptr, half, dimension_count,
        query.data.ptr, half, dimension_count, _BETA.ctypes.data,
        out.data.ptr, cuda.runtime.CUDA_R_32F, out.shape[1],
        cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT,
    )  # fmt: skip
