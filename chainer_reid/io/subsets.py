"""Columns that divide one table into training rows, queries and gallery."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_reid.io.errors import FileError, format_keys
from chainer_reid.io.fields import Field
from chainer_reid.io.labels import decode_string

_SUBSET_BY_WORD = {
    **dict.fromkeys(["train", "training", "trainval", "bounding_box_train"], "train"),
    **dict.fromkeys(["query", "queries", "probe"], "query"),
    **dict.fromkeys(["gallery", "bounding_box_test"], "gallery"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_FLAG_BY_WORD = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "", "nan", "none", "na", "<na>"], False),
}


class Subsets(NamedTuple):
    """Boolean masks over a table's rows. A row can be both a query and a gallery item."""

    query: np.ndarray
    gallery: np.ndarray
    train: np.ndarray


def _normalize_word(value: object) -> str:
    return decode_string(value).strip().lower()


def is_split_column(values: np.ndarray) -> bool:
    """Return whether every value is a word like ``train`` or ``query``."""
    return all(_normalize_word(value) in _SUBSET_BY_WORD for value in values)


def _read_words(field: Field, row_count: int) -> tuple[list[str], np.ndarray]:
    values = field.read().ravel()
    if len(values) != row_count:
        raise _make_error(field, f"has {len(values)} entries for {row_count} rows")
    spellings, codes = np.unique(values, return_inverse=True)
    return list(map(_normalize_word, spellings.tolist())), codes


def _make_error(field: Field, cause: str) -> FileError:
    remedy = f"correct it, or pass --ignore-field {field.selector} to disregard it"
    return FileError(field.path, f"{field.name!r} {cause}; {remedy}")


def _read_flags(field: Field, row_count: int) -> np.ndarray:
    words, codes = _read_words(field, row_count)
    if unknown := [word for word in words if word not in _FLAG_BY_WORD]:
        raise _make_error(field, f"contains {format_keys(unknown)}, not True or False")
    return np.array([_FLAG_BY_WORD[word] for word in words])[codes]


def _read_split(field: Field, row_count: int) -> np.ndarray:
    words, codes = _read_words(field, row_count)
    if len(words) == 1 and words[0] not in _SUBSET_BY_WORD:
        return np.full(row_count, "test")  # such as the number of a random split
    if unknown := [word for word in words if word not in _SUBSET_BY_WORD]:
        known = "train, validation, test, query or gallery"
        raise _make_error(field, f"contains {format_keys(unknown)}, not {known}")
    return np.array([_SUBSET_BY_WORD[word] for word in words])[codes]


def read_subsets(fields: dict[str, Field], row_count: int, is_training_set: bool) -> Subsets:
    """Combine the fields of ``SUBSET_KINDS``, by kind. A training row is never on a side."""
    flags = {kind: _read_flags(f, row_count) for kind, f in fields.items() if kind != "split"}
    split = np.full(row_count, "test")
    if "split" in fields:
        split = _read_split(fields["split"], row_count)
    train = (split == "train") | flags.get("is_train", False)
    if is_training_set:
        return Subsets(~train, ~train, train if train.any() else ~train)
    present = set(split[~train].tolist())
    if {"validation", "test"} <= present and not {"query", "gallery"} & present:
        field = fields["split"]
        cause = "has validation and test rows, which are two sets; keep one of them in the table"
        raise FileError(field.path, f"{field.name!r} {cause}")
    if "is_query" in flags or "is_gallery" in flags:
        query = flags["is_query"] if "is_query" in flags else ~flags["is_gallery"]
        gallery = flags.get("is_gallery", ~query)
    elif "query" in present and present & {"gallery", "test"}:
        query, gallery = split == "query", split == ("gallery" if "gallery" in present else "test")
    elif len(present) > 1:
        raise _make_error(
            fields["split"], f"has {format_keys(sorted(present))}, not query and gallery"
        )
    else:
        query = gallery = ~train
    subsets = Subsets(query & ~train, gallery & ~train, train)
    if not (subsets.query | subsets.gallery).any():
        raise _make_error(next(iter(fields.values())), "labels every row as training or unused")
    return subsets
