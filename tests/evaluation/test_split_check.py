import numpy as np
import pytest
from hypothesis import given

from chainer_reid import check_split
from tests import reference
from tests.strategies import splits


@given(split=splits())
def test_check_split_any_split_lists_skipped_queries(split):
    labels = {name: value for name, value in split.labels.items() if name != "separate_cameras"}
    report = check_split(**labels)
    is_included, is_same_id = reference.pairs(**labels)
    is_included_without_cams, _ = reference.pairs(
        **{name: value for name, value in labels.items() if "cams" not in name}
    )
    is_query_included = labels["query_ids"] != labels["ignore_label"]
    is_valid, is_present = (
        (is_included & is_same_id).any(axis=1),
        (is_included_without_cams & is_same_id).any(axis=1),
    )
    assert report.n_valid == is_valid.sum()
    assert report.absent_queries == np.flatnonzero(is_query_included & ~is_present).tolist()
    assert report.same_camera_queries == np.flatnonzero(is_present & ~is_valid).tolist()


def test_check_split_single_camera_and_shared_ids_are_reported():
    report = check_split(
        ["ann", "bo", "-1"],
        ["ann", "bo", "cy"],
        query_cams=[0, 0, 0],
        gallery_cams=[1, 0, 1],
        train_ids=["cy", "di", "-1"],
    )
    assert (report.single_camera_ids, report.shared_ids, report.ok) == (["bo", "cy"], ["cy"], False)
    assert "ids shared with the training set          1 ('cy')" in str(report)
    assert check_split([1], [1], train_ids=[2]).ok
    assert str(check_split([1], [1])).count("not checked") == 2


def test_check_split_train_ids_of_other_type_raise():
    with pytest.raises(ValueError, match="train_ids contains strings"):
        check_split([1], [1], train_ids=["1"])
