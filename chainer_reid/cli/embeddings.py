"""The options that act on a split's matrices: the device and query expansion."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_reid._core.arrays import Array, get_float_dtype, to_host
from chainer_reid._core.labels import is_label
from chainer_reid._retrieval.pooling import expand_queries
from chainer_reid.io import Split
from chainer_reid.io.usage import mark_unused

if TYPE_CHECKING:
    from chainer_reid._evaluation.result import Result


def move_to_device(array: np.ndarray, device: str) -> Array:
    """Return ``array`` on the device that ``--device`` names."""
    if device in ("cpu", "-1"):
        return array
    if not device.isdecimal():
        raise ValueError(f"--device must be cpu or a GPU's index, not {device!r}")
    try:
        import cupy

        with cupy.cuda.Device(int(device)):
            return cupy.asarray(array)
    except ImportError:
        raise ValueError("--device needs CuPy; install the extra [cuda12] or [cuda13]") from None
    except RuntimeError as error:
        raise ValueError(f"GPU {device} cannot be used: {error}") from None


def prepare_matrices(split: Split, args: Namespace, ignore_label: str | None) -> Split:
    """Apply query expansion, and move the queries or distances to the device.

    The gallery stays on the host, from where the engine streams it.
    """
    if settings := _get_expansion_settings(args):
        if split.distances is not None or args.metric == "hamming":
            raise ValueError("--expand-queries needs embeddings, not distances or packed bits")
        split = _expand_split(split, settings, args.device, ignore_label)
    if split.distances is not None:
        split = mark_unused(split, ["query", "gallery"], "the distances are scored")
        return replace(split, distances=move_to_device(split.distances, args.device))
    split.require("query")
    return replace(split, query=move_to_device(split.query, args.device))


def _get_expansion_settings(args: Namespace) -> dict[str, Any]:
    alpha, iteration_count = args.expansion_alpha, args.expansion_iterations
    if args.expand_queries is None:
        if alpha is not None or iteration_count is not None:
            raise ValueError("--expansion-alpha and --expansion-iterations need --expand-queries")
        return {}
    return {
        "k": args.expand_queries,
        "alpha": 3.0 if alpha is None else alpha,
        "iteration_count": 1 if iteration_count is None else iteration_count,
    }


def _expand_split(
    split: Split, settings: dict[str, Any], device: str, ignore_label: str | None
) -> Split:
    """Junk items are excluded, so they are nobody's neighbors."""
    split.require("query")
    rows = {}
    for side in ["query"] if split.gallery is None else ["query", "gallery"]:
        ids = getattr(split, f"{side}_ids")
        rows[side] = slice(None) if ids is None else ~is_label(ids, ignore_label)
    query = move_to_device(split.query[rows["query"]], device)
    gallery = None if split.gallery is None else split.gallery[rows["gallery"]]
    matrices: dict[str, Any] = {}
    for side, expanded in zip(rows, expand_queries(query, gallery, **settings)):
        original = getattr(split, side)
        matrices[side] = np.array(original, get_float_dtype(original.dtype))
        matrices[side][rows[side]] = to_host(expanded)
    return replace(split, **matrices)


def describe_expansion(result: Result, args: Namespace) -> Result:
    """Return ``result`` with the settings of query expansion in its protocol, if it was applied."""
    settings = ", ".join(f"{name}={x:g}" for name, x in _get_expansion_settings(args).items())
    suffix = f", query expansion ({settings})" if settings else ""
    return replace(result, protocol=result.protocol + suffix)
