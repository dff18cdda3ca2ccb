"""A gallery's int8 operand, kept between searches."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cpu.kernels.integer_product import IntegerPanels
from chainer_reid._backends.cpu.kernels.scans import Terms
from chainer_reid._backends.cpu.operands import OperandBuilder, RowBlock
from chainer_reid._backends.cpu.precision import FLOAT32, list_precisions
from chainer_reid._backends.cpu.rows import KernelRows
from chainer_reid._core import tuning
from chainer_reid._core.partition import divide_up, list_indices, round_up
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.threads import get_num_threads, map_parallel
from chainer_reid._distances.metrics import HAMMING, Metric

#: A multiple of every instruction set's panel width. Ranges of the gallery start at a multiple.
RANGE_ALIGNMENT = 64


class CpuPreparedGallery:
    """Without an integer product it keeps only the center and the scale."""

    def __init__(self, gallery: ArrayReader, metric: Metric, capacity: int) -> None:
        rows = KernelRows(gallery, may_convert=False)
        self.builder = OperandBuilder(rows, metric)
        self.precision = list_precisions(gallery.dimension_count)[0]
        if metric == HAMMING:  # packed bits are their own operand
            self.precision = FLOAT32
        if self.precision != FLOAT32:
            panels, _ = RowBlock(self.builder, rows, list_indices(1)).get_panels(self.precision)
            _, word_count, self._panel_width = panels.words.shape
            capacity = round_up(capacity, self._panel_width)
            self._words = np.empty(
                (capacity // self._panel_width, word_count, self._panel_width), np.int32
            )
            self._scales, self._lower, self._upper = np.zeros((3, capacity), np.float32)
            self._offsets = np.zeros(capacity, np.int32)

    def add_rows(self, gallery: ArrayReader, start: int) -> None:
        if self.precision == FLOAT32:
            return
        rows = KernelRows(gallery, may_convert=False)
        step = round_up(tuning.TILE_COLUMNS, RANGE_ALIGNMENT)

        def add_block(first: int) -> None:
            block = slice(first, min(first + step, len(gallery)))
            panels, terms = RowBlock(self.builder, rows, list_indices(block)).get_panels(
                self.precision
            )
            stored_panels, stored_terms = self.get_panels(block)
            for target, values in zip((*stored_panels, *stored_terms), (*panels, *terms)):
                target[...] = values

        # A partly filled panel is written again, with the same values for its earlier rows.
        starts = range(start - start % self._panel_width, len(gallery), step)
        map_parallel(add_block, starts, get_num_threads())

    def get_panels(self, block: slice) -> tuple[IntegerPanels, Terms]:
        width = self._panel_width
        panels = slice(block.start // width, divide_up(block.stop, width))
        padded = slice(block.start, panels.stop * width)
        return (
            IntegerPanels(self._words[panels], self._scales[padded], self._offsets[padded]),
            (self._lower[block], self._upper[block]),
        )
