"""Inputs that would give a wrong score without a message if they were read literally."""

import numpy as np
import pandas as pd
import pytest

from chainer_reid import Split, evaluate, load
from tests.io.files import save_arrays, write_file

VALUES = np.array([[0.1, 0.1], [0.2, 0.1], [5.1, 5.1], [5.2, 5.1]])
IDS = np.array([1, 1, 2, 2])
ORDER = [0, 2, 1, 3]


def load_keyed_tables(key, keys, label_key, label_keys, label="id", **options):
    pd.DataFrame({key: list(keys), "f0": VALUES[:, 0], "f1": VALUES[:, 1]}).to_csv(
        "x.csv", index=False
    )
    pd.DataFrame({label_key: list(label_keys), label: IDS[ORDER]}).to_csv("y.csv", index=False)
    return load(query="x.csv", query_ids="y.csv", **options)


@pytest.mark.parametrize(
    "arguments",
    [
        ("Sample No", [11, 12, 13, 14], "sample_no", [11, 13, 12, 14]),
        ("key", "abcd", "sample", "acbd"),
        ("name", "abcd", "sample", "acbd"),
        ("", "abcd", "sample", "acbd"),
        ("name", "abcd", "name", "ACBD"),
    ],
)
def test_load_row_key_under_any_name_joins_rows(arguments):
    assert load_keyed_tables(*arguments).query_ids.tolist() == IDS.tolist()


def test_load_id_column_as_row_key_joins_rows():
    split = load_keyed_tables("id", "abcd", "id", "acbd", "label", fields={"ids": "label"})
    assert split.query_ids.tolist() == IDS.tolist()


def test_load_row_key_in_one_file_only_raises():
    with pytest.raises(ValueError, match=r"'14', '15'.*--ignore-field image_id"):
        load_keyed_tables("image_id", [11, 12, 13, 14], "image_id", [11, 13, 12, 15])


def test_load_own_ids_in_another_order_raises_until_ignored():
    with pytest.raises(ValueError, match=r"another order.*--ignore-field x\.csv:id"):
        load_keyed_tables("id", IDS, "cam", [1, 1, 2, 2])
    split = load(query="x.csv", query_ids="y.csv", ignore_fields="x.csv:id")
    assert split.query_ids.tolist() == IDS[ORDER].tolist()


def test_load_image_names_under_unknown_key_give_cameras():
    names = ["1_c1s1_1.jpg", "1_c1s1_2.jpg", "2_c1s1_1.jpg", "2_c2s1_1.jpg"]
    split = load(save_arrays("x.npz", {"features": VALUES, "labels": IDS, "fnames": names}))
    assert split.query_cams.tolist() == [1, 1, 1, 2]


def test_load_similarities_as_distances_raises_until_selected():
    name = save_arrays("x.npz", {"cosine_sim": VALUES @ VALUES.T})
    with pytest.raises(ValueError, match=r"negate.*--field distances=cosine_sim"):
        load(distances=name)
    assert load(distances=name, fields={"distances": "cosine_sim"}).distances.shape == (4, 4)


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("is_valid", [1, 1, 1, 0], "flags for valid items"),
        ("good_mask", np.eye(4) < 1, "flags for valid items"),
        ("query_mask", [True, False, True, False], "--field is_query=query_mask"),
        ("num_query", 2, "queries and gallery"),
    ],
)
def test_load_unused_selection_of_rows_raises_until_ignored(key, values, message):
    name = save_arrays("x.npz", {"features": VALUES, "labels": IDS, key: values})
    with pytest.raises(ValueError, match=message):
        load(name)
    assert load(name, ignore_fields=key).evaluate().n_valid == 4


def test_load_flag_column_raises_until_selected():
    name = write_file("x.csv", "id,train,f0,f1\n1,True,0,0\n2,False,1,1\n2,False,2,2")
    with pytest.raises(ValueError, match="--field is_train=train"):
        load(name)
    assert load(name, fields={"is_train": "train"}).query_ids.tolist() == [2, 2]


@pytest.mark.parametrize("name", ["confidence", "track", "frame_id"])
def test_load_metadata_between_unnumbered_dimensions_raises(name):
    with pytest.raises(ValueError, match=f"--ignore-field {name}"):
        load(write_file("x.csv", f"id,a,{name},b\n1,0.5,30,0.5\n1,1.5,70,0.5"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array(["ann", "ann", "None", "None"]), "a missing value"),
        (np.array(["1E2", "1E2", "10E1", "10E1"]), "equal as numbers"),
        (np.array([1, 1, -1, -1]).astype(np.uint16), "junk label -1"),
        (np.array(["ann", "ids", "bo", "bo"]), "its header"),
        (np.array(["ann", "bo", "bo", "Mean"]), "spreadsheet's total"),
        (np.array(["ann", "ann", "ANN", "bo"]), "'ANN' once beside 'ann'"),
        (np.array(["ann", "ann", "ann.", "bo"]), "once beside"),
    ],
)
def test_load_damaged_labels_raises(labels, message):
    with pytest.raises(ValueError, match=message):
        load(query_ids=save_arrays("x.npz", {"ids": labels}))


def test_load_case_sensitive_codes_stay_distinct():
    labels = ["a", "a", "A", "xYz", "xYz", "xyZ"]
    assert load(query_ids=save_arrays("x.npz", {"ids": labels})).query_ids.tolist() == labels


def test_load_printed_scalars_become_integers():
    name = write_file("ids.txt", "tensor(7)\nnp.int64(7)\ntensor(-1)")
    assert load(query_ids=name).query_ids.tolist() == [7, 7, -1]


def test_load_repeated_sampler_index_counts_once():
    rows, ids = [0, 1, 2, 3, 0], IDS[ORDER]
    arrays = {"features": VALUES[rows], "labels": ids[rows], "indices": rows}
    assert load(save_arrays("x.npz", arrays)).evaluate().mAP == evaluate(VALUES, ids).mAP


@pytest.mark.parametrize("root", ["", "/data/", "C:\\data\\"])
def test_split_built_with_names_ignores_own_image(root):
    names, ids = [f"images/{name}.jpg" for name in "abcd"], IDS[ORDER]
    query_names = [root + name for name in names[:2]]
    split = Split(
        VALUES[:2] + 1e-9, ids[:2], VALUES, ids, query_names=query_names, gallery_names=names
    )
    np.testing.assert_array_equal(split.evaluate().ap, evaluate(VALUES, ids).ap[:2])


def test_load_unicode_names_are_joined_and_keep_their_spelling():
    names = ["Zoe\u0308.jpg", "b\u00a0b.jpg", "c.jpg", "d.jpg"]
    split = load_keyed_tables("path", names, "path", ["Zo\u00eb.jpg", "c.jpg", "b b.jpg", "d.jpg"])
    assert (split.query_names.tolist(), split.query_ids.tolist()) == (names, IDS.tolist())
