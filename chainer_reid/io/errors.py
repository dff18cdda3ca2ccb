"""The exception for an invalid input file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

_MAX_LISTED_KEYS = 30


class FileError(ValueError):
    """An error in an input file. The message starts with the file's path."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(path, message)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


def format_keys(keys: Sequence[str]) -> str:
    """Return the first keys as a quoted list."""
    suffix = ", ..." if len(keys) > _MAX_LISTED_KEYS else ""
    return ", ".join(map(repr, keys[:_MAX_LISTED_KEYS])) + suffix or "nothing"
