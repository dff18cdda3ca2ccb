"""Decoding lists of image files in parallel, where some may be unreadable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import chain

import numpy as np

from chainer_reid._training.batches import create_loader_pool
from chainer_reid._training.progress import create_progress_bar
from chainer_reid.datasets.images import read_image

_MAX_LISTED_ERRORS = 20
_CHECK_BATCH_SIZE = 256


def _try_read_image(path: str, size: tuple[int, int]) -> np.ndarray | str:
    try:
        return read_image(path, size)
    except OSError as error:
        return f"cannot read the image {path}: {error.strerror}"
    except ValueError as error:
        return str(error)


def decode_batches(
    paths: Sequence[str], size: tuple[int, int], batch_size: int
) -> Iterator[list[np.ndarray | str]]:
    """Yield each file's image or error message. The next batch is decoded meanwhile."""
    with create_loader_pool() as pool:
        pending: list[Future[np.ndarray | str]] = []
        for start in range(0, len(paths) + batch_size, batch_size):
            batch = [future.result() for future in pending]
            pending = [
                pool.submit(_try_read_image, x, size) for x in paths[start : start + batch_size]
            ]
            if batch:
                yield batch


def check_images(paths: Sequence[str]) -> None:
    """Raise a ValueError that names the unreadable images."""
    results = chain.from_iterable(decode_batches(paths, (1, 1), _CHECK_BATCH_SIZE))
    errors = []
    with create_progress_bar("checking", len(paths), unit="image") as bar:
        for result in results:
            errors += [result] * isinstance(result, str)
            bar.update()
    if errors:
        summary = f"{len(errors)} of {len(paths)} images are unreadable:"
        raise ValueError("\n".join([summary, *map(str, errors[:_MAX_LISTED_ERRORS])]))
