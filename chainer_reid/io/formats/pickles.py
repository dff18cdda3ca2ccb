"""Pickles are rejected, with the Python statement that converts them."""

from __future__ import annotations

from pathlib import Path

from chainer_reid.io.errors import FileError

_CONVERSION = 'numpy.savez("out.npz", **pickle.load(open(FILE, "rb")))'


def make_pickle_error(path: Path, conversion: str) -> FileError:
    """Return the error for a pickle. ``FILE`` in ``conversion`` is replaced by ``path``."""
    statement = conversion.replace("FILE", repr(str(path)))
    return FileError(
        path,
        "contains a pickle, which is never read because it can run code. "
        f"If you trust it, convert it in Python:\n    {statement}",
    )


def check_not_pickle(path: Path, conversion: str = _CONVERSION) -> None:
    """Raise if ``path`` has the suffix of a pickle."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise make_pickle_error(path, conversion)
