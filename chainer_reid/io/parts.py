"""The arrays that one file gives for one side, whose rows are aligned with each other."""

from __future__ import annotations

import re
from dataclasses import dataclass, field as dataclass_field, replace

import numpy as np

from chainer_reid._core.labels import has_string_dtype
from chainer_reid._core.validation import as_matrix
from chainer_reid.datasets.names import is_image_name
from chainer_reid.io.errors import FileError, format_keys
from chainer_reid.io.field_names import DISTANCES, LABEL_KINDS, SUBSET_KINDS, split_words
from chainer_reid.io.fields import Field
from chainer_reid.io.formats import TEXT, get_format
from chainer_reid.io.labels import is_same_partition, parse_image_names, read_labels, read_names
from chainer_reid.io.roles import FileContents
from chainer_reid.io.subsets import Subsets, read_subsets

_SIMILARITY = re.compile("sims?|simmat|similarity|similarities|affinity")


@dataclass(eq=False)
class Part:
    """``arrays`` and ``fields`` are by kind. The kind "distances" has indices into the matrix."""

    contents: FileContents
    arrays: dict[str, np.ndarray] = dataclass_field(default_factory=dict)
    fields: dict[str, Field] = dataclass_field(default_factory=dict)
    subsets: Subsets | None = None

    @property
    def row_count(self) -> int:
        """The length of the first array, which is the matrix if there is one."""
        return len(next(iter(self.arrays.values())))

    @property
    def has_matrix(self) -> bool:
        """Whether the part has embeddings or distances."""
        return not self.arrays.keys() <= LABEL_KINDS.keys()

    def copy(self) -> Part:
        """Return a part that shares the arrays, but not the dictionaries."""
        return replace(self, arrays=dict(self.arrays), fields=dict(self.fields))


def take_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return ``array[indices]``, as a view if possible, so that a memory map stays one."""
    if len(indices) and (np.diff(indices) == 1).all():
        return array if len(indices) == len(array) else array[indices[0] : indices[-1] + 1]
    return array[indices]


def read_part(
    contents: FileContents, side: str, distance_count: int | None, ignore_label: str | None
) -> Part:
    """Read a file's fields for ``side``, on which its distance matrix has ``distance_count``."""
    fields = {str(kind): f for (s, kind), f in contents.field_by_role.items() if s == side}
    part = Part(contents, fields=fields)
    if distance_count is not None:
        part.arrays["distances"] = np.arange(distance_count)
        fields["distances"] = contents.field_by_role[DISTANCES]
    if "embeddings" in fields:
        part.arrays["embeddings"] = _read_matrix(fields["embeddings"], side)
    for kind in LABEL_KINDS:
        if kind in fields and kind != "names":
            part.arrays[kind] = read_labels(fields[kind], f"{side}_{kind}", ignore_label)
    _read_names(part, side)
    subset_fields = {kind: field for kind, field in fields.items() if kind in SUBSET_KINDS}
    if subset_fields and part.arrays:
        part.subsets = read_subsets(subset_fields, part.row_count, side == "train")
    if "names" in part.arrays:
        _derive_labels(part, side)
    return part


def _read_matrix(field: Field, name: str) -> np.ndarray:
    """Read embeddings or distances, and validate them as ``evaluate`` does."""
    values = field.read()
    try:
        as_matrix(name, values)
    except ValueError as error:
        raise FileError(field.path, str(error)) from None
    return values.view(values.dtype.str) if values.dtype.metadata else values


def read_distances(field: Field) -> np.ndarray:
    """Read a distance matrix, unless its key or its file is named for similarities."""
    is_table = get_format(field.path) is TEXT
    words = split_words(field.path.stem if field.is_unnamed or is_table else field.name)
    is_negated = any(word.startswith(("neg", "dist", "minus")) for word in words)
    if any(map(_SIMILARITY.fullmatch, words)) and not (is_negated or field.selected_roles):
        selector = "'distances=*'" if is_table else f"distances={field.selector}"
        raise FileError(
            field.path,
            "is named for similarities, but a smaller distance is nearer; negate the matrix, or "
            f"pass --field {selector} if it contains distances",
        )
    return _read_matrix(field, "distances")


def check_expected_role(contents: FileContents, parts: dict[str, Part]) -> None:
    """Raise unless the file gave what it was passed as."""
    side, kind = contents.expected
    if kind is None or kind in parts[side or "query"].arrays:
        return
    name = contents.expected.name
    keys = format_keys([field.name for field in contents.fields])
    prefix = f"{contents.path.name}:" if any(f.is_unnamed for f in contents.fields) else ""
    raise FileError(
        contents.path,
        f"{name} not found; the keys are {keys}; choose one with --field {name}={prefix}NAME",
    )


def _read_names(part: Part, side: str) -> None:
    field, ids = part.fields.get("names"), part.arrays.get("ids")
    if field is None:
        if ids is not None and has_string_dtype(ids) and len(ids) and is_image_name(ids[0]):
            del part.arrays["ids"]
            field = part.fields["names"] = part.fields.pop("ids")
            part.arrays["names"] = read_names(field, f"{side}_names", field.read())
        return
    values = field.read()
    is_numeric = values.dtype.kind not in "USO"
    # A key like "images" may contain pixels, and one like "names" the names of classes.
    is_pixels = is_numeric and (values.ndim != 1 or values.dtype.kind == "f")
    if not field.selected_roles and (is_pixels or (part.arrays and values.size != part.row_count)):
        part.fields.pop("names").note = "not one name per row"
    else:
        part.arrays["names"] = read_names(field, f"{side}_names", values)


def _derive_labels(part: Part, side: str) -> None:
    """Take the labels that the file lacks from its image names."""
    expected_kind, arrays, field = part.contents.expected.kind, part.arrays, part.fields["names"]
    kinds = [
        kind
        for kind in ("ids", "cams")
        if kind not in arrays
        and (kind == expected_kind or not part.contents.expected.is_single_kind)
    ]
    is_required = expected_kind in kinds
    if not kinds or (field.is_verbatim and not is_required):  # embed has stored what they give
        return
    labels = parse_image_names(field, arrays["names"], is_required)
    if labels is None:
        return
    # Training identities are often numbered separately.
    is_held_out = slice(None) if part.subsets is None else ~part.subsets.train
    if "ids" in arrays and not is_same_partition(
        labels[0][is_held_out], arrays["ids"][is_held_out]
    ):
        raise FileError(
            field.path,
            f"{side}_ids disagrees with the image names; add a cam column, or pass --ignore-field "
            f"{field.selector} to keep the ids or --ignore-field {part.fields['ids'].selector} "
            "to use the names",
        )
    for kind, values in zip(["ids", "cams"], labels):
        if kind in kinds:
            arrays[kind], part.fields[kind] = values, field
