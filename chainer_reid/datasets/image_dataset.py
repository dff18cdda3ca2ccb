"""A data set of labeled image files."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.labels import as_labels, is_label
from chainer_reid._core.validation import check_length
from chainer_reid.datasets.images import read_image


def check_dataset(name: str, value: object) -> None:
    if not isinstance(value, ReIDDataset):
        raise ValueError(
            f"{name} must be a ReIDDataset, as read_folder returns, not a {type(value).__name__}"
        )


def find_common_directory(paths: np.ndarray) -> str:
    """Return the deepest absolute directory that contains every file."""
    return os.path.commonpath(list({os.path.dirname(os.path.abspath(path)) for path in paths}))


def compute_class_indices(ids: ArrayLike) -> np.ndarray:
    """Return each id's index among the sorted distinct ids, as int32. Junk stays -1."""
    ids = as_labels("ids", ids)
    is_labeled, indices = ~is_label(ids, -1), np.full(len(ids), -1, np.int32)
    indices[is_labeled] = np.unique(ids[is_labeled], return_inverse=True)[1]
    return indices


@dataclass(frozen=True, eq=False)
class ReIDDataset:
    """A Chainer data set of ``(image, id, camera)`` that reads each image on access.

    An image is float32 RGB in [0, 1], of shape (3, height, width), in its EXIF orientation. Without
    cameras an example is ``(image, id)``, and without ids it is ``(image, -1)``.

    Args:
        paths: The image files, (N,).
        ids: Their identities, (N,): integers or strings. None for unlabeled images.
        cams: Their cameras, (N,), or None.
        size: The (height, width) to resize to, or None to keep each image's size.

    Raises:
        ValueError: If the lengths differ and, on access, if an image is corrupt.

    >>> from PIL import Image
    >>> Image.new("RGB", (64, 128)).save("ann.png")
    >>> image, identity = ReIDDataset(["ann.png"], ["ann"], size=(32, 16))[0]
    >>> image.shape, str(identity)
    ((3, 32, 16), 'ann')
    """

    paths: np.ndarray
    ids: np.ndarray | None = None
    cams: np.ndarray | None = None
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "paths", np.asarray(self.paths, object))
        for name in "ids", "cams":
            if (labels := getattr(self, name)) is not None:
                check_length(name, labels, len(self), f"paths has {len(self)}")
                if not isinstance(labels, np.ndarray):
                    object.__setattr__(self, name, as_labels(name, labels))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index):
            return [self[i] for i in np.arange(len(self))[index]]
        example = (
            read_image(self.paths[index], self.size),
            -1 if self.ids is None else self.ids[index],
        )
        return example if self.cams is None else (*example, self.cams[index])

    @property
    def identity_count(self) -> int:
        """The number of distinct ids, without junk."""
        return 0 if self.ids is None else int(compute_class_indices(self.ids).max(initial=-1)) + 1

    def subset(self, rows: np.ndarray | list[int] | slice) -> ReIDDataset:
        """Select examples.

        Args:
            rows: Indices, such as those of a split, or a boolean mask.

        Returns:
            A data set of the selected examples, with the same ``size``.
        """
        ids, cams = (None if labels is None else labels[rows] for labels in (self.ids, self.cams))
        return replace(self, paths=self.paths[rows], ids=ids, cams=cams)

    def relabel(self) -> ReIDDataset:
        """Replace the ids by class indices, which a classification loss needs.

        Returns:
            A data set whose ids are int32 indices into the sorted distinct ids. Junk stays -1.

        Raises:
            ValueError: If the data set has no ids.

        >>> ReIDDataset(["a.jpg", "b.jpg", "c.jpg"], [1501, -1, 7]).relabel().ids.tolist()
        [1, -1, 0]
        """
        if self.ids is None:
            raise ValueError("the data set is unlabeled, so it has no class indices")
        return replace(self, ids=compute_class_indices(self.ids))
