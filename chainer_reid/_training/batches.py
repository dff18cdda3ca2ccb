"""Augmented P x K batches, prepared by threads during the previous training step."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import chainer
import numpy as np

from chainer_reid import transforms
from chainer_reid._core.threads import get_num_threads
from chainer_reid._training.recipe import Recipe
from chainer_reid.iterators import IdentitySampler

Example = tuple[np.ndarray, np.int32]

#: More threads than this mainly take the interpreter lock from the training step.
_MAX_THREADS = 8


def create_loader_pool() -> ThreadPoolExecutor:
    """Return threads for decoding and augmentation, which both release the interpreter lock."""
    return ThreadPoolExecutor(min(get_num_threads(), _MAX_THREADS))


def augment_image(image: np.ndarray, random: np.random.Generator, recipe: Recipe) -> np.ndarray:
    image = transforms.random_flip(image, random, recipe.flip)
    if recipe.warp:
        image = transforms.random_affine(image, random, recipe.warp)
    image = transforms.random_crop(image, random, round(recipe.padding * image.shape[1]))
    return transforms.random_erasing(image, random, recipe.erasing)


class AugmentedBatches(chainer.dataset.Iterator):
    """An endless iterator whose batch depends only on the seed, the MPI rank and the batch's index.

    That index is its entire state, so a snapshot from one rank resumes all ranks exactly.
    """

    def __init__(
        self, dataset: Sequence[Any], labels: np.ndarray, recipe: Recipe, process_rank: int
    ) -> None:
        self._dataset, self._labels, self._recipe = dataset, labels, recipe
        self._seed = [recipe.seed, process_rank]
        identity_count = min(recipe.p, int(labels.max()) + 1)
        self._sampler = IdentitySampler(labels, identity_count, recipe.k, seed=self._seed)
        self._pool = create_loader_pool()
        self._seek_batch(0)
        self.batch_size = self._sampler.batch_size
        self.epoch_length = len(self._order) // self.batch_size

    def _seek_batch(self, batch_index: int) -> None:
        self._batch_index = batch_index
        self._order, self._order_epoch = self._sampler(np.arange(len(self._labels)), 0), 0
        self._pending: list[Future[Example]] = []

    def _load_example(self, index: int, position: int) -> Example:
        random = np.random.default_rng([*self._seed, position])
        return augment_image(self._dataset[index][0], random, self._recipe), self._labels[index]

    def _submit_batch(self) -> list[Future[Example]]:
        while self._order_epoch < self.epoch:
            self._order, self._order_epoch = self._sampler(self._order, 0), self._order_epoch + 1
        start = self._batch_index * self.batch_size
        return [
            self._pool.submit(
                self._load_example, self._order[position % len(self._order)], position
            )
            for position in range(start, start + self.batch_size)
        ]

    def __next__(self) -> list[Example]:
        batch = [future.result() for future in self._pending or self._submit_batch()]
        self._batch_index += 1
        self._pending = self._submit_batch()
        return batch

    @property
    def epoch(self) -> int:
        return self._batch_index // self.epoch_length

    @property
    def epoch_detail(self) -> float:
        return self._batch_index / self.epoch_length

    @property
    def previous_epoch_detail(self) -> float | None:
        return (self._batch_index - 1) / self.epoch_length if self._batch_index else None

    @property
    def is_new_epoch(self) -> bool:
        return self._batch_index > 0 and self._batch_index % self.epoch_length == 0

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        """Use the keys of ``SerialIterator``, so that its snapshots load too."""
        position = self._batch_index % self.epoch_length * self.batch_size
        epoch, position = serializer("epoch", self.epoch), serializer("current_position", position)
        if isinstance(serializer, chainer.Deserializer):
            self._seek_batch(epoch * self.epoch_length + position // self.batch_size)

    def finalize(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
