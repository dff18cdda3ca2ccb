"""The collective operations that a distributed evaluation needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from chainer_reid._core.arrays import HostArray
from chainer_reid._core.validation import NoMatchError, NonFiniteError

ValueT = TypeVar("ValueT")

#: Other exceptions are raised as RuntimeError. A subclass precedes its base.
_PRESERVED_ERRORS = (NonFiniteError, NoMatchError, ValueError, MemoryError)


class Communicator:
    """Wraps a communicator of ChainerMN or of mpi4py."""

    def __init__(self, comm: Any) -> None:
        self._mpi = getattr(comm, "mpi_comm", comm)
        if not hasattr(self._mpi, "Allreduce"):
            raise ValueError(f"comm must be a ChainerMN or mpi4py communicator, not {comm!r}")
        self.process_rank: int = self._mpi.rank
        self._is_propagating = False

    def allgather(self, value: ValueT) -> list[ValueT]:
        """Return every process's value, on every process."""
        self._exchange_errors(None)
        return self._mpi.allgather(value)

    def allreduce_sum(self, array: HostArray) -> HostArray:
        total = np.empty_like(array)
        self._exchange_errors(None)
        self._mpi.Allreduce(array, total)
        return total

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise on every process if the block raises on any. It may use this communicator.

        Each collective operation begins by exchanging errors, so a process that has failed joins
        the others' next one.
        """
        self._is_propagating = True
        try:
            yield
        except Exception as error:
            self._exchange_errors(error)
            raise
        else:
            self._exchange_errors(None)
        finally:
            self._is_propagating = False

    def _exchange_errors(self, error: Exception | None) -> None:
        if not self._is_propagating:
            return
        error_type = next((t for t in _PRESERVED_ERRORS if isinstance(error, t)), RuntimeError)
        message = repr(error) if error_type is RuntimeError else str(error)
        failures = self._mpi.allgather(None if error is None else (error_type, message))
        for process_rank, failure in enumerate(failures):
            if failure is not None:
                self._is_propagating = False
                raise failure[0](f"on rank {process_rank}: {failure[1]}") from error
