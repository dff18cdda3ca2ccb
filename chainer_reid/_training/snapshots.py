"""Chainer's .npz files, written atomically and read without pickle."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import chainer
import numpy as np
from chainer.training import Trainer

from chainer_reid.io.formats.checks import translate_errors
from chainer_reid.io.writing import open_atomically

BEST_MODEL_NAME = "best.npz"
SNAPSHOT_NAME = "snapshot.npz"
SCORE_KEY = "reid/mAP"

#: A kill loses at most about this much training.
_SNAPSHOT_INTERVAL_SECONDS = 120


def save_snapshot(path: Path, target: Any) -> None:
    with open_atomically(path) as file:
        chainer.serializers.save_npz(file, target, compression=False)


def load_snapshot(path: str | os.PathLike[str], target: Any) -> None:
    """Load a file of ``chainer.serializers.save_npz``, whose own reader would run pickled code.

    Args:
        path: The .npz file.
        target: A Trainer, a link or an optimizer.

    Raises:
        ValueError: If the file is corrupt, has pickled data, or does not fit ``target``.
        OSError: If the file cannot be opened.

    >>> saved, loaded = chainer.links.Linear(2, 3), chainer.links.Linear(2, 3)
    >>> chainer.serializers.save_npz("link.npz", saved)
    >>> load_snapshot("link.npz", loaded)
    >>> np.array_equal(loaded.W.array, saved.W.array)
    True
    """
    with (
        open(path, "rb") as file,
        translate_errors(Path(path), "a snapshot"),
        np.load(file, allow_pickle=False) as arrays,
    ):
        chainer.serializers.NpzDeserializer(arrays).load(target)


def find_best_entry(log: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the entry with the highest score, which is not NaN. Of equal ones, the latest."""
    scored = [entry for entry in reversed(log) if entry[SCORE_KEY] >= 0]
    return max(scored, key=lambda entry: entry[SCORE_KEY], default=None)


def save_best_model(trainer: Trainer) -> None:
    """Save the model if the latest validation is the best. The log is the only state."""
    log = trainer.get_extension("LogReport").log
    if find_best_entry(log) is log[-1]:
        model = trainer.updater.get_optimizer("main").target
        save_snapshot(Path(trainer.out, BEST_MODEL_NAME), model)


class PeriodicSnapshot(chainer.training.Extension):
    """Saves the Trainer at each validation, at the stop, and every few minutes."""

    priority = -100  # after every extension whose state it saves

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._last_time = time.monotonic()

    def __call__(self, trainer: Trainer) -> None:
        is_due = time.monotonic() - self._last_time > _SNAPSHOT_INTERVAL_SECONDS
        is_last = trainer.stop_trigger.get_training_length() == (
            trainer.updater.iteration,
            "iteration",
        )
        if is_due or is_last or SCORE_KEY in trainer.observation:
            save_snapshot(Path(trainer.out, self._file_name), trainer)
            self._last_time = time.monotonic()
