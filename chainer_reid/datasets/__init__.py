"""Readers of re-ID image directories, and splits. None of them needs Chainer."""

from chainer_reid.datasets.directories import read_folder, read_msmt17_list
from chainer_reid.datasets.image_dataset import ReIDDataset
from chainer_reid.datasets.names import parse_name
from chainer_reid.datasets.splits import split_by_camera, split_by_identity

__all__ = [
    "ReIDDataset",
    "parse_name",
    "read_folder",
    "read_msmt17_list",
    "split_by_camera",
    "split_by_identity",
]
