"""Joins by name, split columns and repeated images."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from chainer_reid import evaluate, evaluate_distances, load
from tests.io.files import save_arrays, write_file

EMBEDDINGS = "path,f0,f1\na.jpg,0.1,0.1\nb.jpg,0.2,0.1\nc.jpg,5.1,5.1\nd.jpg,5.2,5.1"
VALUES = np.random.default_rng(0).normal(size=(12, 3))
IDS = np.arange(12) % 3
PATHS = np.array([f"images/{index}.jpg" for index in range(12)])
SPLIT = np.array(["train"] * 3 + ["query"] * 3 + ["gallery"] * 6)
EXPECTED_MAP = evaluate(VALUES[3:6], IDS[3:6], VALUES[6:], IDS[6:]).mAP


@pytest.mark.parametrize("template", ["{}.jpg", "/data/{}.jpg", "C:\\data\\{}.jpg", "{}"])
def test_load_named_rows_are_joined_by_name(template):
    rows = [f"{template.format(name)},{label}" for name, label in zip("acbd", "1212")]
    labels = write_file("ids.csv", "\n".join(["path,id", *rows]))
    assert load(query=write_file("x.csv", EMBEDDINGS), query_ids=labels).evaluate().mAP == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.jpg,1\nb.jpg,1\nc.jpg,2\ne.jpg,2", "'d.jpg', 'e.jpg'"),
        ("a.jpg,1\nb.jpg,1\nc.jpg,2", "'d.jpg'"),
        ("b.jpg,1\na.jpg,1\nc.jpg,2\nd.jpg,2\nd.jpg,1", "different labels"),
    ],
)
def test_load_unmatched_name_raises(rows, message):
    with pytest.raises(ValueError, match=f"{message}.*--ignore-field path"):
        load(
            query=write_file("x.csv", EMBEDDINGS), query_ids=write_file("y.csv", f"path,id\n{rows}")
        )


@given(order=st.permutations(range(12)), key=st.sampled_from(["path", "image_id"]))
def test_load_any_label_order_gives_same_ids(order, key):
    keys = PATHS if key == "path" else np.arange(12) + 100
    pd.DataFrame({key: keys, "id": IDS}).iloc[order].to_csv("ids.csv", index=False)
    split = load(query=save_arrays("x.npz", {"features": VALUES, key: keys}), query_ids="ids.csv")
    np.testing.assert_array_equal(split.query_ids, IDS)


def test_load_permuted_row_index_raises_until_selected():
    pd.DataFrame(VALUES).to_csv("x.csv")
    pd.DataFrame({"id": IDS})[::-1].to_csv("y.csv")
    with pytest.raises(ValueError, match="row index is in another order"):
        load(query="x.csv", query_ids="y.csv")
    fields = {"names": ["x.csv:column1", "y.csv:column1"]}
    assert load(query="x.csv", query_ids="y.csv", fields=fields).query_ids.tolist() == list(IDS)


def test_load_named_dimensions_are_joined_by_name():
    query = write_file("q.csv", "f0,f1\n1.5,2.5")
    gallery = load(query=query, gallery=write_file("g.csv", "f1,f0\n2.5,1.5")).gallery
    assert gallery.tolist() == [[1.5, 2.5]]
    with pytest.raises(ValueError, match="'f0', 'f2'"):
        load(query=query, gallery=write_file("g.csv", "f1,f2\n2.5,1.5"))


@pytest.mark.parametrize("is_single_set", [False, True])
def test_load_named_distance_matrix_is_joined_by_name(is_single_set):
    matrix = np.random.default_rng(0).random((12, 12))
    pd.DataFrame(matrix, PATHS, PATHS).iloc[:, ::-1].to_csv("d.csv")
    labels = pd.DataFrame({"path": PATHS, "id": IDS}).sample(frac=1, random_state=0)
    labels.to_csv("ids.csv", index=False)
    gallery_ids = None if is_single_set else "ids.csv"
    split = load(distances="d.csv", query_ids="ids.csv", gallery_ids=gallery_ids)
    if is_single_set:
        assert split.evaluate().mAP == evaluate_distances(matrix, IDS).mAP
    else:
        np.testing.assert_array_equal(split.gallery_ids, IDS[::-1])


@pytest.mark.parametrize("layout", ["table", "all", "held_out", "sides", "square", "rectangle"])
@pytest.mark.parametrize("style", ["in_shop", "flags"])
def test_load_split_column_excludes_training_rows(style, layout):
    if style == "in_shop":
        frame = pd.DataFrame({"image_name": PATHS, "item_id": IDS, "evaluation_status": SPLIT})
        write_file("t.txt", "12\n" + frame.to_csv(sep=" ", index=False))
    else:
        frame = pd.DataFrame({"label": IDS, "path": PATHS, "split": "validation"})
        frame = frame.assign(is_query=SPLIT == "query", is_gallery=SPLIT == "gallery").astype(str)
        frame.loc[:2, ["split", "is_query", "is_gallery"]] = "train", "", ""
        frame.to_csv("t.txt", index=False)
    frame = frame.rename(columns={"item_id": "id"}).join(pd.DataFrame(VALUES).add_prefix("f"))
    frame.to_csv("all.csv", index=False)
    distances = np.square(VALUES[:, None] - VALUES).sum(axis=2)
    matrices = {
        "table": {},
        "all": {"query": VALUES},
        "held_out": {"query": VALUES[3:]},
        "sides": {"query": VALUES[3:6], "gallery": VALUES[6:]},
        "square": {"distances": distances},
        "rectangle": {"distances": distances[3:6, 6:]},
    }[layout]
    files = {name: save_arrays(f"{name}.npy", {"": x}) for name, x in matrices.items()}
    split = load(**files, query_ids="t.txt") if files else load("all.csv")
    assert split.evaluate().mAP == EXPECTED_MAP
    assert ("3 rows", None) in [(entry.field, entry.role) for entry in split.usage]


@pytest.mark.parametrize("key", ["split", "subset"])
def test_load_train_and_test_rows_give_leave_one_out(key):
    words = np.where(SPLIT == "train", "train", "test")
    split = load(save_arrays("x.npz", {"features": VALUES, "labels": IDS, key: words}))
    assert split.evaluate().summary() == evaluate(VALUES[3:], IDS[3:]).summary()


def test_load_row_on_both_sides_has_equal_keys():
    flags = {"is_query": np.arange(12) < 3, "is_gallery": np.ones(12, bool)}
    split = load(save_arrays("x.npz", {"features": VALUES, "labels": IDS} | flags))
    np.testing.assert_array_equal(np.equal.outer(*split.image_keys), np.eye(3, 12))


def test_load_image_on_both_sides_has_equal_keys():
    arrays = {"query_ids": IDS[:3], "query_paths": PATHS[:3], "gallery_ids": IDS}
    split = load(save_arrays("x.npz", arrays | {"gallery_paths": PATHS}))
    np.testing.assert_array_equal(np.equal.outer(*split.image_keys), np.eye(3, 12))
    other_paths = np.char.add("other/", PATHS)
    assert load(save_arrays("x.npz", arrays | {"gallery_paths": other_paths})).image_keys is None


@given(padding=st.lists(st.integers(0, 11), min_size=1, max_size=4), has_distances=st.booleans())
def test_load_padded_rows_count_once(padding, has_distances):
    rows = [*range(12), *padding]
    values = VALUES[rows] + 1e-9 * np.arange(len(rows))[:, None]
    matrix = {"features": values}
    if has_distances:
        matrix = {"distances": np.square(values[:, None] - values).sum(axis=2)}
    split = load(save_arrays("x.npz", matrix | {"labels": IDS[rows], "paths": PATHS[rows]}))
    assert split.evaluate().summary() == evaluate(VALUES, IDS).summary()
    assert split.usage[-1].field == f"{len(padding)} query rows"


def test_load_repeated_path_with_other_values_is_kept():
    split = load(save_arrays("x.npz", {"features": VALUES, "labels": IDS, "paths": PATHS[IDS]}))
    assert (len(split.query), split.usage[-1].role) == (12, "query")


@pytest.mark.parametrize("has_paths", [True, False])
def test_split_evaluate_own_image_is_ignored(has_paths):
    if has_paths:  # the gallery's copy differs slightly, as after another pass of the model
        arrays = {"query": VALUES[:3] + 1e-9, "query_ids": IDS[:3], "query_paths": PATHS[:3]}
        arrays |= {"gallery": VALUES, "gallery_ids": IDS, "gallery_paths": PATHS}
    else:
        arrays = {"features": VALUES, "labels": IDS}
        arrays |= {"is_query": np.arange(12) < 3, "is_gallery": np.ones(12, bool)}
    result = load(save_arrays("x.npz", arrays)).evaluate()
    np.testing.assert_array_equal(result.ap, evaluate(VALUES, IDS).ap[:3])
    assert "same image" in result.protocol


def test_split_evaluate_one_file_as_both_sides_is_leave_one_out():
    name = save_arrays("x.npz", {"features": VALUES, "labels": IDS, "paths": PATHS})
    result = load(query=name, gallery=name).evaluate()
    assert result.summary() == evaluate(VALUES, IDS).summary()
    assert "leave-one-out" in result.protocol
