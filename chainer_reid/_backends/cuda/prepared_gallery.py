"""A gallery's float16 operand, kept between searches."""

from __future__ import annotations

from chainer_reid._backends.cuda.operands import ALIGNMENT, Quantizer
from chainer_reid._backends.cuda.structs import Rows
from chainer_reid._core.arrays import import_cupy
from chainer_reid._core.partition import round_up
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._distances.metrics import HAMMING, Metric
from chainer_reid._distances.screening import ScreeningOperand


class CudaPreparedGallery:
    """The gallery is a C-contiguous device array. Packed bits are unpacked for each search."""

    def __init__(self, gallery: ArrayReader, metric: Metric, capacity: int) -> None:
        self._is_quantized = metric != HAMMING
        if self._is_quantized:
            self.quantizer = Quantizer(metric, Rows(gallery.array), len(gallery))
            self._operand = self.quantizer.allocate_operand(capacity)

    def add_rows(self, gallery: ArrayReader, start: int) -> None:
        if self._is_quantized:
            out = ScreeningOperand._make(array[start:] for array in self._operand)
            self.quantizer.quantize(Rows(gallery.array), slice(start, len(gallery)), out)
        import_cupy().cuda.get_current_stream().synchronize()  # any stream may search next

    def get_operand(self, rows: slice) -> ScreeningOperand:
        """``rows`` starts at a multiple of ``ALIGNMENT``."""
        padded = slice(rows.start, round_up(rows.stop, ALIGNMENT))
        return ScreeningOperand._make(array[padded] for array in self._operand)
