"""A split, and functions that write input files."""

import h5py
import numpy as np
from scipy.io import savemat

from chainer_reid import evaluate
from tests.strategies import make_clustered_split

ARRAYS = dict(
    zip(
        ["query", "query_ids", "gallery", "gallery_ids"],
        make_clustered_split(9, 40, 5, id_count=4, noise=2),
    )
)
ARRAYS["gallery_ids"][:3] = -1
ARRAYS |= {"query_cams": np.arange(9) % 2, "gallery_cams": np.arange(40) % 3}
MATLAB = dict(
    zip(
        ["query_f", "query_label", "gallery_f", "gallery_label", "query_cam", "gallery_cam"],
        ARRAYS.values(),
    )
)


def write_file(name, text):
    with open(name, "wb") as file:
        file.write(text.encode() if isinstance(text, str) else text)
    return name


def save_arrays(name, arrays):
    if name.endswith(".npz"):
        np.savez_compressed(name, **arrays)
    elif name.endswith(".npy"):
        np.save(name, next(iter(arrays.values())))
    elif name == "v5.mat":
        savemat(name, arrays, do_compression=True)
    else:
        matlab = name == "v73.mat"
        with h5py.File(name, "w", userblock_size=512 * matlab) as file:
            for key, array in arrays.items():
                file[key] = np.atleast_2d(array).T.astype(float) if matlab else array
        if matlab:
            with open(name, "r+b") as file:
                file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return name


def assert_expected_scores(split):
    assert split.evaluate().summary() == evaluate(**ARRAYS).summary()
