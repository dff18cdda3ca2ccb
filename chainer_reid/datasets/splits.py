"""Seeded splits. Each returns two sorted arrays of row indices."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from chainer_reid._core.labels import as_labels, is_label
from chainer_reid._core.validation import check_length


def split_by_identity(
    ids: ArrayLike, fraction: float = 0.1, *, seed: int = 0, ignore_label: int | str | None = -1
) -> tuple[np.ndarray, np.ndarray]:
    """Split into training and validation rows that share no identity.

    Args:
        ids: The id of each row, (N,): integers or strings.
        fraction: The fraction of the identities for validation, in (0, 1). Each part gets at
            least one identity.
        seed: The seed of the random number generator.
        ignore_label: Rows with this id are in neither part. None keeps all.

    Returns:
        The sorted row indices for training, and those for validation.

    Raises:
        ValueError: If ``fraction`` is out of range, or ``ids`` has fewer than 2 identities.

    >>> ids = np.array([1, 1, 2, 2, 3, 3, 4, -1])
    >>> train, validation = split_by_identity(ids, 0.5)
    >>> len(set(ids[validation])), set(ids[train]) & set(ids[validation])
    (2, set())
    """
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must be between 0 and 1, not {fraction!r}")
    ids = as_labels("ids", ids)
    rows = np.flatnonzero(~is_label(ids, ignore_label))
    distinct, identity = np.unique(ids[rows], return_inverse=True)
    identity_count = len(distinct)
    if identity_count < 2:
        raise ValueError(f"a split needs at least 2 identities, but ids has {identity_count}")
    # RandomState, unlike Generator, guarantees the same numbers in every NumPy release.
    permutation = np.random.RandomState(seed).permutation(identity_count)
    is_validation = permutation[identity] < min(
        max(round(fraction * identity_count), 1), identity_count - 1
    )
    return rows[~is_validation], rows[is_validation]


def split_by_camera(
    ids: ArrayLike, cams: ArrayLike, *, seed: int = 0, ignore_label: int | str | None = -1
) -> tuple[np.ndarray, np.ndarray]:
    """Split into query and gallery rows, so that every query has a match on another camera.

    For each identity, one camera is sampled, and its images are the queries. An identity with
    only one camera is in the gallery.

    Args:
        ids: The id of each row, (N,): integers or strings.
        cams: The camera of each row, (N,).
        seed: The seed of the random number generator.
        ignore_label: Rows with this id are in neither part. None keeps all.

    Returns:
        The sorted row indices of the queries, and those of the gallery.

    Raises:
        ValueError: If the lengths differ, or no identity has two cameras.

    >>> query, gallery = split_by_camera(ids=[1, 1, 2, 2], cams=[0, 1, 0, 0])
    >>> len(query), gallery[1:].tolist()
    (1, [2, 3])
    """
    ids, cams = as_labels("ids", ids), as_labels("cams", cams)
    check_length("cams", cams, len(ids), f"ids has {len(ids)}")
    rows = np.flatnonzero(~is_label(ids, ignore_label))
    identity, camera = (np.unique(labels[rows], return_inverse=True)[1] for labels in (ids, cams))
    # A view is one identity on one camera. Views are numbered identity by identity.
    _, first_rows, view = np.unique(
        identity * len(rows) + camera, return_index=True, return_inverse=True
    )
    view_counts = np.bincount(identity[first_rows])
    if not (view_counts > 1).any():
        raise ValueError(
            "no identity in ids is seen by two cameras, so no query could have a match"
        )
    query_views = view_counts.cumsum() - 1 - np.random.RandomState(seed).randint(view_counts)
    is_query = (view == query_views[identity]) & (view_counts[identity] > 1)
    return rows[is_query], rows[~is_query]
