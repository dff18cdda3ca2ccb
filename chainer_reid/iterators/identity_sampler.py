"""Batches of P identities with K samples each."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from chainer_reid._core.labels import as_labels, is_label
from chainer_reid._core.partition import divide_up
from chainer_reid._core.validation import validate_positive_integer

#: With at least ``2**48`` possible orders, no order occurs twice in a run.
_MIN_COLLISION_FREE_BITS = 48
#: With fewer, the period of the sequence of orders, unless the possible orders are exhausted.
_MAX_PERIOD = 10_000
#: The number of consecutive repeated orders after which the possible orders count as exhausted.
_MAX_ATTEMPTS = 100


def _hash_order(order: np.ndarray) -> int:
    data = np.ascontiguousarray(order, "<i8").tobytes()
    return int.from_bytes(hashlib.sha256(data).digest(), "little")


class IdentitySampler:
    """An ``order_sampler`` whose batches hold ``p`` different identities with ``k`` samples each.

    These are the P x K batches of Hermans, Beyer and Leibe, *In Defense of the Triplet Loss for
    Person Re-Identification* (2017). An identity's ``k`` samples are consecutive.

    An epoch visits every sample, and its length is a multiple of ``batch_size``. Samples repeat
    where an identity's size is not a multiple of ``k``, or too few identities remain for a batch.

    Each epoch's order is a function of the seed and of the previous order, which iterators save in
    snapshots. A resumed run therefore has the same batches, however far an iterator prefetches.

    Args:
        labels: The id of each example in the data set, (N,): integers or strings.
        p: The number of identities per batch.
        k: The number of samples per identity.
        seed: One or more non-negative integers. Give each MPI rank its own: ``[seed, rank]``.
        ignore_label: Examples with this id are never sampled. None keeps all.

    Attributes:
        p: The number of identities per batch.
        k: The number of samples per identity.
        batch_size: ``p * k``, the batch size to pass to the iterator.

    Raises:
        ValueError: If ``labels`` has fewer than ``p`` identities, if ``p`` or ``k`` is less than
            1, or if ``seed`` is invalid.

    >>> from chainer.iterators import SerialIterator
    >>> labels = [1, 1, 1, 2, 2, 3]
    >>> sampler = IdentitySampler(labels, p=2, k=2)
    >>> batches = SerialIterator(labels, sampler.batch_size, order_sampler=sampler)
    >>> a, also_a, b, also_b = next(batches)
    >>> a == also_a != b == also_b
    True
    """

    def __init__(
        self,
        labels: ArrayLike,
        p: int,
        k: int,
        *,
        seed: int | Sequence[int] = 0,
        ignore_label: int | str | None = -1,
    ) -> None:
        self.p, self.k = validate_positive_integer("p", p), validate_positive_integer("k", k)
        self.batch_size = self.p * self.k
        try:
            self._entropy = np.random.SeedSequence(seed).generate_state(4).tolist()
        except (TypeError, ValueError):
            raise ValueError(f"seed must be non-negative integers, not {seed!r}") from None
        ids = as_labels("labels", labels)
        self._example_count = len(ids)
        included = np.flatnonzero(~is_label(ids, ignore_label))
        _, identities, sizes = np.unique(ids[included], return_inverse=True, return_counts=True)
        if len(sizes) < p:
            raise ValueError(f"a batch needs p={p} identities, but labels has only {len(sizes)}")
        self._members = np.split(included[identities.argsort(kind="stable")], sizes.cumsum()[:-1])
        # The number of groups of k that cover each identity's samples.
        self._group_counts = np.array([divide_up(size, k) for size in sizes.tolist()])
        self._batch_count = int(
            max(divide_up(self._group_counts.sum(), p), self._group_counts.max())
        )

        # A lower bound: each identity's samples are permuted, and so are the distinct batches.
        permutation_sizes = [*sizes.tolist(), divide_up(len(sizes), p)]
        order_bits = sum(math.lgamma(size + 1) for size in permutation_sizes) / math.log(2)
        self._can_collide = order_bits < _MIN_COLLISION_FREE_BITS
        self._seed_by_digest: dict[int, int] = {}
        self._last_digest: int | None = _hash_order(np.arange(self._example_count))

    def __call__(self, current_order: np.ndarray, current_position: int) -> np.ndarray:
        """Return the example indices of the next epoch.

        Args:
            current_order: The previous epoch's indices, or ``arange(N)`` before the first epoch.
            current_position: Unused; it is part of the ``order_sampler`` interface.

        Returns:
            Indices into the data set, int64 (M,), where M is a multiple of ``batch_size`` and the
            same in every epoch.

        Raises:
            ValueError: If the data set's length differs from that of ``labels``.
        """
        if len(current_order) not in (self._example_count, self._batch_count * self.batch_size):
            raise ValueError(
                f"labels has {self._example_count} entries but the data set has "
                f"{len(current_order)}"
            )
        digest = _hash_order(current_order)
        return self._sample_order(self._find_seed(digest) if self._can_collide else digest)

    def _find_seed(self, digest: int) -> int:
        """Return the seed of the order that follows the order with hash ``digest``.

        An order determines its successor, so one repeated order would start a short cycle. The
        sequence is therefore built from the first epoch on, and repeated orders are resampled. A
        resumed run rebuilds it as far as ``digest``.
        """
        seeds = self._seed_by_digest
        while digest not in seeds and self._last_digest is not None:
            previous, self._last_digest = self._last_digest, None
            seeds[previous] = next(iter(seeds.values()), previous)  # the default closes the cycle
            for seed in range(previous, previous + _MAX_ATTEMPTS * (len(seeds) < _MAX_PERIOD)):
                if (candidate := _hash_order(self._sample_order(seed))) not in seeds:
                    seeds[previous], self._last_digest = seed, candidate
                    break
        # An order from outside the sequence, such as another seed's, continues at some point in it.
        return seeds[digest] if digest in seeds else list(seeds.values())[digest % len(seeds)]

    def _sample_order(self, seed: int) -> np.ndarray:
        random = np.random.default_rng([*self._entropy, seed])
        identities = self._sample_identities(random).ravel()
        order = np.empty((len(identities), self.k), np.int64)
        rows_by_identity = np.split(
            identities.argsort(kind="stable"), np.bincount(identities).cumsum()[:-1]
        )
        for members, rows in zip(self._members, rows_by_identity):
            # Cycling through one permutation repeats a sample in a batch only if size < k.
            order[rows] = np.resize(random.permutation(members), (len(rows), self.k))
        return order.ravel()

    def _sample_identities(self, random: np.random.Generator) -> np.ndarray:
        """Return the identities of each batch, (batch_count, p), distinct within a batch."""
        counts = self._group_counts.copy()
        while padding_count := self._batch_count * self.p - counts.sum():
            extensible = np.flatnonzero(counts < self._batch_count)
            counts[random.permutation(extensible)[:padding_count]] += 1
        table = np.empty((self._batch_count, self.p), np.int64)
        for row, remaining_batch_count in zip(table, range(self._batch_count, 0, -1)):
            # The smallest exponential keys are a sample without replacement, weighted by counts.
            candidates = np.flatnonzero(counts)
            keys = random.exponential(size=len(candidates)) / counts[candidates]
            keys[counts[candidates] == remaining_batch_count] = -1  # needed in every later batch
            row[:] = candidates[keys.argpartition(self.p - 1)[: self.p]]
            counts[row] -= 1
        return random.permutation(table)
