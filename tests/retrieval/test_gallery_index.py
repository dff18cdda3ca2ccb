from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from chainer_reid import GalleryIndex, search
from chainer_reid._core.arrays import to_host
from tests import reference
from tests.strategies import embeddings, make_clustered_split, override_tuning, tuning_settings


@settings(max_examples=30)
@given(
    values=embeddings(160),
    cuts=st.sets(st.integers(1, 149), max_size=4),
    metric=st.sampled_from(["sqeuclidean", "euclidean", "cosine", "inner_product"]),
    tuning=tuning_settings,
)
def test_index_after_additions_equals_brute_force(xp, values, cuts, metric, tuning):
    query, gallery = values[:10], values[10:]
    matrix = reference.distances(query, gallery, metric)
    order = matrix.argsort(axis=1, kind="stable")
    expected = np.take_along_axis(np.sqrt(matrix) if metric == "euclidean" else matrix, order, 1)
    radius = expected[0, 20]
    with override_tuning(**tuning):
        first, *others = map(xp.asarray, np.split(gallery, sorted(cuts)))
        index = GalleryIndex(first, metric)
        for rows in others:
            index.add(rows)
        distances, indices = map(to_host, index.search(xp.asarray(query), 7))
        offsets, near_distances, near_indices = map(to_host, index.search_radius(query, radius))
    assert len(index) == len(gallery)
    np.testing.assert_array_equal(indices, order[:, :7])
    np.testing.assert_array_equal(distances, expected[:, :7])
    np.testing.assert_array_equal(np.diff(offsets), (expected <= radius).sum(axis=1))
    np.testing.assert_array_equal(near_indices, order[expected <= radius])
    np.testing.assert_array_equal(near_distances, expected[expected <= radius])


def test_index_searched_while_growing_sees_a_complete_prefix():
    query, _, gallery, _ = make_clustered_split(3, 12_000, 96)
    index, sizes = GalleryIndex(gallery[:4000]), range(4000, 12_001, 250)
    expected = {search(query, gallery[:size], 40)[1].tobytes() for size in sizes}
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: index.search(query, 40)[1].tobytes(), range(150))
        for size in sizes[:-1]:
            index.add(gallery[size : size + 250])
        assert set(results) <= expected
    np.testing.assert_array_equal(index.search(query, 40)[1], search(query, gallery, 40)[1])


def test_index_modified_input_or_rejected_addition_changes_nothing():
    gallery = np.float32([[0], [5]])
    index = GalleryIndex(gallery)
    gallery[:] = 9
    with pytest.raises(ValueError, match="embeddings has NaN in row 1"):
        index.add([[1], [np.nan]])
    with pytest.raises(ValueError, match="embeddings has 2 dimensions but the index has 1"):
        index.add([[1, 2]])
    index.add([[2**24 + 1]])  # float32 cannot hold it
    assert index.search([[0]], 5)[0].tolist() == [[0, 25, (2**24 + 1) ** 2]]


def test_index_mapped_gallery_equals_search(tmp_path):
    query, _, gallery, _ = make_clustered_split(2, 9000, 96)
    np.save(tmp_path / "gallery.npy", gallery.astype(np.float16))
    mapped = np.load(tmp_path / "gallery.npy", mmap_mode="r")
    index = GalleryIndex(mapped, "cosine")
    np.testing.assert_array_equal(index.search(query, 9), search(query, mapped, 9, metric="cosine"))
    index.add(query)
    assert index.search(query, 1)[1].tolist() == [[9000], [9001]]


@pytest.mark.parametrize("max_distance", [np.nan, "1", None])
def test_search_radius_invalid_distance_raises(max_distance):
    with pytest.raises(ValueError, match="max_distance must be a number"):
        GalleryIndex([[0]]).search_radius([[0]], max_distance)
