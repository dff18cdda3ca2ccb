"""Errors for labels that would silently merge identities, divide one, or add one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from chainer_reid._core.labels import as_labels, encode, has_string_dtype
from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import parse_column_name
from chainer_reid.io.fields import Field

NUMBER_PATTERN = re.compile(
    r"[-+]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?"
)

_CODE_WITH_EXPONENT = re.compile(r"[0-9]{1,400}[eE][0-9]{1,3}")
_WORDS = re.compile(r"(?:[^\W\d]|[ -]){3,}")
_SUMMARY_ROW = re.compile(r"(grand )?total|sum|mean|average", re.IGNORECASE)

#: How programs write a missing value. ``NA`` and ``Nan`` can be names.
_MISSING_LABEL_PATTERN = re.compile(r"#N/A|#[A-Z/0]+[!?]|<NA>|N/A|n/a|nan|NaN|NULL|None|null|")

#: Among numbers: a missing value, or a number with something attached to it.
_INVALID_LABEL_PATTERN = re.compile(
    r"(?i)#\S+|<?n[./]?[ad]\.?>?|nan|none|null|nil|-?inf(inity)?|total|unk(nown)?|missing|tbd"
    r"|unlabell?ed|undefined|\W+|([a-z]*\W+)?\d[\d\W]*(\W[a-z]+\W*)?"
)


def check_unicode_forms(path: Path, name: str, labels: np.ndarray) -> None:
    """Raise if the Unicode normalization of ``evaluate`` would merge two labels."""
    spellings = sorted(set(labels.tolist()))
    first_by_label: dict[str, str] = {}
    for spelling, label in zip(spellings, as_labels(name, spellings).tolist()):
        if (first := first_by_label.setdefault(label, spelling)) != spelling:
            cause = f"has {first!a} and {spelling!a}, which differ only in their Unicode form"
            raise FileError(path, f"{name} {cause}; merge or rename those directories")


def check_exact_integers(path: Path, name: str, labels: np.ndarray, dtype: np.dtype) -> None:
    """Raise if the conversion to ``dtype`` has changed labels."""
    stored: Mapping[str, Any] = dtype.metadata or {}
    if "epsilon" in stored and abs(labels).max(initial=0) >= 2 / stored["epsilon"]:
        cause = f"contains {abs(labels).max()} as {stored['name']}, which rounds such large labels"
        raise FileError(path, f"{name} {cause}; store them as integers")
    if dtype.kind == "u" and dtype.itemsize > 1 and name.endswith("ids"):
        limit = np.iinfo(dtype).max
        if (labels == limit).any() and not ((limit // 2 < labels) & (labels < limit)).any():
            cause = f"contains {limit}, which is how {dtype} stores the junk label -1"
            raise FileError(path, f"{name} {cause}; save the labels as signed integers")


def check_exponents(path: Path, name: str, cells: list[str]) -> None:
    """Raise if codes such as ``1E2`` and ``10E1`` would become one number."""
    codes = [cell for cell in cells if _CODE_WITH_EXPONENT.fullmatch(cell)]
    is_numeric = codes and all(map(NUMBER_PATTERN.fullmatch, cells))
    if is_numeric and len(set(map(Decimal, codes))) < len(codes):
        cause = f"has codes like {codes[0]!r} that are equal as numbers"
        raise FileError(path, f"{name} {cause}; give them a prefix, or write them as integers")


def check_missing_labels(
    field: Field, name: str, cells: list[str], codes: np.ndarray, ignore_label: str | None
) -> None:
    """Raise if a missing or damaged label would become an identity."""
    counts = dict(zip(cells, np.bincount(codes).tolist()))
    # "target" is also a common label, and single letters are no headers.
    if field.name in counts and field.name != "target" and parse_column_name(field.name):
        cause = f"contains its header {field.name!r} again, as where files were concatenated"
        raise FileError(field.path, f"{name} {cause}; delete that row")
    for junk in ("-1", ignore_label or "-1"):
        counts.pop(junk, None)
    words = [cell for cell in counts if not NUMBER_PATTERN.fullmatch(cell)]
    word_count = sum(counts[word] for word in words)
    number_count = sum(counts.values()) - word_count
    invalid = list(filter(_INVALID_LABEL_PATTERN.fullmatch, words))
    remedy = "correct it, or write -1 if the item is junk"
    if not number_count or (number_count < word_count and len(invalid) < len(words)):
        invalid = list(filter(_MISSING_LABEL_PATTERN.fullmatch, words))
    elif not invalid and number_count >= 2 * word_count and not field.selected_roles:
        invalid = [word for word in words if counts[word] == 1]  # probably typing errors
        remedy += f", or pass --field {name}={field.selector} if it is a label"
    is_summary = _SUMMARY_ROW.fullmatch(cells[codes[-1]]) and counts.get(cells[codes[-1]]) == 1
    if is_summary and not (invalid or field.selected_roles):
        remedy = f"delete that row, or pass --field {name}={field.selector} if it is a label"
        raise FileError(field.path, f"{name} ends with a spreadsheet's total; {remedy}")
    if invalid:
        position = int(np.isin(cells, invalid)[codes].argmax())
        context = " among numbers" if number_count else ", a missing value"
        found = f"{cells[codes[position]]!r}{context}, as entry {position + 1}"
        raise FileError(field.path, f"{name} contains {found}; {remedy}")


def check_spellings(field: Field, name: str, cells: list[str], codes: np.ndarray) -> None:
    """Raise if a word occurs once, and repeatedly in another case or width, or without a period."""
    counts = dict(zip(cells, np.bincount(codes).tolist()))
    words = {cell: unicodedata.normalize("NFKC", cell).rstrip(".") for cell in cells}
    # Codes such as "aB3x" are case-sensitive.
    folded = {
        cell: word.casefold()
        for cell, word in words.items()
        if _WORDS.fullmatch(word) and word in (word.lower(), word.upper(), word.title())
    }
    repeated = {word: cell for cell, word in folded.items() if counts[cell] > 1}
    for cell, word in () if field.selected_roles else folded.items():
        if counts[cell] == 1 and word in repeated:
            raise FileError(
                field.path,
                f"{name} contains {cell!r} once beside {repeated[word]!r}; correct it, or pass "
                f"--field {name}={field.selector} if they are two labels",
            )


def check_comparable_labels(sets: dict[str, np.ndarray]) -> None:
    """Raise if one side has integers and the other strings that cannot be compared with them.

    A set of string labels may contain only numeric ones by coincidence. If the two sides then
    share no label, it is no coincidence, and ``encode`` rejects them.
    """
    number_name, string_name = sorted(sets, key=lambda name: has_string_dtype(sets[name]))
    if has_string_dtype(sets[number_name]) or not has_string_dtype(sets[string_name]):
        return
    numbers, strings = set(map(str, sets[number_name].tolist())), set(sets[string_name].tolist())
    for string in sorted(strings - numbers):
        if string.isdecimal() and str(int(string)) in numbers:
            raise ValueError(
                f"{string_name} contains {string!r} and {number_name} the integer {int(string)}, "
                "which may be one label or two; spell it in one way, or give it a prefix"
            )
    if numbers.isdisjoint(strings):
        encode(**sets)
