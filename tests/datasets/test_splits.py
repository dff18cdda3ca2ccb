import numpy as np
import pytest
from hypothesis import given, strategies as st

from chainer_reid import check_split, split_by_camera, split_by_identity

examples = st.lists(st.tuples(st.integers(-1, 9), st.integers(0, 3)), max_size=60).map(
    lambda rows: np.array([(0, 0), (0, 1), (1, 0), *rows]).T
)


@given(examples=examples, fraction=st.floats(0.01, 0.99), seed=st.integers(0, 99))
def test_split_by_identity_parts_are_disjoint(examples, fraction, seed):
    ids = examples[0]
    train, validation = split_by_identity(ids, fraction, seed=seed)
    assert sorted([*train, *validation]) == np.flatnonzero(ids != -1).tolist()
    assert not set(ids[train]) & set(ids[validation])
    assert min(len(train), len(validation)) > 0
    assert abs(len(set(ids[validation])) - fraction * len(set(ids) - {-1})) < 1


@given(examples=examples, seed=st.integers(0, 99))
def test_split_by_camera_every_query_has_cross_camera_match(examples, seed):
    ids, cams = examples
    query, gallery = split_by_camera(ids.astype(str), cams, seed=seed)
    assert sorted([*query, *gallery]) == np.flatnonzero(ids != -1).tolist()
    assert check_split(
        ids[query], ids[gallery], query_cams=cams[query], gallery_cams=cams[gallery]
    ).ok
    assert set(ids[query]) == {i for i in set(ids) - {-1} if len(set(cams[ids == i])) > 1}


def test_splits_same_seed_is_reproducible():
    ids, cams = np.arange(200) // 4, np.arange(200) % 4
    for split in (
        lambda seed: split_by_identity(ids, seed=seed),
        lambda seed: split_by_camera(ids, cams, seed=seed),
    ):
        assert split(1)[0].tolist() == split(1)[0].tolist() != split(2)[0].tolist()


def test_splits_insufficient_labels_raise():
    with pytest.raises(ValueError, match="at least 2 identities"):
        split_by_identity([1, 1, -1])
    with pytest.raises(ValueError, match="two cameras"):
        split_by_camera([1, 1, 2], [0, 0, 1])
