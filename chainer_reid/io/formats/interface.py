"""The two results of parsing a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

#: A function that reads each array, by key. The key of an unnamed array is empty.
ArrayReaders = dict[str, Callable[[], np.ndarray]]


@dataclass
class Table:
    """Columns of equal length."""

    path: Path
    header: list[str]  #: one name per column, empty where the column has none
    columns: list[np.ndarray]  #: numbers or string objects, with NaN for an empty cell
    #: Returns a column as the file has it: for text, before any conversion to numbers.
    read_strings: Callable[[int], np.ndarray]
    #: Returns the position of a row for error messages, such as ``line 4``.
    locate_row: Callable[[int], str]
    title_lines: tuple[str, ...] = ()  #: the lines above the table
    arrays: ArrayReaders = field(default_factory=dict)  #: further columns, whose cells are lists


def mark_widened(values: np.ndarray, dtype_name: str, epsilon: float) -> np.ndarray:
    """Record that float32 ``values`` were stored in a narrower type, which rounds large labels."""
    return values.view(np.dtype(np.float32, metadata={"name": dtype_name, "epsilon": epsilon}))
