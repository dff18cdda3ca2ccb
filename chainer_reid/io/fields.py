"""A named part of an input, and the record of how it was used."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import Role


class FieldUsage(NamedTuple):
    """How a key, a column, a group of rows or a file in a directory was used."""

    file: str
    field: str
    role: str | None  #: such as ``query_ids``; None if the field is unused
    note: str = ""


@dataclass(eq=False)
class Field:
    """A key, a column, a table's dimensions, or a file in a directory."""

    path: Path
    name: str
    read: Callable[[], np.ndarray]
    inferred_role: Role | None = None  #: from the name or the values
    selected_roles: list[Role] = field(default_factory=list)  #: from the option ``fields``
    is_ignored: bool = False  #: by the option ``ignore_fields``
    is_unnamed: bool = False  #: ``name`` is generated, as in ``column3``
    is_row_index: bool = False
    is_verbatim: bool = False  #: its strings come from the file system, so every spelling counts
    column_names: tuple[str, ...] = ()  #: of a table's dimensions, if they are joined by name
    note: str = ""
    used_as: list[str] = field(default_factory=list)

    @property
    def selector(self) -> str:
        """The argument that selects this field in a shell."""
        return quote_selector(self.path, self.name, self.is_unnamed)

    def try_read(self) -> np.ndarray | None:
        """Return the values, or None if they are invalid, which an unused field may be."""
        try:
            return self.read()
        except FileError:
            return None

    def get_usage(self) -> FieldUsage:
        """Return the record of this field's final roles."""
        role = " and ".join(dict.fromkeys(self.used_as)) or None
        note = "ignored on request" if self.is_ignored else self.note
        return FieldUsage(str(self.path), self.name, role, note)


def quote_selector(path: Path, name: str, is_qualified: bool) -> str:
    """Return a field's name for a shell. Other files have the same generated names."""
    return shlex.quote(f"{path.name}:{name}" if is_qualified else name)
