"""A directory whose files are named for their roles."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import (
    NO_ROLE,
    SUBSET_KINDS,
    VECTOR_KINDS,
    Role,
    parse_field_name,
    parse_file_stem,
)
from chainer_reid.io.fields import Field, FieldUsage
from chainer_reid.io.formats import FORMATS, TEXT, get_format, parse_file
from chainer_reid.io.formats.interface import Table
from chainer_reid.io.formats.shards import list_shards
from chainer_reid.io.formats.tensorboard import find_projector_files
from chainer_reid.io.roles import FileContents
from chainer_reid.io.selection import FieldSelection


def list_directory(
    directory: Path, selection: FieldSelection, replaced_roles: Collection[Role]
) -> tuple[FileContents, list[tuple[Path, Role]]]:
    """Return the directory's files as fields, and the files to read with their roles."""
    entries = [path for path in sorted(directory.iterdir()) if path.name[0] != "."]
    fields, roles = {}, {}
    for path in entries:
        role = parse_file_stem(path.stem)
        role = None if role and role.kind in SUBSET_KINDS else role
        is_readable = bool(role and list_shards(path)) if path.is_dir() else _has_format(path)
        # Cameras in a file such as cams.json must not be left out without a message.
        if is_readable or (path.is_file() and role and role.kind in ("cams", "clothes")):
            role = role if is_readable else None
            field = Field(directory, path.name, partial(_read_first_array, path), role)
            fields[path] = selection.apply(field, NO_ROLE, aliases=[path.stem])
            if not field.is_ignored and (role := next(iter(field.selected_roles), role)):
                roles[path] = role
    roles = _choose_files(directory, fields, roles)
    shard_paths = []
    if directory in roles:
        shard_paths = list(directory.glob("*.npy"))
        roles = {path: role for path, role in roles.items() if path not in shard_paths}
    selected_roles = {role for field in fields.values() for role in field.selected_roles}
    binary_roles = {role for path, role in roles.items() if get_format(path) is not TEXT}
    files = []
    for path, role in roles.items():
        if not role.kind and get_format(path) is TEXT and role in binary_roles:
            role = Role(role.side, "ids")  # query.txt beside query.npy
        if role.kind not in (None, "distances"):
            role = Role(role.side or "query", role.kind)
        is_replaced = role in selected_roles and not fields[path].selected_roles
        if role.side != "train" and role not in replaced_roles and not is_replaced:
            files.append((path, role))
            if path in fields:
                fields[path].used_as.append("input")
    listed = [field for path, field in fields.items() if path not in shard_paths]
    others = [path for path in entries if path.is_file() and path not in fields]
    skipped = [FieldUsage(str(directory), path.name, None) for path in others]
    return FileContents(directory, NO_ROLE, listed, {}, skipped), files


def _has_format(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in FORMATS


def _choose_files(
    directory: Path, fields: dict[Path, Field], roles: dict[Path, Role]
) -> dict[Path, Role]:
    """Return the files to read. The directory itself stands for the shards in it.

    A directory of results often has checkpoints and the originals of converted files, so a file
    in an optional format is read only where no other file has its role.
    """
    keyed = [
        path
        for path, field in fields.items()
        if get_format(path).has_keys and not (field.is_ignored or field.inferred_role)
    ]
    chosen = {
        path: role
        for path, role in roles.items()
        if not get_format(path).is_optional or fields[path].selected_roles
    }
    chosen = chosen or {path: NO_ROLE for path in keyed if not get_format(path).is_optional}
    given_roles, covered_sides = set(chosen.values()), _find_covered_sides(chosen)
    for path, role in roles.items():
        is_given = role in given_roles
        if _is_matrix(path, role) and covered_sides:  # net_G.pth is no gallery
            is_given = not _names_other_side(path.stem, covered_sides)
        if not is_given:
            chosen.setdefault(path, role)
    series = [name for name, paths in list_shards(directory).items() if len(paths) > 1]
    if covered_sides := _find_covered_sides(chosen):
        has_shards = any(_names_other_side(name, covered_sides) for name in series)
        return {directory: NO_ROLE, **chosen} if has_shards else chosen
    if projector_files := find_projector_files(directory):
        tensors, metadata = projector_files
        labels = {} if Role(None, "ids") in given_roles else {metadata: Role(None, "ids")}
        return {tensors: Role(None, "embeddings"), **labels, **chosen}
    if series:
        return {directory: NO_ROLE, **chosen}
    return chosen or dict.fromkeys(keyed, NO_ROLE)


def _find_covered_sides(roles: dict[Path, Role]) -> set[str | None]:
    """Return the sides that have a matrix. None stands for a file that may give both."""
    return {role.side for path, role in roles.items() if _is_matrix(path, role)}


def _names_other_side(name: str, covered_sides: set[str | None]) -> bool:
    side, kind = parse_field_name(name) or NO_ROLE
    is_covered = side in covered_sides or None in covered_sides
    return side in ("query", "gallery") and kind in (None, "embeddings") and not is_covered


def _is_matrix(path: Path, role: Role) -> bool:
    """A text file that names only a side may be a list of labels."""
    if role.kind is None:
        return get_format(path) is not TEXT
    return role.kind not in VECTOR_KINDS


def _read_first_array(path: Path) -> np.ndarray:
    parsed = parse_file(path)
    if not isinstance(parsed, Table):
        return next((read() for read in parsed.values()), np.empty(0))
    return np.column_stack(parsed.columns)


def check_distinct_roles(directory: Path, files: list[FileContents]) -> None:
    """Raise if two files of a directory have a field with the same role. Names may repeat."""
    path_by_role: dict[Role, Path] = {}
    for contents in files:
        for role in contents.field_by_role:
            other = path_by_role.setdefault(role, contents.path)
            if other != contents.path and role.kind != "names":
                raise FileError(
                    directory,
                    f"both {other.name} and {contents.path.name} give {role.name}; "
                    f"pass --ignore-field {contents.path.name}, or name the files one by one",
                )
