"""A JSON file of each query's relevant gallery items."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import translate_errors
from chainer_reid.io.formats.pickles import check_not_pickle
from chainer_reid.io.matching import match_names
from chainer_reid.io.split import Split
from chainer_reid.protocols import RelevanceLists
from chainer_reid.protocols.index_lists import as_index_arrays

#: The grades of revisited Oxford and Paris that are matches, and those that are ignored.
_GRADES_BY_DIFFICULTY = {
    "easy": (["easy"], ["hard", "junk"]),
    "medium": (["easy", "hard"], ["junk"]),
    "hard": (["hard"], ["easy", "junk"]),
}
_MAX_BYTES = 1 << 30
_CONVERSION = (
    'json.dump(pickle.load(open(FILE, "rb")), open("out.json", "w"), default=lambda x: x.tolist())'
)


def read_relevance_lists(path: Path, split: Split, difficulty: str | None) -> RelevanceLists:
    """Read ``positives`` and ``ignored``, or the graded lists ``gnd`` of revisited Oxford.

    The images are joined by name if both the split and the file, in ``qimlist`` and ``imlist``,
    name them.
    """
    check_not_pickle(path, _CONVERSION)
    if path.stat().st_size > _MAX_BYTES:
        raise FileError(path, f"is over the limit of {_MAX_BYTES >> 30} GiB for relevance lists")
    with translate_errors(path, "a JSON"):
        content = json.loads(path.read_bytes())
    try:
        lists: dict[str, Any] = {
            name: as_index_arrays(name, value)
            for name, value in _select_lists(content, difficulty).items()
        }
        query_order, gallery_order = (
            _find_order(content.get(key), split, side)
            for key, side in [("qimlist", "query"), ("imlist", "gallery")]
        )
        for name, rows in lists.items():
            if gallery_order is not None:
                lists[name] = [gallery_order[_check_indices(x, len(gallery_order))] for x in rows]
            if query_order is not None and len(query_order) == len(rows):
                lists[name] = [lists[name][index] for index in query_order.argsort()]
    except ValueError as error:
        raise FileError(path, str(error)) from None
    return RelevanceLists(**lists)


def _select_lists(content: Any, difficulty: str | None) -> dict[str, Any]:
    keys = set(content) - {"imlist", "qimlist"} if isinstance(content, dict) else set()
    if keys in ({"positives"}, {"positives", "ignored"}):
        if difficulty:
            raise ValueError("has no easy and hard lists, so --difficulty does not apply")
        return {key: content[key] for key in keys}
    if keys != {"gnd"}:
        raise ValueError("needs the key positives and optionally ignored, or else the key gnd")
    if difficulty is None:
        raise ValueError("has graded lists; pass --difficulty easy, medium or hard")
    try:
        return {
            name: [[x for grade in grades for x in entry[grade]] for entry in content["gnd"]]
            for name, grades in zip(["positives", "ignored"], _GRADES_BY_DIFFICULTY[difficulty])
        }
    except (KeyError, TypeError):
        raise ValueError("each entry of gnd needs the lists easy, hard and junk") from None


def _find_order(listed_names: object, split: Split, side: str) -> np.ndarray | None:
    """Return the split's index of each listed image, or None if they are joined by position."""
    if side == "gallery" and split.gallery is None and split.distances is None:
        side = "query"
    names, order = getattr(split, f"{side}_names"), None
    if isinstance(listed_names, list) and listed_names and names is not None:
        order = match_names(np.array(listed_names, str), names)
    if order is None and getattr(split, f"{side}_rows") is not None:
        raise ValueError(
            f"its indices are ambiguous, because only some rows of a file are the {side} set; "
            "save that set alone, or name the images in qimlist and imlist"
        )
    return order


def _check_indices(indices: np.ndarray, count: int) -> np.ndarray:
    for index in indices[(indices < 0) | (indices >= count)][:1]:
        raise ValueError(f"contains the index {index}, but imlist has {count} names")
    return indices
