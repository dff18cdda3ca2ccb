"""The Trainer of a recipe."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np
from chainer import training

from chainer_reid._core.partition import divide_up
from chainer_reid._core.validation import check_length
from chainer_reid._training.batches import AugmentedBatches
from chainer_reid._training.model import ReIDModel
from chainer_reid._training.progress import ProgressReport
from chainer_reid._training.recipe import Recipe
from chainer_reid._training.snapshots import SNAPSHOT_NAME, PeriodicSnapshot, save_best_model
from chainer_reid.datasets.image_dataset import ReIDDataset, compute_class_indices
from chainer_reid.extensions import ReIDEvaluator

_DEFAULT_EPOCHS = 120
_DEFAULT_VALIDATION_COUNT = 20
_MIN_VALIDATION_INTERVAL = 10
_STEP_FRACTIONS = (40 / _DEFAULT_EPOCHS, 70 / _DEFAULT_EPOCHS)
_VALIDATION_BATCH_SIZE = 64


def compute_learning_rate(recipe: Recipe, progress: float) -> float:
    """Return the learning rate after the fraction ``progress`` of the run."""
    warmup_factor = 0.1 + 0.9 * progress / recipe.warmup if progress < recipe.warmup else 1
    if recipe.schedule == "cosine":
        decay = (1 + math.cos(math.pi * progress)) / 2
    else:
        decay = 0.1 ** sum(progress >= fraction for fraction in _STEP_FRACTIONS)
    return recipe.learning_rate * warmup_factor * decay


def _build_evaluator(model: chainer.Link, validation: Sequence[Any], comm: Any) -> ReIDEvaluator:
    query, *gallery = (
        chainer.iterators.SerialIterator(dataset, _VALIDATION_BATCH_SIZE, False, False)
        for dataset in validation
    )
    return ReIDEvaluator(query, next(iter(gallery), None), model, device=model.device, comm=comm)


def build_trainer(
    model: chainer.Link,
    dataset: Any,
    validation: Any,
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    ids: Sequence[int | str] | np.ndarray | None = None,
    comm: Any = None,
    snapshot_name: str = SNAPSHOT_NAME,
) -> training.Trainer:
    """Assemble a Trainer with a recipe's batches, augmentation, optimizer and schedule.

    The Trainer validates before the first update and then at intervals. It writes into ``out``
    the model with the best mAP (``best.npz``), its own snapshot, ``log`` and ``training.png``.
    After :func:`load_snapshot` it continues exactly, unless the model has random layers.

    Args:
        model: A link on its device, such as a :class:`ReIDModel`. ``model(images)`` returns
            embeddings, and ``model.compute_loss(images, class_indices)`` a scalar.
        dataset: Examples that begin with an image, (C, H, W), with values in [0, 1].
        validation: A data set of ``(image, id)`` or ``(image, id, camera)`` to rank leave-one-out,
            or a tuple of a query and a gallery data set.
        recipe: The settings. Those that describe the model and the split are not used here.
        out: The output directory.
        ids: The id of each example, (N,). The default is ``dataset.ids``. Class indices follow
            the sorted ids, and the id -1 is never sampled.
        comm: A ChainerMN communicator. Each rank trains on batches of its own, and rank 0 writes.
        snapshot_name: The file name of the Trainer's snapshot.

    Returns:
        The Trainer, which can take further extensions.

    Raises:
        ValueError: If ``ids`` is absent or has another length than ``dataset``, or if ``model`` is
            meant for another size. ``Trainer.run`` raises it if ``out`` holds a trained model and
            no snapshot is loaded.

    >>> from chainer_reid import ResNet
    >>> images, ids = np.random.default_rng(0).random((8, 3, 16, 16), "f"), [1, 2, 3, 4] * 2
    >>> dataset, model = list(zip(images, ids)), ReIDModel(ResNet(18), class_count=4)
    >>> build_trainer(model, dataset, dataset, Recipe(iterations=1, k=2), "run", ids=ids).run()
    >>> sorted(os.listdir("run"))
    ['best.npz', 'log', 'snapshot.npz', 'training.png']
    """
    ids = getattr(dataset, "ids", None) if ids is None else ids
    if ids is None:
        raise ValueError("dataset has no attribute ids; pass ids, the id of each example")
    size = dataset.size if isinstance(dataset, ReIDDataset) else None
    if isinstance(model, ReIDModel) and size is not None and model.size != tuple(size):
        raise ValueError(f"model.size is {model.size}, but dataset.size is {size}")
    check_length("ids", ids, len(dataset), f"dataset has {len(dataset)}")
    process_rank, process_count = (0, 1) if comm is None else (comm.rank, comm.size)
    labels = compute_class_indices(ids)
    batches = AugmentedBatches(dataset, labels, recipe, process_rank)
    iteration_count = recipe.iterations or divide_up(
        _DEFAULT_EPOCHS * batches.epoch_length, process_count
    )
    interval = recipe.validation_interval or max(
        divide_up(iteration_count, _DEFAULT_VALIDATION_COUNT), _MIN_VALIDATION_INTERVAL
    )
    validation = validation if isinstance(validation, tuple) else (validation,)
    optimizer = chainer.optimizers.Adam().setup(model)
    if recipe.weight_decay:
        optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(recipe.weight_decay))
    if comm is not None:
        from chainer_reid._training import distributed

        optimizer = distributed.distribute_optimizer(optimizer, comm)
        validation = [distributed.select_shard(part, comm) for part in validation]
    updater = training.StandardUpdater(
        batches, optimizer, device=model.device, loss_func=model.compute_loss
    )
    trainer = training.Trainer(updater, (iteration_count, "iteration"), out=os.fspath(out))

    def set_learning_rate(trainer: training.Trainer) -> None:
        progress = updater.iteration / iteration_count
        optimizer.hyperparam.alpha = compute_learning_rate(recipe, progress)

    def is_validation_due(trainer: training.Trainer) -> bool:
        return updater.iteration % interval == 0 or updater.iteration == iteration_count

    trainer.extend(training.make_extension(initializer=set_learning_rate)(set_learning_rate))
    at_validation = {"trigger": is_validation_due, "call_before_training": True}
    if comm is not None:
        priority = training.PRIORITY_WRITER + 1  # before the evaluator
        trainer.extend(
            lambda _: distributed.broadcast_statistics(model, comm),
            priority=priority,
            **at_validation,
        )
    trainer.extend(_build_evaluator(model, validation, comm), **at_validation)
    if process_rank == 0:
        log_report = training.extensions.LogReport(trigger=is_validation_due, log_name=None)
        trainer.extend(log_report, call_before_training=True)
        trainer.extend(save_best_model, **at_validation)
        trainer.extend(ProgressReport(), call_before_training=True)
        trainer.extend(PeriodicSnapshot(snapshot_name))
    return trainer
