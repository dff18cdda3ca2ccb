"""The options and inputs that ``train`` and ``embed`` share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from chainer_reid.cli import options, output

if TYPE_CHECKING:
    from chainer_reid.datasets import ReIDDataset

INPUT_HELP = "a directory per identity, a benchmark's directory, or a table of path, id and camera"


def add_layout_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where the labels are."""
    parser.add_argument(
        "--layout",
        choices=["names", "directories", "first-directory", "last-directory", "unlabeled"],
        help="where a directory's labels are (default: detected)",
    )
    options.add_field_options(parser)


def parse_device(name: str) -> int:
    """Return Chainer's number for ``--device``, once the device is known to work."""
    import numpy as np

    from chainer_reid.cli.embeddings import move_to_device

    move_to_device(np.zeros(1), name)
    return int(name) if name.isdecimal() else -1


def describe_dataset(dataset: ReIDDataset) -> str:
    """Return a data set's directory, size and labels, so that a misread layout is visible."""
    from chainer_reid.datasets.image_dataset import find_common_directory

    directory = output.format_value(find_common_directory(dataset.paths))
    if dataset.ids is None:
        return f"{directory}: {len(dataset)} unlabeled images"
    cameras = "no" if dataset.cams is None else len(set(dataset.cams.tolist()))
    return (
        f"{directory}: {len(dataset)} images, {dataset.identity_count} ids such as "
        f"{dataset.ids[-1:].tolist()[0]!r}, {cameras} cameras"
    )
