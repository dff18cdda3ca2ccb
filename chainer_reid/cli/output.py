"""Tables and JSON for standard output."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from chainer_reid.io import Split
    from chainer_reid.io.fields import FieldUsage

#: The scores that have confidence intervals, and their names in tables.
SCORE_LABELS = {"mAP": "mAP", "rank1": "rank-1"}

_MAX_LISTED_FIELDS = 30


def format_value(value: object) -> str:
    """Return a value as a terminal can show it."""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)  # no escape code reaches the terminal


def format_table(columns: Mapping[str, Iterable[object]]) -> str:
    """Return left-aligned columns under their names."""
    cells = [[name, *map(format_value, values)] for name, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*cells))


def _collect_usage(splits: Sequence[Split]) -> list[FieldUsage]:
    return list(dict.fromkeys(entry for split in splits for entry in split.usage))


def format_json(values: Mapping[str, object], *splits: Split) -> str:
    """Return ``values`` as a JSON object, with the role of every input field under ``usage``."""
    return json.dumps({**values, "usage": [entry._asdict() for entry in _collect_usage(splits)]})


def append_usage(text: str, *splits: Split) -> str:
    """Return ``text``, a blank line, and the used and unused fields of each file."""
    groups: dict[tuple[str, str], list[str]] = {}
    for file, field, role, note in sorted(_collect_usage(splits), key=lambda entry: not entry.role):
        description = field + (f" as {role}" if role else "") + (f" ({note})" if note else "")
        groups.setdefault(("used" if role else "unused", file), []).append(description)
    lines = []
    for (status, file), descriptions in groups.items():
        listed, omitted = descriptions[:_MAX_LISTED_FIELDS], descriptions[_MAX_LISTED_FIELDS:]
        suffix = f", and {len(omitted)} more, which --json lists" if omitted else ""
        fields = ", ".join(map(format_value, listed))
        lines.append(f"{status:<6}  {format_value(file)}: {fields}{suffix}")
    return "\n".join([text, "", *lines])


def warn_of_missing_images(split: Split, directory: Path | None, shown_count: int) -> None:
    """Say on stderr if neither ``--images`` nor the stored directory gave the report an image."""
    searched = directory or split.query_image_directory or split.gallery_image_directory
    if searched and not shown_count:
        cause = f"the input names no image that is in {format_value(searched)}"
        remedy = "" if directory else "; if they have moved or are links, pass --images DIRECTORY"
        print(f"chainer-reid: {cause}, so the report has none{remedy}", file=sys.stderr)


def describe_items(
    split: Split, side: str, indices: np.ndarray, prefix: str
) -> dict[str, list[object]]:
    """Return the row, id, camera and name of a side's items, as columns that start with prefix."""
    columns = {prefix: split.get_file_rows(side, indices).tolist()}
    for kind in "id", "cam", "name":
        values = getattr(split, f"{side}_{kind}s")
        if values is not None:
            # An array of paths with one entry per index could take gigabytes.
            columns[f"{prefix}_{kind}"] = list(map(values.tolist().__getitem__, indices.tolist()))
    return columns
