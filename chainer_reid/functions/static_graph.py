"""Support for ``chainer.static_graph``, which records nodes once and replays only their forward."""

from __future__ import annotations

import chainer
from chainer.functions.normalization.batch_normalization import BatchNormalization

from chainer_reid._core.arrays import Array


def is_recording() -> bool:
    return chainer.config.schedule_func is not None


def check_not_recording(operation: str) -> None:
    """Reject an operation whose replay would reuse the first batch's values."""
    if is_recording():
        raise RuntimeError(
            f"{operation} cannot be replayed by chainer.static_graph; "
            "move it out of the decorated method"
        )


def record_batch_statistics(normalized: chainer.Variable) -> None:
    """Make the gradient of a batch normalization, given its output, correct in a static graph.

    Chainer's gradient node keeps the first batch's arrays of statistics. The step that is recorded
    here copies each later batch's statistics into them.
    """
    node = normalized.creator_node
    if not (is_recording() and isinstance(node, BatchNormalization)):
        return
    mean, inv_std = node.mean, node.inv_std

    @chainer.static_code
    def copy_statistics() -> None:
        mean[...], inv_std[...] = node.mean, node.inv_std
        node.mean, node.inv_std = mean, inv_std

    copy_statistics()


class RecordedArray:
    """An array of the static graph that is being recorded."""

    def __init__(self, array: Array) -> None:
        self._schedule = chainer.config.schedule_func
        self._array_index = self._schedule.get_unique_index_from_array(array)

    def has_consumer(self) -> bool:
        """Return whether a node that has been recorded since takes the array as an input."""
        return any(
            array_index == self._array_index
            for step in self._schedule.schedule_info_list
            for _, array_index in step.inputs_hooks
        )
