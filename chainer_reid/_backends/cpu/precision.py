"""The precisions of the screening product, and the choice between them for each query."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_reid._backends.cpu.kernels.integer_product import (
    InstructionSet,
    list_instruction_sets,
)
from chainer_reid._core import tuning
from chainer_reid._core.arrays import HostArray, IndexArray

#: Beyond this, float32 sums of the residuals would need a wider bound.
_MAX_INTEGER_DIMENSIONS = 1 << 14

#: Ambiguous pairs beyond the break-even rate that move a query; fewer may be noise.
_MIN_EXCESS = 3

#: Earlier tiles offset at most this many ambiguous pairs of later ones.
_MAX_CREDIT = 32


class Precision(NamedTuple):
    dtype: type[np.generic]
    cost: float  #: of the product, relative to float32
    instructions: InstructionSet = None

    @property
    def max_code(self) -> int:
        if self.dtype is np.int8:
            return 127
        return 32767 if self.instructions.vnni else 16383  # Winograd's method adds two codes


FLOAT32 = Precision(np.float32, 1.0)


def list_precisions(dimension_count: int) -> list[Precision]:
    """Return those that this processor has, fastest first."""
    instruction_sets = list_instruction_sets()
    if not instruction_sets or not (
        tuning.MIN_INTEGER_DIMENSIONS <= dimension_count <= _MAX_INTEGER_DIMENSIONS
    ):
        return [FLOAT32]
    instructions = instruction_sets[0]
    costs = tuning.VNNI_COSTS if instructions.vnni else tuning.AVX2_COSTS
    return [
        Precision(np.int8, costs[0], instructions),
        Precision(np.int16, costs[1], instructions),
        FLOAT32,
    ]


class PrecisionSelector:
    """Moves a row to the next precision once its ambiguous pairs cost more than that would."""

    def __init__(self, precisions: list[Precision], row_count: int, dimension_count: int) -> None:
        self.precisions, self.levels = precisions, np.zeros(row_count, np.int64)
        exact_cost = tuning.EXACT_COST + tuning.EXACT_OVERHEAD / dimension_count
        costs = np.array([*(precision.cost for precision in precisions), np.inf])
        self._break_even_fractions = np.diff(costs) / exact_cost
        self._excess_counts = np.zeros(row_count)

    def observe(
        self,
        rows: IndexArray | int,
        level: int,
        ambiguous_counts: HostArray | float,
        column_count: int,
    ) -> None:
        excess = ambiguous_counts - self._break_even_fractions[level] * column_count
        self._excess_counts[rows] = np.maximum(self._excess_counts[rows] + excess, -_MAX_CREDIT)

    def update_levels(self, min_total_excess: float = 0) -> int:
        """Move the rows whose excess is significant, and return their number.

        A precision that no row has yet costs another pass over the gallery, so the rows that
        would be first there must exceed ``min_total_excess`` together.
        """
        is_moving = self._excess_counts > _MIN_EXCESS
        if not is_moving.any():
            return 0
        for level in range(len(self.precisions) - 1):
            at_level = is_moving & (self.levels == level)
            is_next_used = (self.levels == level + 1).any()
            if not is_next_used and self._excess_counts[at_level].sum() < min_total_excess:
                is_moving &= ~at_level
        self.levels[is_moving] += 1
        self._excess_counts[is_moving] = 0
        return int(is_moving.sum())
