"""Data sets in directories."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from chainer_reid._core.validation import check_choice
from chainer_reid.datasets.image_dataset import ReIDDataset
from chainer_reid.datasets.layouts import LAYOUTS, find_subsets, list_images, parse_labels
from chainer_reid.datasets.names import match_name, parse_name


def read_folder(
    folder: str | os.PathLike[str],
    size: tuple[int, int] | None = None,
    *,
    layout: str | None = None,
) -> ReIDDataset:
    """List the images in and below a directory, with the labels that their paths give.

    Hidden files and those that are not images, such as ``Thumbs.db``, are skipped. Junk images
    (id -1) are kept, and :func:`evaluate` excludes them.

    Args:
        folder: The directory, such as ``Market-1501-v15.09.15/query``.
        size: The (height, width) to resize the images to.
        layout: Where the labels are. The default is the first of these that fits.

            - ``'names'``: :func:`parse_name` reads each file's id and camera. If ``folder`` itself
              has such files, its subdirectories are skipped.
            - ``'directories'``: an image's id is its directory, such as ``'ann'``. A level
              named like ``cam1`` is its camera. Nested ids such as ``'Greek/character01'`` are
              ambiguous, so they need this layout to be given, or one of the next two.
            - ``'first-directory'``, ``'last-directory'``: only that level is the id.
            - ``'unlabeled'``: the images have no labels.

    Returns:
        The data set, sorted by path.

    Raises:
        ValueError: If there is no image, if the images do not fit ``layout``, if the layout is
            ambiguous, or if ``folder`` has subsets such as ``train`` and ``query``.
        OSError: If a directory cannot be listed.

    >>> for name in "ann", "bob":
    ...     os.makedirs(f"photos/{name}")
    ...     Path(f"photos/{name}/IMG_3101.png").touch()
    >>> read_folder("photos").ids.tolist()
    ['ann', 'bob']
    """
    directory = Path(folder)
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    paths = list(list_images(directory, is_recursive=False))
    if layout not in (None, "names") or not any(map(match_name, paths)):
        if layout is None and (subsets := find_subsets(directory)):
            names = ", ".join(path.name for path in subsets.values())
            raise ValueError(f"{directory} has the subsets {names}; read each of them separately")
        paths = list(list_images(directory, is_recursive=True))
    if not paths:
        raise ValueError(f"{directory} holds no images")
    full_paths = np.array([os.path.join(directory, path) for path in paths], object)
    return ReIDDataset(full_paths, *parse_labels(directory, paths, layout), size)


def read_msmt17_list(
    list_file: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    size: tuple[int, int] | None = None,
) -> ReIDDataset:
    """Read one of MSMT17's lists, whose lines are an image's path and its id.

    Args:
        list_file: The list, such as ``MSMT17/list_query.txt``.
        folder: The directory to which the paths are relative, such as ``MSMT17/test``.
        size: The (height, width) to resize the images to.

    Returns:
        The data set, in the order of the list.

    Raises:
        ValueError: If the list is empty, or a line has another format.
        OSError: If the list cannot be opened.

    >>> _ = Path("list.txt").write_text("0007/0007_008_14_0303morning_0019_2.jpg 7")
    >>> read_msmt17_list("list.txt", "test").cams.tolist()
    [14]
    """
    examples = []
    for line_number, line in enumerate(Path(list_file).read_text("utf-8-sig").splitlines(), 1):
        if line.strip():
            try:
                name, identity = line.strip().rsplit(maxsplit=1)
                examples.append((str(Path(folder, name)), int(identity), parse_name(name)[1]))
            except ValueError:
                raise ValueError(
                    f"line {line_number} of {list_file} is {line[:100]!r}; expected a line like "
                    "'0000/0000_008_01_0303morning_0019_2.jpg 0'"
                ) from None
    if not examples:
        raise ValueError(f"{list_file} holds no images")
    paths, ids, cams = zip(*examples)
    return ReIDDataset(np.array(paths, object), np.array(ids), np.array(cams), size)
