"""Each back end's prepared form of the readers and sources of one computation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from chainer_reid._core.row_reader import RowReader
from chainer_reid._distances.sources import DistanceSource

RowsT = TypeVar("RowsT")
TilesT = TypeVar("TilesT")


class SourceCache(ABC, Generic[RowsT, TilesT]):
    """An entry lives as long as its key, so that a converted copy is freed with its reader."""

    def __init__(self) -> None:
        self._rows: WeakKeyDictionary[RowReader, RowsT] = WeakKeyDictionary()
        self._tiles: WeakKeyDictionary[DistanceSource, TilesT] = WeakKeyDictionary()

    def _get_rows(self, reader: RowReader) -> RowsT:
        if reader not in self._rows:
            self._rows[reader] = self._create_rows(copy(reader))
        return self._rows[reader]

    def _get_tiles(self, source: DistanceSource) -> TilesT:
        if source not in self._tiles:
            self._tiles[source] = self._create_tiles(copy(source))
        return self._tiles[source]

    @abstractmethod
    def _create_rows(self, reader: RowReader) -> RowsT:
        """``reader`` is a shallow copy of the key, so the result may refer to it."""

    @abstractmethod
    def _create_tiles(self, source: DistanceSource) -> TilesT:
        """``source`` is a shallow copy of the key, so the result may refer to it."""
