"""CMC curves that count identities instead of gallery items."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.interface import Groups
from chainer_reid._core.arrays import Float64Array
from chainer_reid._evaluation.match_ranks import BinCounts
from chainer_reid.protocols.builders import EncodedSplit
from chainer_reid.protocols.pair_rule import renumber_key


class IdentityCmc:
    """A query's rank is one plus the number of other identities before its first match.

    It accumulates bin counts that were made with ``groups``, the gallery's identities.
    """

    description = "per-identity CMC"
    _is_first_bin_only = True

    def __init__(self, split: EncodedSplit) -> None:
        self._split = split
        codes = renumber_key((split.query.ids, split.gallery.ids))
        self.groups = Groups(
            codes[1], int(np.concatenate(codes).max()) + 1, self._is_first_bin_only
        )
        self.top1 = np.full(len(split.query.original_ids), np.nan)
        self._probabilities = np.zeros(self.groups.group_count + 1)

    def add_batch(self, batch: BinCounts) -> None:
        assert batch.first_bin_flags is not None
        has_match = batch.stops > batch.starts
        preceding_counts = np.count_nonzero(batch.first_bin_flags, axis=1)[has_match]
        rows = self._split.query.get_original_indices(batch.query_indices[has_match])
        self.top1[rows] = preceding_counts == 0
        self._probabilities += np.bincount(preceding_counts, minlength=len(self._probabilities))

    def compute_curve(self) -> Float64Array:
        cumulative = self._probabilities.cumsum()
        return cumulative / cumulative[-1]
