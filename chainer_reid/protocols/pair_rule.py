"""The rule that makes each query-gallery pair a match, a non-match or an ignored pair."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chainer_reid._core import csr
from chainer_reid._core.arrays import Array, HostArray, IndexArray, select_indices
from chainer_reid._core.jit import jit_kernel, jit_subroutine

IGNORED, MATCH, NON_MATCH = range(3)

#: A code for each query and one for each gallery item.
KeyPair = tuple[IndexArray, IndexArray]


class IndexLists(NamedTuple):
    """For query i, the gallery indices ``indices[starts[i]:stops[i]]``, in ascending order."""

    starts: IndexArray
    stops: IndexArray
    indices: IndexArray

    def select(
        self, query_indices: IndexArray | None, new_gallery_indices: IndexArray | None
    ) -> IndexLists:
        """Return these queries' lists, renumbered. An item whose new index is -1 is removed."""
        if not len(self.starts):
            return self
        starts, stops = (select_indices(x, query_indices) for x in (self.starts, self.stops))
        if new_gallery_indices is None:
            return IndexLists(starts, stops, self.indices)
        indices = new_gallery_indices[self.indices]
        positions = csr.compute_offsets(indices >= 0)
        return IndexLists(positions[starts], positions[stops], indices[indices >= 0])


class PairRule(NamedTuple):
    """Arrays that the kernels of both back ends evaluate. Build it with :func:`create_pair_rule`.

    A pair is *positive* if its ids are equal, or, with ``has_positive_lists``, if it is listed in
    ``positives``. It is ignored if it is in ``ignored``, if ``mask`` is False, or if one of its
    keys is equal: a positive pair's match keys, or another pair's non-match keys. Otherwise a
    positive pair is a match, and any other is a non-match.
    """

    query_ids: IndexArray  #: (Q,)
    gallery_ids: IndexArray  #: (G,)
    query_match_keys: IndexArray  #: (key count, Q)
    gallery_match_keys: IndexArray  #: (key count, G)
    query_non_match_keys: IndexArray
    gallery_non_match_keys: IndexArray
    positives: IndexLists  #: every positive pair, however it is defined
    ignored: IndexLists  #: arrays of length 0 if there are no such lists
    mask: Array  #: bool (Q, G), or (0, 0) if there is none; it may be on a GPU
    has_positive_lists: bool
    depends_on_ids_only: bool  #: whether the non-matches are exactly the pairs of different ids

    def select(
        self, query_indices: IndexArray | None, gallery_indices: IndexArray | None
    ) -> PairRule:
        """Return the rule of these ascending indices, where None selects all. There is no mask."""
        new_indices = None
        if gallery_indices is not None:
            new_indices = np.full(len(self.gallery_ids), -1, np.int64)
            new_indices[gallery_indices] = np.arange(len(gallery_indices))
        changes: dict[str, Any] = {
            f"{side}_{kind}": select_indices(getattr(self, f"{side}_{kind}"), indices, axis=-1)
            for side, indices in [("query", query_indices), ("gallery", gallery_indices)]
            for kind in ("ids", "match_keys", "non_match_keys")
        }
        return self._replace(
            positives=self.positives.select(query_indices, new_indices),
            ignored=self.ignored.select(query_indices, new_indices),
            **changes,
        )

    def count_positives(self) -> IndexArray:
        """Return the number of positive pairs of each query, ignored ones included."""
        return self.positives.stops - self.positives.starts

    def list_matches(self, query_indices: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the matches of these queries in gallery order, as CSR offsets and indices."""
        capacity = (
            self.positives.stops[query_indices] - self.positives.starts[query_indices]
        ).sum()
        offsets, indices = np.zeros(len(query_indices) + 1, np.int64), np.empty(capacity, np.int64)
        _list_matches(self, query_indices, offsets, indices)
        return offsets, indices[: offsets[-1]]

    def classify_pairs(self, query_indices: IndexArray, gallery_indices: IndexArray) -> HostArray:
        """Return ``IGNORED``, ``MATCH`` or ``NON_MATCH`` for each pair."""
        classes = np.empty(len(query_indices), np.int8)
        _classify_pairs(self, query_indices, gallery_indices, classes)
        return classes

    def count_non_matches(self) -> int:
        """Count the non-matches of all queries without visiting each pair. There is no mask."""
        keys = [(self.query_ids, self.gallery_ids)]
        keys += zip(self.query_non_match_keys, self.gallery_non_match_keys)
        # Inclusion-exclusion counts the pairs that differ in every key.
        count = len(self.query_ids) * len(self.gallery_ids)
        for size in range(1, len(keys) + 1):
            for subset in itertools.combinations(keys, size):
                positives = _group_by_id(*combine_keys(subset))
                count += (-1) ** size * int((positives.stops - positives.starts).sum())
        listed = [self.positives] * self.has_positive_lists + [self.ignored]
        query_indices, gallery_indices = np.unique(
            np.hstack(list(map(_list_pairs, listed))), axis=1
        )
        differs = [query[query_indices] != gallery[gallery_indices] for query, gallery in keys]
        return count - int(np.all(differs, axis=0).sum())


def _list_pairs(lists: IndexLists) -> IndexArray:
    lengths = lists.stops - lists.starts
    gallery_indices = lists.indices[csr.concatenate_ranges(lists.starts, lengths)]
    return np.array([np.repeat(np.arange(len(lengths)), lengths), gallery_indices])


def renumber_key(key: KeyPair) -> KeyPair:
    """Return equivalent codes that count from 0."""
    codes = np.unique(np.concatenate(key), return_inverse=True)[1].astype(np.int64)
    return codes[: len(key[0])], codes[len(key[0]) :]


def combine_keys(keys: Sequence[KeyPair]) -> KeyPair:
    """Return codes that are equal exactly where all of ``keys`` are."""
    combined, *others = keys
    for key in map(renumber_key, others):
        (query, gallery), radix = renumber_key(combined), sum(map(len, key))
        combined = query * radix + key[0], gallery * radix + key[1]
    return combined


_NO_LISTS = IndexLists(*np.empty((3, 0), np.int64))


def create_pair_rule(
    ids: KeyPair,
    match_keys: Sequence[KeyPair] = (),
    non_match_keys: Sequence[KeyPair] = (),
    positive_lists: IndexLists | None = None,
    ignored_lists: IndexLists | None = None,
    mask: Array | None = None,
    required_keys: Sequence[KeyPair] = (),
) -> PairRule:
    """Return a rule. A pair of equal ids is ignored unless all its ``required_keys`` are equal.

    With ``positive_lists``, a pair of equal ids must be ignored by one of ``non_match_keys``.
    """
    depends_on_ids_only = not (non_match_keys or positive_lists or ignored_lists) and mask is None
    if required_keys:
        positive_lists = _group_by_id(*combine_keys([ids, *required_keys]))
        non_match_keys = [*non_match_keys, ids]

    def stack_keys(keys: Sequence[KeyPair], side: int) -> IndexArray:
        return np.array([key[side] for key in keys], np.int64).reshape(len(keys), len(ids[side]))

    return PairRule(
        query_ids=ids[0],
        gallery_ids=ids[1],
        query_match_keys=stack_keys(match_keys, 0),
        gallery_match_keys=stack_keys(match_keys, 1),
        query_non_match_keys=stack_keys(non_match_keys, 0),
        gallery_non_match_keys=stack_keys(non_match_keys, 1),
        positives=positive_lists or _group_by_id(*ids),
        ignored=ignored_lists or _NO_LISTS,
        mask=np.empty((0, 0), bool) if mask is None else mask,
        has_positive_lists=positive_lists is not None,
        depends_on_ids_only=depends_on_ids_only,
    )


def _group_by_id(query_ids: IndexArray, gallery_ids: IndexArray) -> IndexLists:
    lowest, highest = int(query_ids.min(initial=0)), int(query_ids.max(initial=0))
    if highest - lowest > 4 * (len(query_ids) + len(gallery_ids)):  # too sparse for a table
        return _group_by_id(*renumber_key((query_ids, gallery_ids)))
    starts, stops = np.empty((2, len(query_ids)), np.int64)
    indices = np.empty(len(gallery_ids), np.int64)
    table = np.full(highest - lowest + 1, -1, np.int64)
    count = _sort_by_counting(query_ids, gallery_ids, lowest, table, starts, stops, indices)
    return IndexLists(starts, stops, indices[:count])


@jit_kernel
def _sort_by_counting(
    query_ids: IndexArray,
    gallery_ids: IndexArray,
    lowest_id: int,
    table: IndexArray,
    starts: IndexArray,
    stops: IndexArray,
    indices: IndexArray,
) -> int:
    """Fill :class:`IndexLists`. ``table`` has an entry for each id, -1 unless a query has it."""
    highest_id = lowest_id + len(table) - 1
    for query_id in query_ids:
        table[query_id - lowest_id] = 0
    for gallery_id in gallery_ids:
        if lowest_id <= gallery_id <= highest_id and table[gallery_id - lowest_id] >= 0:
            table[gallery_id - lowest_id] += 1
    total = 0
    for slot, count in enumerate(table):
        if count >= 0:
            table[slot] = total
            total += count
    for i, query_id in enumerate(query_ids):
        starts[i] = table[query_id - lowest_id]
    for j, gallery_id in enumerate(gallery_ids):
        if lowest_id <= gallery_id <= highest_id and table[gallery_id - lowest_id] >= 0:
            indices[table[gallery_id - lowest_id]] = j
            table[gallery_id - lowest_id] += 1
    for i, query_id in enumerate(query_ids):
        stops[i] = table[query_id - lowest_id]
    return total


@partial(jit_subroutine, _nrt=False)
def _is_listed(lists: IndexLists, query_index: int, gallery_index: int) -> bool:
    start, stop = lists.starts[query_index], lists.stops[query_index]
    while start < stop:
        middle = (start + stop) >> 1
        if lists.indices[middle] == gallery_index:
            return True
        if lists.indices[middle] < gallery_index:
            start = middle + 1
        else:
            stop = middle
    return False


@partial(jit_subroutine, _nrt=False, forceinline=True)
def classify_pair(rule: PairRule, query_index: int, gallery_index: int) -> int:
    """The rule itself, for Numba kernels. ``common.cuh`` has its CUDA counterpart."""
    if len(rule.mask) and not rule.mask[query_index, gallery_index]:
        return IGNORED
    if len(rule.ignored.starts) and _is_listed(rule.ignored, query_index, gallery_index):
        return IGNORED
    is_positive = rule.query_ids[query_index] == rule.gallery_ids[gallery_index]
    if rule.has_positive_lists:
        is_positive = _is_listed(rule.positives, query_index, gallery_index)
    query_keys = rule.query_match_keys if is_positive else rule.query_non_match_keys
    gallery_keys = rule.gallery_match_keys if is_positive else rule.gallery_non_match_keys
    for key in range(len(query_keys)):
        if query_keys[key, query_index] == gallery_keys[key, gallery_index]:
            return IGNORED
    return MATCH if is_positive else NON_MATCH


@partial(jit_kernel, _nrt=False)
def _classify_pairs(
    rule: PairRule, query_indices: IndexArray, gallery_indices: IndexArray, classes: HostArray
) -> None:
    for pair in range(len(classes)):
        classes[pair] = classify_pair(rule, query_indices[pair], gallery_indices[pair])


@partial(jit_kernel, _nrt=False)
def _list_matches(
    rule: PairRule, query_indices: IndexArray, offsets: IndexArray, gallery_indices: IndexArray
) -> None:
    count = 0
    for row, query_index in enumerate(query_indices):
        for entry in range(rule.positives.starts[query_index], rule.positives.stops[query_index]):
            gallery_indices[count] = rule.positives.indices[entry]
            count += classify_pair(rule, query_index, gallery_indices[count]) == MATCH
        offsets[row + 1] = count
