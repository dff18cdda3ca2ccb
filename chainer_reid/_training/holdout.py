"""The validation set of a run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chainer_reid.datasets import ReIDDataset, split_by_identity

_MIN_IDENTITIES = 2


def _get_labels(dataset: ReIDDataset) -> np.ndarray:
    return np.asarray(dataset.relabel().ids)


def _count_matched_identities(dataset: ReIDDataset) -> int:
    labels = _get_labels(dataset)
    if dataset.cams is not None:  # one label per identity and camera
        cams = np.unique(dataset.cams, return_inverse=True)[1]
        labels = np.unique(np.stack([labels, cams]), axis=1)[0]
    return int((np.bincount(labels[labels >= 0]) > 1).sum())


def prepare_validation(dataset: ReIDDataset) -> ReIDDataset:
    """Return ``dataset``, without its cameras if they leave too few queries with a match."""
    for candidate in dataset, replace(dataset, cams=None):
        if _count_matched_identities(candidate) >= _MIN_IDENTITIES:
            return candidate
    raise ValueError(
        f"the validation images need {_MIN_IDENTITIES} identities with at least 2 images each"
    )


def hold_out_identities(
    dataset: ReIDDataset, fraction: float = 0.1, *, seed: int = 0
) -> tuple[ReIDDataset, ReIDDataset]:
    """Split a data set into training and validation images that share no identity.

    Only identities with at least 2 images are held out, since the others have no match. Each part
    gets at least 2 such identities, and junk images (id -1) are in neither.

    Args:
        dataset: Labeled images.
        fraction: The fraction of the identities to hold out, in [0, 1].
        seed: The seed of the random number generator.

    Returns:
        The training set, and the validation set to rank leave-one-out. The latter has no cameras
        if fewer than 2 of its identities are seen by two.

    Raises:
        ValueError: If ``dataset`` is unlabeled or has fewer than 4 identities with 2 images, or if
            ``fraction`` is out of range.

    >>> dataset = ReIDDataset([f"{index}.jpg" for index in range(10)], list("aabbccddee"))
    >>> [len(part) for part in hold_out_identities(dataset)]
    [6, 4]
    """
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must be in [0, 1], not {fraction!r}")
    labels = _get_labels(dataset)
    is_labeled = labels >= 0
    is_candidate = is_labeled & (np.bincount(labels + 1)[labels + 1] > 1)
    candidate_count = len(np.unique(labels[is_candidate]))
    if candidate_count < 2 * _MIN_IDENTITIES:
        raise ValueError(
            f"training needs {2 * _MIN_IDENTITIES} identities with at least 2 images each, half of "
            f"them for validation, but the data set has {candidate_count}"
        )
    count = np.clip(
        round(fraction * (labels.max() + 1)), _MIN_IDENTITIES, candidate_count - _MIN_IDENTITIES
    )
    candidates = np.where(is_candidate, labels, -1)
    rows = split_by_identity(candidates, count / candidate_count, seed=seed)[1]
    is_labeled[rows] = False
    return dataset.subset(is_labeled), prepare_validation(dataset.subset(rows))
