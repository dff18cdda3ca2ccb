import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from chainer_reid import GalleryIndex, KReciprocal, evaluate, search
from chainer_reid._core.arrays import to_host
from tests import reference
from tests.strategies import override_tuning, tuning_settings


@settings(max_examples=20)
@given(
    bit_count=st.sampled_from([5, 16, 64, 100, 256, 333]),
    ties=st.sampled_from(["worst", "index"]),
    tuning=tuning_settings,
)
def test_hamming_packed_bits_equal_brute_force(xp, bit_count, ties, tuning):
    random = np.random.default_rng(bit_count)
    bits, ids = (
        random.integers(2, size=(160, bit_count), dtype=np.uint8),
        random.integers(6, size=160),
    )
    matrix = (bits[:7, None] != bits[7:]).sum(axis=2)
    query, gallery = (xp.asarray(np.packbits(x, axis=1)) for x in (bits[:7], bits[7:]))
    with override_tuning(**tuning):
        result = evaluate(query, ids[:7], gallery, ids[7:], metric="hamming", ties=ties)
        searches = (
            search(query, gallery, 9, metric="hamming"),
            GalleryIndex(gallery, "hamming").search(query, 9),
        )
    reference.assert_scores(
        result, reference.match_ranks(matrix, *reference.pairs(ids[:7], ids[7:]), ties)
    )
    for distances, indices in searches:
        np.testing.assert_array_equal(to_host(indices), matrix.argsort(kind="stable")[:, :9])
        np.testing.assert_array_equal(to_host(distances), np.sort(matrix)[:, :9])


def test_hamming_reranked_without_jaccard_weight_keeps_the_order(xp):
    codes = xp.asarray(np.random.default_rng(0).integers(256, size=(60, 4), dtype=np.uint8))
    plain, reranked = (
        search(codes[:5], codes[5:], 8, metric="hamming", rerank=rerank)[1]
        for rerank in (None, KReciprocal(lambda_=1))
    )
    np.testing.assert_array_equal(to_host(reranked), to_host(plain))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_hamming_unpacked_rows_raise(dtype):
    with pytest.raises(ValueError, match=r"needs uint8 rows from numpy\.packbits"):
        search(np.ones((2, 8), dtype), None, 1, metric="hamming")
