"""Loads the cuDNN of the extra ``[cuda12]``. CuPy 13 does not look in that wheel."""

import ctypes
from importlib import metadata


def preload_library() -> None:
    """Load cuDNN 8, the version that Chainer and CuPy 13 use, if its wheel is installed."""
    try:
        path = metadata.distribution("nvidia-cudnn-cu12").locate_file(
            "nvidia/cudnn/lib/libcudnn.so.8"
        )
        ctypes.CDLL(str(path))
    except (metadata.PackageNotFoundError, OSError):
        return
