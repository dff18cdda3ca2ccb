"""A progress bar that long reductions advance."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from chainer_reid._core import tuning

_callback: ContextVar[Callable[[int], object]] = ContextVar("callback", default=lambda count: None)


def get_progress_callback() -> Callable[[int], object]:
    """Return the function that takes a number of finished pairs. Any thread may call it."""
    return _callback.get()


@contextmanager
def show_progress(description: str, pair_count: int) -> Iterator[None]:
    """Show a bar for the reductions inside, if they take long and stderr is a terminal."""
    if pair_count < tuning.CHUNK_ELEMENTS or not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    from tqdm import tqdm

    with tqdm(
        desc=description,
        total=pair_count,
        delay=tuning.PROGRESS_DELAY,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    ) as bar:
        token = _callback.set(bar.update)
        try:
            yield
        finally:
            _callback.reset(token)
