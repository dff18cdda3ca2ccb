"""Writing results: atomically, and never over an input."""

from __future__ import annotations

import csv
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

TEMPORARY_SUFFIX = ".partial"

#: A spreadsheet evaluates a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Raise a ValueError if ``path`` cannot be written, or is one of ``inputs``."""
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: its directory does not exist")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    is_shard = path.suffix == ".npy" and any(map(path.resolve().parent.samefile, inputs))
    if path.exists() and (is_shard or any(map(path.samefile, inputs))):
        raise ValueError(f"will not write over the input {path}; choose another name")


@contextmanager
def open_atomically(
    path: Path, inputs: Sequence[Path] = (), mode: str = "xb", **options: Any
) -> Iterator[IO[Any]]:
    """Open a file that replaces ``path`` only once it is complete."""
    check_output(path, inputs)
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open(mode, **options) as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def atomic_text(
    path: Path, inputs: Sequence[Path] = (), encoding: str = "utf-8"
) -> AbstractContextManager[IO[str]]:
    """Like :func:`open_atomically`, for text."""
    return open_atomically(
        path, inputs, "x", encoding=encoding, errors="backslashreplace", newline=""
    )


def _escape_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
    return "" if value != value else value


def write_csv(path: Path, columns: Mapping[str, Iterable[object]], inputs: Sequence[Path]) -> None:
    """Write a table for spreadsheets, which need a byte-order mark to read UTF-8. NaN is empty."""
    with atomic_text(path, inputs, "utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_escape_cell, row) for row in zip(*columns.values()))
