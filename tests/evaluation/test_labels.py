"""Corrupt labels do not become identities, in whatever container they arrive."""

import numpy as np
import pandas as pd
import pytest

from chainer_reid import check_split, evaluate, evaluate_distances

EMBEDDINGS = np.float32([[0], [10], [1], [11]])


@pytest.mark.parametrize(
    "convert",
    [list, np.array, pd.Series, lambda ids: [x.encode() for x in ids]],
    ids=["list", "array", "Series", "bytes"],
)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("A B", "A\u00a0B"),
        ("A B", "A\u202fB"),
        ("A B", "A\u3000B"),
        ("Jos\u00e9", "Jose\u0301"),
        ("\ud55c", "\u1112\u1161\u11ab"),
        ("AB", "\ufeffAB"),
        ("AB", "A\u200bB"),
    ],
)
def test_evaluate_equivalent_spellings_are_one_label(convert, first, second):
    labels = convert([first, "other", second, "other"])
    result = evaluate(EMBEDDINGS, labels)
    assert (result.n_valid, result.mAP) == (4, 1)
    assert evaluate(EMBEDDINGS, labels, ignore_label=second).n_ignored == 2
    assert evaluate(EMBEDDINGS, [1, 2, 1, 1], query_cams=labels).ap[0] == 0.5
    assert check_split(convert([first]), convert([second])).n_valid == 1


@pytest.mark.parametrize("pair", [("a", "A"), ("e", "\u00e9"), ("x2", "x\u00b2"), ("AB", "A B")])
def test_evaluate_different_strings_stay_different_labels(pair):
    assert evaluate(EMBEDDINGS, [pair[0], "other", pair[1], "other"]).n_skipped == 2


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        list,
        tuple,
        pd.Series,
        lambda ids: list(map(np.array, ids)),
        lambda ids: np.fromiter(ids, object),
    ],
    ids=["array", "list", "tuple", "Series", "0-d arrays", "object array"],
)
@pytest.mark.parametrize(("dtype", "first_id"), [("f2", 3000), ("f4", 2**24), ("f8", -(2**53) - 1)])
def test_evaluate_ids_merged_by_float_cast_raise(convert, dtype, first_id):
    ids = first_id + np.array([0, 0, 1, 1])
    assert evaluate(EMBEDDINGS, ids).mAP == pytest.approx(5 / 12)
    merged = convert(ids.astype(dtype))
    for call in (
        lambda: evaluate(EMBEDDINGS, merged),
        lambda: evaluate(EMBEDDINGS, ids, query_cams=merged),
        lambda: evaluate_distances(abs(EMBEDDINGS - EMBEDDINGS.T), merged),
        lambda: check_split(merged, merged),
    ):
        with pytest.raises(ValueError, match="cannot distinguish such large labels"):
            call()
