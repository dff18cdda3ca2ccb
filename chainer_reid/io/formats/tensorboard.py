"""TensorBoard's projector files: ``tensors.tsv``, and its labels in ``metadata.tsv``."""

from __future__ import annotations

from pathlib import Path

from chainer_reid.io.formats.interface import Table
from chainer_reid.io.formats.text import parse_text

_TENSORS, _METADATA = "tensors.tsv", "metadata.tsv"


def find_projector_files(path: Path) -> tuple[Path, Path] | None:
    """Return both files, if ``path`` is ``tensors.tsv`` or a directory, and both exist."""
    tensors = path / _TENSORS if path.is_dir() else path
    metadata = tensors.with_name(_METADATA)
    has_both = tensors.name == _TENSORS and tensors.is_file() and metadata.is_file()
    return (tensors, metadata) if has_both else None


def is_metadata(path: Path) -> bool:
    """Return whether ``path`` is the ``metadata.tsv`` beside a ``tensors.tsv``."""
    return path.name == _METADATA and find_projector_files(path.parent) is not None


def parse_metadata(path: Path) -> Table:
    """Parse labels in which only tabs delimit columns, as in ``Smith, J`` or ``person 7``."""
    return parse_text(path, delimiter="\t")
