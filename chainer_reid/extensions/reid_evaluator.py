"""The Trainer extension that scores a split."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import chainer
from chainer.dataset import concat_examples
from chainer.training import Trainer, extensions

from chainer_reid._core.arrays import HostArray
from chainer_reid._core.mpi import Communicator
from chainer_reid._core.validation import NonFiniteError, validate_positive_integer
from chainer_reid._evaluation.evaluate import evaluate
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import Result
from chainer_reid.extensions.embedding import Batch, check_iterator, embed_batches
from chainer_reid.extensions.shards import propagate_errors
from chainer_reid.extensions.split_embedding import IteratorOutput, embed_split
from chainer_reid.extensions.triggers import (
    EarlyStoppingAdapter,
    adapt_best_value_triggers,
    check_triggers,
)


def _requires_labels(target: Callable[..., Any]) -> bool:
    if isinstance(target, chainer.links.Classifier):
        return True
    try:
        signature = inspect.signature(getattr(target, "forward", target))
    except ValueError:  # a built-in
        return False
    try:
        signature.bind("x")
    except TypeError:
        return True
    return False


def _align_with_embeddings(
    sides: dict[str, IteratorOutput], name: str, side: str, values: HostArray
) -> HostArray | None:
    """Remove from a protocol's array the examples that ``embed_split`` removed."""
    if side not in sides:
        return None
    output = sides[side]
    # evaluate reports a wrong length, on all MPI ranks together.
    return values[output.example_indices] if len(values) == output.example_count else values


class ReIDEvaluator(extensions.Evaluator):
    """A Trainer extension that embeds a whole split and ranks it once.

    It runs the model in test mode, without a graph. It reports ``reid/mAP``, ``reid/mINP``,
    ``reid/rank1`` and so on, where ``reid`` is the extension's name. If an embedding is not finite,
    it warns and reports NaN, which ``MaxValueTrigger`` skips.

    Args:
        query_iter: An iterator, with ``repeat=False``, over batches of ``(x, id)`` or
            ``(x, id, camera)``. Ids and cameras stay on the host, and may be strings.
        gallery_iter: The same for the gallery. If it is None, or yields the same examples as
            ``query_iter`` in any order, each query is ranked against the others.
        target: The model, a link or a function.
        eval_func: Maps a batch of N inputs ``x`` to embeddings, (N, D). The default is ``target``.
        converter: As in :func:`embed`.
        device: As in :func:`embed`.
        ranks: The ranks of the CMC curve to report, each at least 1.
        **evaluate_options: Options of :func:`evaluate`, such as ``metric``. Those of ``scores``,
            ``fpr``, ``fpir`` and ``roc`` are reported too. A protocol's arrays follow the order of
            the iterators' data sets. With ``comm``, the iterators cover this MPI rank's shard, and
            examples that pad it count once.

    Attributes:
        result: The :class:`Result` of the latest evaluation, in data set order, or None.

    Raises:
        ValueError: For an invalid iterator, target or option. ``Trainer.run`` raises it before the
            first iteration for a trigger that would minimize a score or never observe it.

    >>> import numpy as np
    >>> split = chainer.datasets.TupleDataset(np.float32([[0], [1], [3], [9]]), list("aabb"))
    >>> batches = chainer.iterators.SerialIterator(split, 3, repeat=False, shuffle=False)
    >>> ReIDEvaluator(batches, None, chainer.functions.identity, ranks=[1])()
    {'reid/mAP': 0.8333..., 'reid/mINP': 0.8333..., 'reid/rank1': 0.75}
    """

    default_name = "reid"

    def __init__(
        self,
        query_iter: Iterable[Batch],
        gallery_iter: Iterable[Batch] | None,
        target: Callable[..., Any],
        *,
        eval_func: Callable[[Any], Any] | None = None,
        converter: Callable[..., Any] = concat_examples,
        device: chainer.backend.Device | int | str | None = None,
        ranks: Sequence[int] = (1, 5, 10),
        **evaluate_options: Any,
    ) -> None:
        iterators = {"query": query_iter}
        if gallery_iter is not None:
            iterators["gallery"] = gallery_iter
        for side, iterator in iterators.items():
            check_iterator(f"{side}_iter", iterator)
        if gallery_iter is query_iter:
            raise ValueError("gallery_iter is query_iter; pass gallery_iter=None to rank one set")
        if not callable(target if eval_func is None else eval_func):
            name, value = ("target", target) if eval_func is None else ("eval_func", eval_func)
            raise ValueError(f"{name} must be callable, but its type is {type(value).__name__}")
        if not isinstance(ranks, Iterable):
            raise ValueError(f"ranks must be a sequence of integers such as (1, 5), not {ranks!r}")
        if eval_func is None and _requires_labels(target):
            raise ValueError(
                f"target, a {type(target).__name__}, takes more than x; pass eval_func, a function "
                "from x to embeddings, such as eval_func=model.predictor"
            )
        targets = {"main": target} if isinstance(target, chainer.Link) else {}
        super().__init__(iterators, targets, converter, device)
        self.eval_func = target if eval_func is None else eval_func
        self.ranks = [validate_positive_integer("each of ranks", rank) for rank in ranks]
        self.evaluate_options = evaluate_options
        # An invalid option raises here, and not after the first epoch.
        options = EvaluationOptions(**evaluate_options)
        self._score_names = ["mAP", "mINP", *(f"rank{rank}" for rank in self.ranks)]
        self._score_names += [name for name in options.score_names if name not in ("mAP", "mINP")]
        self._score_names += [f"tpr@{rate:g}" for rate in options.rates]
        self._score_names += [f"dir@{rate:g}" for rate in options.open_set_rates]
        self._score_names += ["eer"] if options.roc else []
        self._early_stopping = EarlyStoppingAdapter()
        self.result: Result | None = None

    def _get_prefix(self) -> str:
        return self.name or self.default_name

    def _get_score_keys(self) -> list[str]:
        return [f"{self._get_prefix()}/{name}" for name in self._score_names]

    def _get_communicator(self) -> Communicator | None:
        comm = self._get_options()["comm"]
        return None if comm is None else Communicator(comm)

    def _get_options(self) -> dict[str, Any]:
        # create_multi_node_evaluator sets this attribute, and averages the ranks' reports. That
        # is correct only if each rank reports the scores of the whole split.
        comm = self.evaluate_options.get("comm") or getattr(self, "_mn_communicator", None)
        return {**self.evaluate_options, "comm": comm}

    def initialize(self, trainer: Trainer) -> None:
        """Check and adapt the triggers that monitor the scores. ``Trainer.run`` calls it.

        Args:
            trainer: The Trainer, before its first iteration.

        Raises:
            ValueError: If an iterator cannot be reset, or if a trigger would minimize a score or
                never observe it.
        """
        score_keys = self._get_score_keys()
        # Often only rank 0 has these triggers, and the other ranks must not wait for it.
        with propagate_errors(self._get_communicator()):
            EvaluationOptions(**self._get_options())
            for side, iterator in self.get_all_iterators().items():
                if isinstance(iterator, Iterator) and not hasattr(iterator, "reset"):
                    raise ValueError(
                        f"{side}_iter has no reset method, so a second evaluation would be empty; "
                        "pass a chainer.iterators.SerialIterator with repeat=False"
                    )
            if self.name in trainer._extensions:
                # A subclass may report more keys.
                check_triggers(trainer, self.name, score_keys, type(self) is ReIDEvaluator)
        adapt_best_value_triggers(trainer, score_keys)
        self._early_stopping.attach(trainer, score_keys)

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        """Save or load the state of an ``EarlyStoppingTrigger`` that monitors a score.

        Args:
            serializer: A serializer or a deserializer. A snapshot may lack this state.
        """
        self._early_stopping.serialize(serializer)

    def finalize(self) -> None:
        for iterator in self.get_all_iterators().values():
            if hasattr(iterator, "finalize"):  # a list of batches has no such method
                iterator.finalize()

    def evaluate(self) -> dict[str, float]:
        """Embed and rank the split, and store the details in ``result``.

        Returns:
            The scores by their observation keys, such as ``'reid/mAP'``.

        Raises:
            ValueError: If an example or the model's output has another form, or if no query has a
                match.
        """
        comm, arguments = self._get_communicator(), self._get_options()
        options = EvaluationOptions(**self.evaluate_options)
        sides = embed_split(
            self.get_all_iterators(),
            partial(
                embed_batches, model=self.eval_func, converter=self.converter, device=self.device
            ),
            comm,
            keeps_gallery=not options.has_ids,
        )
        for side, output in sides.items():
            arguments.update(zip((side, f"{side}_ids", f"{side}_cams"), output.embedded))
            if not options.has_ids:
                arguments[f"{side}_ids"] = None
        with propagate_errors(comm):
            align = partial(_align_with_embeddings, sides)
            arguments["protocol"] = [protocol.map_fields(align) for protocol in options.protocols]
        self.result = None
        try:
            self.result = evaluate(**arguments)
        except NonFiniteError as error:
            message = f"{self._get_prefix()}: the model has diverged: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return dict.fromkeys(self._get_score_keys(), math.nan)
        scores = self.result.summary(self.ranks)
        return {key: scores[name] for key, name in zip(self._get_score_keys(), self._score_names)}
