"""Checks and adapters for the Chainer triggers that monitor an evaluator's scores.

Chainer's triggers assume a finite value in every interval, and a snapshot can be written before
they have seen the current iteration's value. Their state has no public accessors.
"""

from __future__ import annotations

import copy
import math
import operator
import re
from collections.abc import Callable, Collection

import chainer
import numpy as np
from chainer.training import Trainer
from chainer.training.triggers import BestValueTrigger, EarlyStoppingTrigger

_SCORE_KEY_PATTERN = re.compile(r".*/(mAP|mINP|rank\d+)")


def check_triggers(
    trainer: Trainer, evaluator_name: str, score_keys: Collection[str], is_exhaustive: bool
) -> None:
    """Raise ``ValueError`` for a trigger that cannot work with the evaluator's scores.

    Args:
        trainer: The Trainer, before its first iteration.
        evaluator_name: The name under which the evaluator is registered.
        score_keys: The observation keys that it reports.
        is_exhaustive: Whether it reports no other key.
    """
    entries = sorted(trainer._extensions.items(), key=lambda item: -item[1].priority)
    monitored_keys, has_evaluator_run = [], False
    for name, entry in entries:
        has_evaluator_run |= name == evaluator_name
        if isinstance(entry.trigger, BestValueTrigger):
            monitored_keys.append(entry.trigger._key)
            if entry.trigger._key in score_keys and not has_evaluator_run:
                raise ValueError(
                    f"the extension {name!r} is triggered by {entry.trigger._key!r}, but it runs "
                    f"before the evaluator {evaluator_name!r}; extend it with a priority below "
                    f"{trainer._extensions[evaluator_name].priority}"
                )
    # ChainerMN's MultiNodeEarlyStoppingTrigger wraps Chainer's, and adds a suffix to its key.
    stop_trigger = getattr(trainer.stop_trigger, "actual_trigger", trainer.stop_trigger)
    if isinstance(stop_trigger, EarlyStoppingTrigger):
        key = stop_trigger.monitor.removesuffix("_aggregated")
        monitored_keys.append(key)
        is_score = key in score_keys or _SCORE_KEY_PATTERN.fullmatch(key)
        is_error_rate = key.endswith("/eer")
        if is_score and not is_error_rate and stop_trigger._compare is operator.lt:
            raise ValueError(
                f"EarlyStoppingTrigger would minimize {key!r}, and stop while the score improves; "
                'create it with mode="max"'
            )
    for key in monitored_keys:
        if is_exhaustive and key.rpartition("/")[0] == evaluator_name and key not in score_keys:
            raise ValueError(
                f"a trigger monitors {key!r}, which the evaluator does not report; monitor one of "
                f"{', '.join(score_keys)}, or add the score to the evaluator's options"
            )


def _advance_best_value_trigger(trigger: BestValueTrigger, trainer: Trainer) -> bool:
    if trigger._key not in trainer.observation and not trigger._summary.compute_mean():
        trigger._interval_trigger(trainer)  # an interval without an evaluation has no score
        return False
    if trigger._best_value is not None and math.isnan(trigger._best_value):
        trigger._best_value = None  # no score compares as better than NaN
    return trigger(trainer) and not math.isnan(trigger._best_value)


class _BestScoreAdapter:
    """Wraps a ``BestValueTrigger``, and keeps its snapshot format."""

    def __init__(self, trigger: BestValueTrigger, trainer: Trainer) -> None:
        self._trigger, self._trainer = trigger, trainer
        self._last_iteration: int | None = None
        self._has_fired = False

    def __call__(self, trainer: Trainer) -> bool:
        # Several extensions may share a trigger, which must count each score once.
        if self._last_iteration != trainer.updater.iteration:
            self._last_iteration = trainer.updater.iteration
            self._has_fired = _advance_best_value_trigger(self._trigger, trainer)
        return self._has_fired

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        trigger = self._trigger
        is_pending = self._last_iteration != self._trainer.updater.iteration
        if is_pending and isinstance(serializer, chainer.Serializer):
            trigger = copy.deepcopy(trigger)  # save the state at the end of this iteration
            _advance_best_value_trigger(trigger, self._trainer)
        trigger.serialize(serializer)


def adapt_best_value_triggers(trainer: Trainer, score_keys: Collection[str]) -> None:
    """Make the triggers on ``score_keys`` skip NaN and missing scores, and resume correctly."""
    adapters: dict[int, _BestScoreAdapter] = {}
    for entry in trainer._extensions.values():
        if isinstance(entry.trigger, BestValueTrigger) and entry.trigger._key in score_keys:
            adapter = _BestScoreAdapter(entry.trigger, trainer)
            entry.trigger = adapters.setdefault(id(entry.trigger), adapter)


class _DeferredInterval:
    """Postpones an interval trigger until the observation contains ``key``."""

    def __init__(self, interval_trigger: Callable[[Trainer], bool], key: str) -> None:
        self._interval_trigger, self._key = interval_trigger, key
        self.is_pending = False

    def __call__(self, trainer: Trainer) -> bool:
        is_due = self._interval_trigger(trainer) or self.is_pending
        self.is_pending = is_due and self._key not in trainer.observation
        return is_due and not self.is_pending


class EarlyStoppingAdapter:
    """Aligns an ``EarlyStoppingTrigger`` with the evaluations, and saves its state in snapshots.

    Chainer does not serialize this trigger, so a resumed run would forget its best score.
    """

    def __init__(self) -> None:
        self._trainer: Trainer | None = None
        self._loaded_state: tuple[float, int, bool] | None = None

    def attach(self, trainer: Trainer, score_keys: Collection[str]) -> None:
        """Adapt ``trainer.stop_trigger`` if it monitors one of ``score_keys``."""
        trigger = trainer.stop_trigger
        if isinstance(trigger, EarlyStoppingTrigger) and trigger.monitor in score_keys:
            self._trainer = trainer
            trigger._interval_trigger = _DeferredInterval(
                trigger._interval_trigger, trigger.monitor
            )
            self._restore_state()

    def _restore_state(self) -> None:
        # A snapshot is loaded before attach, or after it with snapshot(autoload=True).
        if self._trainer is not None and self._loaded_state is not None:
            trigger = self._trainer.stop_trigger
            trigger._interval_trigger(self._trainer)  # advance it to the snapshot's iteration
            trigger.best, trigger.count, trigger._interval_trigger.is_pending = self._loaded_state
            self._loaded_state = None

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        if isinstance(serializer, chainer.Deserializer):
            try:
                best, count, is_pending = serializer("early_stopping", None)
            except (KeyError, TypeError, ValueError):  # the saved run had no early stopping
                return
            self._loaded_state = float(best), int(count), bool(is_pending)
            self._restore_state()
        elif self._trainer is not None:
            # The Trainer calls its stop trigger after all extensions, so advance a copy.
            trigger = copy.copy(self._trainer.stop_trigger)
            trigger.verbose, trigger._max_trigger = False, chainer.training.get_trigger(None)
            trigger = copy.deepcopy(trigger)
            trigger(self._trainer)
            state = trigger.best, trigger.count, trigger._interval_trigger.is_pending
            serializer("early_stopping", np.array(state, np.float64))
