"""Libraries that only one format needs."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType

from chainer_reid.io.errors import FileError


def import_extra(path: Path, module_name: str, extra: str) -> ModuleType:
    """Import a module, or raise a ``FileError`` with the command that installs ``extra``."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        command = f"pip install 'chainer_reid[{extra}]'"
        cause = f"needs {module_name.partition('.')[0]} ({error})"
        raise FileError(path, f"{cause}; install it with: {command}") from None
