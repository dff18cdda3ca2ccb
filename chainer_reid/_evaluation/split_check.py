"""What the labels alone say about a split."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.labels import as_labels, encode
from chainer_reid._evaluation.match_ranks import partition_queries
from chainer_reid._evaluation.result import format_rows
from chainer_reid.protocols.builders import Labels, encode_split

_SHOWN_COUNT = 8


@dataclass(frozen=True, repr=False)
class SplitCheck:
    """The findings of :func:`check_split`. Printing it shows a table.

    Attributes:
        n_queries: The number of queries, without those of ``ignore_label``.
        n_gallery: The number of gallery items, without those of ``ignore_label``.
        n_ignored: The number of queries and gallery items that ``ignore_label`` excluded.
        n_valid: The number of queries that have a match.
        absent_queries: The rows of the queries whose id no other gallery item has.
        same_camera_queries: The rows of the queries whose id the gallery has only from their own
            camera.
        single_camera_ids: The ids that occur with one camera only, or None without cameras.
        shared_ids: The ids that are also in ``train_ids``, or None without that argument.

    >>> check = check_split([1, 1, 2, -1])
    >>> check.n_queries, check.n_valid, check.absent_queries, check.ok
    (3, 2, [2], False)
    """

    n_queries: int
    n_gallery: int
    n_ignored: int
    n_valid: int
    absent_queries: list[int]
    same_camera_queries: list[int]
    single_camera_ids: list[Any] | None
    shared_ids: list[Any] | None

    @property
    def ok(self) -> bool:
        """Whether every query has a match, and no identity leaks from training."""
        return 0 < self.n_valid == self.n_queries and not self.shared_ids

    def __repr__(self) -> str:
        findings = {
            "queries whose id is not in the gallery": self.absent_queries,
            "queries matched only on their own camera": self.same_camera_queries,
            "ids seen by one camera": self.single_camera_ids,
            "ids shared with the training set": self.shared_ids,
        }
        rows = [
            ("queries", f"{self.n_queries}, of which {self.n_valid} have a match"),
            ("gallery items", str(self.n_gallery)),
            ("ignored items", str(self.n_ignored)),
        ]
        for label, entries in findings.items():
            if entries is None:
                rows.append((label, "not checked"))
                continue
            examples = ", ".join(map(repr, entries[:_SHOWN_COUNT])) + (
                ", ..." if entries[_SHOWN_COUNT:] else ""
            )
            kind = "rows " if label.startswith("queries") else ""
            rows.append((label, f"{len(entries)} ({kind}{examples})" if entries else "0"))
        return format_rows(rows)


def check_split(
    query_ids: ArrayLike,
    gallery_ids: ArrayLike = None,
    *,
    query_cams: ArrayLike = None,
    gallery_cams: ArrayLike = None,
    train_ids: ArrayLike = None,
    ignore_label: int | str | None = -1,
) -> SplitCheck:
    """Find the defects of a split from its labels, without any embedding.

    Args:
        query_ids: (N,) integers or strings.
        gallery_ids: (M,), or None if the queries are ranked against each other.
        query_cams: (N,) integers or strings. Without cameras, the camera checks are skipped.
        gallery_cams: (M,), like ``query_cams``.
        train_ids: (T,) the training set's ids, numbered like the others. Lists that each count
            from 0, as MSMT17's do, share numbers without sharing identities.
        ignore_label: Items with this id are excluded. None excludes nothing.

    Returns:
        The findings, as a :class:`SplitCheck`.

    Raises:
        ValueError: If the labels are invalid, differ in length, or mix strings and numbers.

    >>> cameras = {"query_cams": [0, 0, 0], "gallery_cams": [1, 0]}
    >>> check = check_split([1, 2, 3], [1, 2], **cameras, train_ids=[1, 9])
    >>> check.absent_queries, check.same_camera_queries, check.shared_ids, check.ok
    ([2], [1], [1], False)
    """
    split = encode_split(Labels(query_ids, gallery_ids, query_cams, gallery_cams), ignore_label)
    query, gallery, positive_counts = split.query, split.gallery, split.rule.count_positives()
    sides = [query] if split.is_leave_one_out else [query, gallery]
    match_counts = np.zeros(len(query), np.int64)
    for query_indices in partition_queries(positive_counts):
        match_counts[query_indices] = np.diff(split.rule.list_matches(query_indices)[0])
    is_absent = positive_counts <= split.is_leave_one_out

    included_ids = [side.original_ids[side.original_indices] for side in sides if len(side)]
    ids, first_indices, identities = np.unique(
        np.concatenate(included_ids or [np.empty(0)]), return_index=True, return_inverse=True
    )
    single_camera_ids = shared_ids = None
    if query.cams is not None:
        cams = np.concatenate([side.cams for side in sides])
        other_camera_counts = np.bincount(
            identities, cams != cams[first_indices][identities], len(ids)
        )
        single_camera_ids = ids[other_camera_counts == 0].tolist()
    if train_ids is not None:
        tested, trained = encode(query_ids=ids, train_ids=as_labels("train_ids", train_ids))
        shared_ids = ids[np.isin(tested, trained)].tolist()
    same_camera_queries = np.flatnonzero(~is_absent & (match_counts == 0))
    return SplitCheck(
        n_queries=len(query),
        n_gallery=len(gallery),
        n_ignored=split.excluded_count,
        n_valid=int(np.count_nonzero(match_counts)),
        absent_queries=query.get_original_indices(np.flatnonzero(is_absent)).tolist(),
        same_camera_queries=query.get_original_indices(same_camera_queries).tolist(),
        single_camera_ids=single_camera_ids,
        shared_ids=shared_ids,
    )
