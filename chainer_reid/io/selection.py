"""The options ``fields`` and ``ignore_fields``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Union

from chainer_reid.io.errors import format_keys
from chainer_reid.io.field_names import LABEL_KINDS, VECTOR_KINDS, Role, find_side, parse_field_name
from chainer_reid.io.fields import Field

FieldNames = Union[str, Sequence[str]]

_KEY_ROLES = {role.name: role for role in (Role(x, "keys") for x in (None, "query", "gallery"))}


def _as_names(option: str, names: Iterable[str]) -> list[str]:
    values = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"{option} takes field names such as 'view' or 'column3', not {names!r}")
    return list(map(str, values))


def _parse_role(name: str) -> Role:
    if name in _KEY_ROLES:
        return _KEY_ROLES[name]
    role = parse_field_name(name) if isinstance(name, str) else None
    if role is None:
        roles = ", ".join(["query", "gallery", "embeddings", "distances", *VECTOR_KINDS])
        raise ValueError(
            f"fields (--field) has the unknown role {name!r}; the roles are {roles}, "
            "and labels with a side, such as query_ids or gallery_cams"
        )
    return Role(role.side, role.kind or "embeddings")


class FieldSelection:
    """Matches the user's names against fields, and records which of them matched.

    A name may be qualified by its file's name, as in ``labels.csv:column2``.
    """

    def __init__(
        self, fields: Mapping[str, FieldNames] | None = None, ignore_fields: FieldNames = ()
    ) -> None:
        if not isinstance(fields, (Mapping, type(None))):
            raise ValueError(f"fields must map roles to field names, but it is {fields!r}")
        self._selected = [
            (_parse_role(role), name)
            for role, names in (fields or {}).items()
            for name in _as_names("fields", names)
        ]
        self._ignored = _as_names("ignore_fields", () if ignore_fields is None else ignore_fields)
        self._matched: set[tuple[Role | None, str]] = set()
        self._seen_names: dict[str, None] = {}
        self._first_matches: dict[str, tuple[Path, str | None]] = {}

    def apply(self, field: Field, expected: Role, aliases: Sequence[str] = ()) -> Field:
        """Set ``is_ignored`` and ``selected_roles`` of a field, which also has ``aliases``."""
        self._seen_names[field.name] = None
        if not (self._selected or self._ignored):
            return field
        names = [field.name, *aliases]
        for pattern in self._ignored:
            if any(_is_match(pattern, field.path, name, allow_wildcards=True) for name in names):
                self._record_match(None, pattern, field, expected)
                field.is_ignored = True
        matches = [
            (role, pattern, matched_role)
            for role, pattern in self._selected
            for name in names
            if (matched_role := _match_role(role, pattern, field.path, name))
        ]
        roles = dict.fromkeys(matched_role for *_, matched_role in matches)
        field.selected_roles = [role for role in roles if _is_applicable(role, expected)]
        for role, pattern, _ in matches:
            # A table with a split column gives both sides, whichever side it was passed for.
            if any(role.kind == selected.kind for selected in field.selected_roles):
                self._record_match(role, pattern, field, expected)
        if field.is_ignored and field.selected_roles:
            raise ValueError(f"{field.name!r} is in both fields and ignore_fields")
        return field

    def select_dimensions(self, columns: Sequence[Field], expected: Role) -> list[Field]:
        """Return the columns that the user named as a matrix's, in the order of the names."""
        selected: dict[Field, None] = {}
        for role, patterns in self._selected:
            if role.kind != (expected.kind or role.kind) or role.kind in VECTOR_KINDS:
                continue
            for pattern in patterns.split(",") if _is_applicable(role, expected) else ():
                for column in columns:
                    is_free = not (column.inferred_role or column.is_row_index or column.is_ignored)
                    has_label_role = any(r.kind in VECTOR_KINDS for r in column.selected_roles)
                    if _is_match(pattern, column.path, column.name, is_free and not has_label_role):
                        self._matched.add((role, patterns))
                        selected[column] = None
                        column.selected_roles = [role]
        return list(selected)

    def check_all_matched(self) -> None:
        """Raise if a name matched no field, so that a misspelled option has no silent effect."""
        for role, name in [*self._selected, *((None, name) for name in self._ignored)]:
            if (role, name) not in self._matched:
                option = f"--field {role.name}={name}" if role else f"--ignore-field {name}"
                option = option.replace("--field keys=", "--ignore-equal ")
                raise ValueError(
                    f"{option} matches no field of a file that could give it; "
                    f"the fields are {format_keys(list(self._seen_names))}"
                )

    def _record_match(self, role: Role | None, pattern: str, field: Field, expected: Role) -> None:
        self._matched.add((role, pattern))
        if field.is_unnamed and ":" not in pattern:
            path, kind = self._first_matches.setdefault(pattern, (field.path, expected.kind))
            if path != field.path and kind != expected.kind:
                raise ValueError(
                    f"both {path} and {field.path} have a field {pattern!r}; "
                    f"qualify it with the file's name, as in {field.selector}"
                )


def _match_role(role: Role, pattern: str, path: Path, name: str) -> Role | None:
    """A role without a side also selects ``query_<pattern>`` and ``gallery_<pattern>``."""
    if _is_match(pattern, path, name):
        return role
    prefix, _, suffix = name.partition("_")
    side = find_side(prefix) if role.side is None and role.kind in LABEL_KINDS else None
    return Role(side, role.kind) if side and _is_match(pattern, path, suffix) else None


def _is_applicable(role: Role, expected: Role) -> bool:
    return role.side is None or expected.side in (None, role.side)


def _is_match(pattern: str, path: Path, name: str, allow_wildcards: bool = False) -> bool:
    pattern = pattern.removeprefix(f"{path.name}:")
    return pattern == name or (allow_wildcards and fnmatchcase(name, pattern))
