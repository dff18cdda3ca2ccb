"""Running a model over an iterator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np
from chainer.dataset import concat_examples, convert

from chainer_reid._core.arrays import Array, get_array_module, unwrap_variable
from chainer_reid._core.labels import as_labels

#: A list of examples, each ``(x, id)`` or ``(x, id, camera)``.
Batch = Sequence[Sequence[Any]]


class Embedded(NamedTuple):
    """The output of :func:`embed`."""

    embeddings: Array  #: (N, D), on the model's device
    ids: np.ndarray  #: (N,)
    cams: np.ndarray | None  #: (N,), or None if the examples have no cameras

    def select_rows(self, indices: np.ndarray) -> Embedded:
        """Return the examples at ``indices``, a host array of integers."""
        with chainer.using_device(chainer.backend.get_device_from_array(self.embeddings)):
            embeddings = self.embeddings[get_array_module(self.embeddings).asarray(indices)]
        cams = None if self.cams is None else self.cams[indices]
        return Embedded(embeddings, self.ids[indices], cams)


def embed(
    iterator: Iterable[Batch],
    model: Callable[[Any], Array | chainer.Variable],
    converter: Callable[..., Any] = concat_examples,
    device: chainer.backend.Device | int | str | None = None,
) -> Embedded:
    """Run ``model`` over one pass of ``iterator``, in test mode and without a graph.

    Args:
        iterator: An iterator, with ``repeat=False``, over batches of ``(x, id)`` or
            ``(x, id, camera)``. It is reset first.
        model: Maps a batch of N inputs ``x`` to embeddings, (N, D). Further axes are flattened.
        converter: Converts a list of examples and ``device`` to ``x``, or to a tuple whose first
            element is ``x``.
        device: The device to which the converter sends ``x``. None leaves ``x`` on its device.

    Returns:
        A named tuple ``(embeddings, ids, cams)`` for the M examples, in iteration order.
        ``embeddings`` is (M, D), on the model's device. ``ids`` and ``cams`` are (M,), on the host,
        and ``cams`` is None if the examples have no cameras.

    Raises:
        ValueError: If ``iterator`` repeats or is a data set, if an example has another form, or if
            ``model`` does not return one embedding per example.

    >>> batches = chainer.iterators.SerialIterator([(np.ones(2), "ann")], 1, repeat=False)
    >>> embed(batches, lambda x: 2 * x)
    Embedded(embeddings=array([[2., 2.]]), ids=array(['ann'], dtype='<U3'), cams=None)
    """
    check_iterator("iterator", iterator)
    return embed_batches(reset_iterator(iterator), model, converter, device)


def _is_batch(value: object) -> bool:
    return isinstance(value, (tuple, list)) and all(
        isinstance(example, (tuple, list)) and len(example) in (2, 3) for example in value
    )


def check_iterator(name: str, iterator: Any) -> None:
    """Accept a finite iterator or a sequence of batches; reject others, such as a data set."""
    if isinstance(iterator, Iterator) or not hasattr(iterator, "__getitem__"):
        if getattr(iterator, "repeat", False):
            raise ValueError(f"{name} would never end; create it with repeat=False")
        is_valid = isinstance(iterator, Iterable)
    else:
        is_valid = not isinstance(iterator, Mapping) and (
            len(iterator) == 0 or _is_batch(iterator[0])
        )
    if not is_valid:
        raise ValueError(
            f"{name} must be an iterator over batches of (x, id) or (x, id, camera), but its type "
            f"is {type(iterator).__name__}; for a data set, pass "
            "chainer.iterators.SerialIterator(dataset, 256, repeat=False, shuffle=False)"
        )


def reset_iterator(iterator: Any) -> Iterable[Batch]:
    """Return the batches of one pass of ``iterator``, from its start."""
    if hasattr(iterator, "dataset") and not len(iterator.dataset):
        return ()  # Chainer's iterators would divide by the data set's length
    if hasattr(iterator, "reset"):
        iterator.reset()
    return iterator


def _embed_batch(
    batch: Batch,
    model: Callable[[Any], Array | chainer.Variable],
    converter: Callable[..., Any],
    device: chainer.backend.Device | None,
) -> Array:
    if converter is concat_examples:  # string labels cannot be sent to a GPU, so convert only x
        x = concat_examples([example[0] for example in batch], device)
    else:
        x = convert._call_converter(converter, batch, device)
        x = x[0] if isinstance(x, tuple) else x
    with chainer.using_device(device or chainer.backend.get_device_from_array(x)):
        output = unwrap_variable(model(x))
    if getattr(output, "shape", ())[:1] != (len(batch),):
        raise ValueError(
            f"the model or eval_func must return one embedding for each of {len(batch)} examples, "
            f"but it returned {getattr(output, 'shape', type(output).__name__)}"
        )
    # A model may return the same buffer for every batch, as a static graph does.
    with chainer.using_device(chainer.backend.get_device_from_array(output)):
        return output.reshape(len(batch), -1).copy()


def embed_batches(
    batches: Iterable[Batch],
    model: Callable[[Any], Array | chainer.Variable],
    converter: Callable[..., Any],
    device: chainer.backend.Device | int | str | None,
) -> Embedded:
    """Implement :func:`embed` for batches that need no check or reset."""
    device = None if device is None else chainer.get_device(device)
    outputs: list[Array] = []
    # The labels keep their scalar types, so that as_labels can detect a loss of precision.
    ids: list[object] = []
    cams: list[object] = []
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        for batch in filter(len, batches):
            if not _is_batch(list(batch)):
                raise ValueError("each example must be a tuple (x, id) or (x, id, camera)")
            ids += [example[1] for example in batch]
            cams += [example[2] for example in batch if len(example) == 3]
            if len(cams) not in (0, len(ids)):
                raise ValueError(
                    f"only {len(cams)} of the first {len(ids)} examples have a camera; "
                    "give a camera to all examples or to none"
                )
            outputs.append(_embed_batch(batch, model, converter, device))
    embeddings = np.empty((0, 0))
    if outputs:
        with chainer.using_device(chainer.backend.get_device_from_array(outputs[0])):
            embeddings = get_array_module(outputs[0]).concatenate(outputs)
    return Embedded(embeddings, as_labels("ids", ids), as_labels("cameras", cams) if cams else None)
