"""The statement of how every field and row of the inputs was used."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from chainer_reid.io.fields import FieldUsage
from chainer_reid.io.joining import Side
from chainer_reid.io.roles import FileContents
from chainer_reid.io.split import Split

#: The role of such an entry is a side, not an array.
_ROW_GROUP = re.compile(r"\d+ rows")


def list_usage(files: Sequence[FileContents], sides: dict[str, Side]) -> tuple[FieldUsage, ...]:
    """Return one entry per field, and per group of rows that is treated separately."""
    usage = []
    for file in files:
        for field in file.fields:
            if field.is_row_index and not field.used_as:
                field.note = "row index"
            if "input" not in field.used_as:  # a directory's file has entries of its own
                usage.append(field.get_usage())
        usage += file.skipped
    # A file that was passed for both sides has each field twice.
    used = {(entry.file, entry.field) for entry in usage if entry.role}
    usage = [entry for entry in usage if entry.role or (entry.file, entry.field) not in used]
    return tuple(dict.fromkeys([*usage, *_list_row_usage(sides)]))


def mark_unused(split: Split, roles: Collection[str], reason: str) -> Split:
    """Return ``split`` with a ``usage`` in which no field has one of ``roles``."""
    usage = []
    for entry in split.usage:
        if entry.role and not _ROW_GROUP.fullmatch(entry.field):
            remaining = " and ".join(x for x in entry.role.split(" and ") if x not in roles)
            entry = entry._replace(role=remaining or None, note=entry.note if remaining else reason)
        usage.append(entry)
    return replace(split, usage=tuple(usage))


def remove_fields(split: Split, names: Collection[str], reason: str) -> Split:
    """Return ``split`` without the arrays ``names``, which ``usage`` then lists as unused."""
    changes: dict[str, Any] = dict.fromkeys(names)
    return replace(mark_unused(split, names, reason), **changes)


def remove_labels(split: Split, kind: str, reason: str) -> Split:
    """Apply :func:`remove_fields` to both sides' labels of ``kind``."""
    return remove_fields(split, [f"query_{kind}", f"gallery_{kind}"], reason)


def _list_row_usage(sides: dict[str, Side]) -> Iterable[FieldUsage]:
    is_unused: dict[Path, np.ndarray] = {}
    for name, side in sides.items():
        yield from side.duplicate_usage
        if side.table:
            path, row_indices, row_count = side.table
            is_unused.setdefault(path, np.ones(row_count, bool))[row_indices] = False
            yield FieldUsage(str(path), f"{len(row_indices)} rows", name)
    for path, flags in is_unused.items():
        if flags.any():
            yield FieldUsage(str(path), f"{flags.sum()} rows", None, "neither query nor gallery")
