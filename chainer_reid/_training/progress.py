"""What a run shows: a progress bar, a line per validation, the log file and its plot."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import chainer
from chainer.training import Trainer
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tqdm import tqdm

from chainer_reid._training.snapshots import (
    BEST_MODEL_NAME,
    SCORE_KEY,
    PeriodicSnapshot,
    find_best_entry,
)
from chainer_reid.io.writing import atomic_text, open_atomically

LOG_NAME = "log"
_PLOT_NAME = "training.png"
_LOSS_KEY = "main/loss"
_REDIRECTED_INTERVAL_SECONDS = 60


def create_progress_bar(description: str, total: int, initial: int = 0, unit: str = "it") -> tqdm:
    """Return a bar on stderr. In a file, it is updated only once a minute."""
    interval = 0.5 if sys.stderr.isatty() else _REDIRECTED_INTERVAL_SECONDS
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        leave=False,
        delay=interval,
        mininterval=interval,
        maxinterval=interval,
    )


def print_message(bar: tqdm, message: str) -> None:
    """Print a line on stderr, in place of the bar if it has been drawn."""
    if bar.last_print_t > bar.start_t:
        bar.clear()
    print(message, file=sys.stderr)


def _plot_log(log: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = {_LOSS_KEY: "training loss", SCORE_KEY: "validation mAP"}
    for axes, (key, label) in zip(figure.subplots(1, 2, sharex=True), panels.items()):
        entries = [entry for entry in log if key in entry]
        axes.plot([x["iteration"] for x in entries], [x[key] for x in entries], marker=".")
        axes.set(xlabel="iteration", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def check_no_trained_model(directory: Path) -> None:
    """Reject a start at iteration 0 where it would replace the model and log of a longer run."""
    path = directory / LOG_NAME
    if path.exists():
        is_trained = any(entry.get("iteration") for entry in json.loads(path.read_bytes()))
    else:
        is_trained = (directory / BEST_MODEL_NAME).exists()  # a run writes its log first
    if is_trained:
        raise ValueError(
            f"{directory} holds a trained model, and no snapshot of its run is loaded; choose "
            "another output directory"
        )


def _write_log(trainer: Trainer) -> None:
    log = trainer.get_extension("LogReport").log
    with atomic_text(Path(trainer.out, LOG_NAME)) as log_file:
        json.dump(log, log_file, indent=4)
    if log:
        with open_atomically(Path(trainer.out, _PLOT_NAME)) as plot_file:
            _plot_log(log).savefig(plot_file, format="png")


class ProgressReport(chainer.training.Extension):
    """Advances the bar, and publishes the log whenever it has a new entry."""

    priority = PeriodicSnapshot.priority - 1  # so a log past iteration 0 implies a snapshot

    def initialize(self, trainer: Trainer) -> None:
        if trainer.is_before_training:
            check_no_trained_model(Path(trainer.out))
        _write_log(trainer)  # a kill may have followed the snapshot
        iteration_count = trainer.stop_trigger.get_training_length()[0]
        self._bar = create_progress_bar("training", iteration_count, trainer.updater.iteration)

    def __call__(self, trainer: Trainer) -> None:
        self._bar.update(trainer.updater.iteration - self._bar.n)
        if SCORE_KEY not in trainer.observation:
            return
        _write_log(trainer)
        log = trainer.get_extension("LogReport").log
        entry = log[-1]
        loss = f"{entry[_LOSS_KEY]:7.4f}" if _LOSS_KEY in entry else f"{'-':>7}"
        print_message(
            self._bar,
            f"iteration {entry['iteration']:>6}  loss {loss}  mAP {entry[SCORE_KEY]:.4f}  "
            f"rank-1 {entry['reid/rank1']:.4f}  {entry['elapsed_time']:6.0f} s"
            + "  best"
            * (find_best_entry(log) is entry),
        )

    def finalize(self) -> None:
        self._bar.close()
