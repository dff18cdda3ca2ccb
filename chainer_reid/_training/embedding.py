"""From image files to a file of embeddings, in bounded memory."""

from __future__ import annotations

import hashlib
import os
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import chainer
import numpy as np

from chainer_reid._core.arrays import to_host
from chainer_reid._core.labels import concatenate_labels, has_string_dtype
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid._training.decoding import decode_batches
from chainer_reid._training.model import ReIDModel
from chainer_reid._training.progress import create_progress_bar, print_message
from chainer_reid._training.row_file import RowFile
from chainer_reid._training.runs import acquire_lock, is_run_file
from chainer_reid.datasets import ReIDDataset
from chainer_reid.datasets.image_dataset import check_dataset, find_common_directory
from chainer_reid.io.writing import TEMPORARY_SUFFIX, check_output, open_atomically


def _collect_columns(sides: Mapping[str, ReIDDataset]) -> dict[str, np.ndarray]:
    # Absolute paths keep the images of two output files apart, and can be opened from anywhere.
    paths = [os.path.abspath(path) for dataset in sides.values() for path in dataset.paths]
    columns = {"paths": np.array(paths, object)}
    datasets = list(sides.values())
    if known := [dataset.ids for dataset in datasets if dataset.ids is not None]:
        missing_id = "-1" if has_string_dtype(known[0]) else -1
        ids = [np.full(len(x), missing_id) if x.ids is None else x.ids for x in datasets]
        columns["ids"] = concatenate_labels("ids", ids, "of set")
    cams = [dataset.cams for dataset in datasets if dataset.cams is not None]
    if len(cams) == len(datasets):
        columns["cams"] = concatenate_labels("cams", cams, "of set")
    elif cams:
        print("only one of the two sets has cameras, so they are omitted", file=sys.stderr)
    if len(sides) > 1:
        columns["split"] = np.repeat(list(sides), list(map(len, sides.values())))
    return columns


def _compute_digest(paths: np.ndarray, model: ReIDModel, size: tuple[int, int]) -> bytes:
    digest, serializer = (
        hashlib.sha256(repr(size).encode()),
        chainer.serializers.DictionarySerializer(),
    )
    serializer.save(model)
    for array in serializer.target.values():
        digest.update(np.ascontiguousarray(array).data)
    for path in paths:
        digest.update(os.fsencode(path))
        with suppress(OSError):  # decoding reports a missing file
            status = os.stat(path)
            digest.update(repr((status.st_size, status.st_mtime_ns)).encode())
    return digest.digest()


def _embed_batch(model: ReIDModel, images: list[np.ndarray]) -> np.ndarray:
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        embeddings = to_host(model(model.device.send(np.stack(images))).array)
    if not np.isfinite(embeddings).all():
        raise ValueError("the model gives embeddings with NaN or an infinity")
    return embeddings


def _append_embeddings(
    rows: RowFile, paths: np.ndarray, model: ReIDModel, size: tuple[int, int], batch_size: int
) -> None:
    """Continue ``rows`` to one per path. That of an unreadable image is NaN."""
    with create_progress_bar("embedding", len(paths), rows.row_count, "image") as bar:
        for batch in decode_batches(paths[rows.row_count :].tolist(), size, batch_size):
            embeddings = np.full((len(batch), model.backbone.out_size), np.nan, np.float32)
            is_readable = [not isinstance(result, str) for result in batch]
            for message in (result for result in batch if isinstance(result, str)):
                print_message(bar, message)
            if any(is_readable):
                images = [result for result in batch if not isinstance(result, str)]
                embeddings[is_readable] = _embed_batch(model, images)
            rows.append(embeddings)
            bar.update(len(batch))


def _write_archive(
    file: IO[bytes], rows: RowFile, shape: tuple[int, int], arrays: dict[str, np.ndarray]
) -> None:
    """``numpy.savez`` would need all embeddings in memory."""
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for block in rows.iterate_blocks():
                member.write(block[~np.isnan(block[:, 0])].tobytes())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(
                    member, array.astype(str) if array.dtype == object else array
                )


def embed_images(
    dataset: ReIDDataset | tuple[ReIDDataset, ...],
    model: ReIDModel,
    out: str | os.PathLike[str],
    *,
    batch_size: int = 32,
) -> list[str]:
    """Write the embeddings of image files, as ``chainer-reid embed`` does.

    Memory holds two batches of images, and the paths. An unreadable image is named on stderr and
    omitted. After an interruption, the same call continues from a hidden file beside ``out``.

    Args:
        dataset: The images, or a tuple of the queries and the gallery. They are resized to their
            ``size``, or else to the model's.
        model: A model on its device, such as that of :func:`load_model`.
        out: The .npz file, which :func:`load` reads. It gets ``embeddings``, absolute ``paths``,
            their common ``image_directory`` and, where known, ``ids``, ``cams`` and ``split``. If
            only one set has ids, the other gets -1.
        batch_size: The number of images per forward pass.

    Returns:
        The paths of the unreadable images.

    Raises:
        ValueError: If no image is readable, if the model's output is not finite, or if ``out``
            is not an .npz file or is being written by another process.
        OSError: If ``out`` cannot be written.

    >>> from PIL import Image
    >>> from chainer_reid import ResNet, load
    >>> Image.new("RGB", (64, 128)).save("ann.png")
    >>> embed_images(ReIDDataset(["ann.png"]), ReIDModel(ResNet(18), 1), "embeddings.npz")
    []
    >>> load("embeddings.npz").query.shape
    (1, 512)
    """
    out, batch_size = Path(out), validate_positive_integer("batch_size", batch_size)
    if out.suffix != ".npz":
        raise ValueError(f"the name of the output must end in .npz, but it is {out}")
    if is_run_file(out):
        raise ValueError(f"will not write over {out}, which belongs to a run; choose another name")
    check_output(out, ())
    if not isinstance(model, ReIDModel):
        raise ValueError(f"model must be a ReIDModel, as load_model returns, not {model!r}")
    datasets: Any = dataset if isinstance(dataset, tuple) and len(dataset) in (1, 2) else [dataset]
    sides = dict(zip(("query", "gallery"), datasets))
    for side in sides.values():
        check_dataset("dataset", side)
    columns, size = _collect_columns(sides), sides["query"].size or model.size
    paths, partial_path = columns["paths"], out.with_name(f".{out.name}{TEMPORARY_SUFFIX}")
    if not len(paths):
        raise ValueError("dataset has no images")
    lock_path = out.with_name(f".{out.name}.lock")
    with acquire_lock(lock_path, f"writing {out}"):
        with partial_path.open("a+b") as partial_file, chainer.using_device(model.device):
            dimension_count = model.backbone.out_size
            rows = RowFile(partial_file, _compute_digest(paths, model, size), dimension_count)
            _append_embeddings(rows, paths, model, size, batch_size)
            is_readable = np.concatenate([~np.isnan(x[:, 0]) for x in rows.iterate_blocks()])
            arrays = {name: column[is_readable] for name, column in columns.items()}
            arrays["image_directory"] = np.array(find_common_directory(paths))
            if is_readable.any():
                with open_atomically(out) as file:
                    _write_archive(file, rows, (int(is_readable.sum()), dimension_count), arrays)
        partial_path.unlink()
    lock_path.unlink(missing_ok=True)
    if not is_readable.any():
        raise ValueError(f"none of the {len(paths)} images is readable")
    return paths[~is_readable].tolist()
