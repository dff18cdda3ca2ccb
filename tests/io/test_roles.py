"""Every field has a stated role, is listed as unused, or raises."""

import re
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from chainer_reid import evaluate, load
from chainer_reid.cli import main
from tests.io.files import ARRAYS, assert_expected_scores, save_arrays, write_file


def get_unused_fields(split):
    return [entry.field for entry in split.usage if entry.role is None]


def test_load_timestamp_beside_dimensions_is_unused():
    rows = "1,10.5,.1,.1,.1\n1,90.5,.2,.1,.1\n2,11.5,5.1,5.1,5.1\n2,91.5,5.2,5.1,5.1"
    split = load(write_file("x.csv", f"id,timestamp,f0,f1,f2\n{rows}"))
    assert (split.evaluate().mAP, get_unused_fields(split)) == (1, ["timestamp"])
    assert load("x.csv", fields={"query": "*"}).query.shape == (4, 4)
    assert load("x.csv", fields={"query": ["f2", "f0"]}).query[1].tolist() == [0.1, 0.2]


def test_load_headerless_row_index_is_unused():
    bits = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 16)))
    bits.to_csv("x.csv", header=False)
    split = load("x.csv")
    np.testing.assert_array_equal(split.query, bits)
    assert get_unused_fields(split) == ["column1"]
    bits.sample(frac=1, random_state=0).to_csv("x.csv", header=False)
    with pytest.raises(ValueError, match=r"--ignore-field x\.csv:column1"):
        load("x.csv")


@pytest.mark.parametrize("name", ["view", "viewId", "sensor_id", "device", "which_cam"])
def test_load_possible_camera_column_raises_until_resolved(name):
    files = {
        "query": write_file("x.csv", "0\n.1\n9\n5\n5.1\n8"),
        "query_ids": write_file("ids.csv", f"id,{name}\n1,1\n1,1\n1,2\n2,1\n2,1\n2,2"),
    }
    with pytest.raises(ValueError, match=f"--field query_cams={name}"):
        load(**files)
    with_cameras = load(**files, fields={"query_cams": name}).evaluate().mAP
    without_cameras = load(**files, ignore_fields=[name]).evaluate().mAP
    assert (with_cameras, without_cameras) == pytest.approx((0.5681, 0.7181), abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "id,view,x\n1,1,0.5\n1,2,1.5",
        "id,outfit,f0,f1\n1,1,0,0\n1,2,1,1",
        "id,age,f0,f1\n1,1,0,0\n1,2,1,1",
        "id,label,x\n1,1,0.5\n1,1,1.5",
        "id,split,x\n1,0,0.5\n1,1,1.5",
        "id,split,x\n1,train,0.5\n1,train,1.5",
        "id,capture time,x\n1,4.5,0.5\n1,9.5,1.5",
    ],
)
def test_error_suggested_ignore_field_resolves_it(text, capsys):
    assert main(["evaluate", write_file("x.csv", text)]) == 1
    option = re.search(r"--ignore-field ('[^']*'|\S+)", capsys.readouterr().err)[0]
    assert main(["evaluate", "x.csv", *shlex.split(option)]) == 0


def test_load_cameras_of_different_types_raises():
    arrays = {"query_ids": [1], "gallery_ids": [1, 1, 2]}
    name = save_arrays("x.npz", arrays | {"query_cams": ["c1"], "gallery_cams": [1, 2, 2]})
    with pytest.raises(ValueError, match=r"x\.npz: query_cams .* gallery_cams"):
        load(name)


@pytest.mark.parametrize("option", ["query", "query_ids"])
def test_load_both_sides_as_queries_raises(option):
    name = save_arrays("x.npz", ARRAYS)
    with pytest.raises(ValueError, match="'gallery' is unused"):
        load(**{option: name})
    assert load(**{option: name}, ignore_fields=["gallery*"]).gallery_ids is None


@pytest.mark.parametrize("link", ["soft", "hard", "external"])
def test_load_hdf5_link_is_followed(link):
    for name in "x.h5", "other.h5":
        with h5py.File(name, "w") as file:
            for key, array in ARRAYS.items():
                file[f"meta/{key}" if key.endswith("cams") else key] = array
    with h5py.File("x.h5", "a") as file:
        file["meta/parent"] = h5py.SoftLink("/")
        for key in "query_cams", "gallery_cams":
            file[key] = {
                "soft": h5py.SoftLink(f"/meta/{key}"),
                "hard": file[f"meta/{key}"],
                "external": h5py.ExternalLink("other.h5", f"/meta/{key}"),
            }[link]
    assert_expected_scores(load("x.h5"))


def test_load_broken_hdf5_link_raises():
    with h5py.File("x.h5", "w") as file:
        file["query_cams"] = h5py.SoftLink("/missing")
    with pytest.raises(ValueError, match="target does not exist"):
        load("x.h5")


def test_load_clothes_file_with_image_names_gives_only_clothes():
    clothes = write_file("clothes.csv", "path,clothes\n0002_c1s1_1.jpg,red\n0003_c4s1_1.jpg,blue")
    split = load(query_ids=write_file("ids.txt", "7\n8"), query_clothes=clothes)
    assert (split.query_ids.tolist(), split.query_clothes.tolist()) == ([7, 8], ["red", "blue"])


def test_load_scalar_metadata_is_unused():
    metadata = {"device": "cuda", "split": "val", "num_cams": 6}
    split = load(save_arrays("x.npz", ARRAYS | metadata))
    assert get_unused_fields(split) == list(metadata)


def test_load_positional_keys_take_selected_roles():
    np.savez("x.npz", *ARRAYS.values())
    with pytest.raises(ValueError, match="--field query=NAME"):
        load("x.npz").evaluate()
    assert_expected_scores(load("x.npz", fields={k: f"arr_{i}" for i, k in enumerate(ARRAYS)}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {"color": "query"}}, "unknown role 'color'"),
        ({"fields": {"query_cams": "veiw"}}, "query_cams=veiw matches no field"),
        ({"fields": {"query_cams": 3}}, "takes field names"),
        ({"fields": ["view"]}, "must map roles"),
        ({"ignore_fields": ["epoch"]}, "epoch matches no field"),
        ({"fields": {"query": "query"}, "ignore_fields": "query"}, "in both"),
    ],
)
def test_load_invalid_selection_raises(options, message):
    with pytest.raises(ValueError, match=message):
        load(save_arrays("x.npz", ARRAYS), **options)


def test_load_column_number_in_two_files_needs_file_name():
    files = {
        "query": write_file("x.csv", ".5,1\n.7,2"),
        "query_ids": write_file("y.csv", "4,7\n5,7"),
    }
    with pytest.raises(ValueError, match="qualify it"):
        load(**files, fields={"ids": "column2"})
    split = load(**files, fields={"ids": "y.csv:column2"})
    assert (split.query.shape, split.query_ids.tolist()) == ((2, 2), [7, 7])


@pytest.mark.parametrize(
    "header", ["id cam path", "image_id class_id super_class_id path"], ids=["cameras", "products"]
)
def test_load_space_delimited_list_uses_id_column(header):
    rows = ["7 1 q/0005_c1_1.jpg", "7 2 q/0006_c1_1.jpg", "9 1 q/0005_c1_2.jpg"]
    if header.startswith("image"):
        rows = ["1 7 1 bicycle/11_0.JPG", "2 7 1 bicycle/11_1.JPG", "3 9 1 bicycle/12_0.JPG"]
    name = write_file("list.txt", "\n".join([header, *rows]))
    assert load(query_ids=name).query_ids.tolist() == [7, 7, 9]


def test_load_quoted_delimiter_stays_in_label():
    split = load(query_ids=write_file("x.csv", 'id,cam\n"Smith; J",1\nBo,1\n"Lee; K",2'))
    assert split.query_ids.tolist() == ["Smith; J", "Bo", "Lee; K"]


def test_load_long_decimal_is_exact():
    assert load(write_file("x.csv", "0.00000000000000002\n1.5")).query[0, 0] == 2e-17


@given(
    seed=st.integers(0, 1000),
    delimiter=st.sampled_from(",;\t "),
    has_index=st.booleans(),
    title=st.sampled_from(["", "Validation embeddings\n", "\ufeffRun 3, final; epoch 60\n\n"]),
    order=st.permutations(["id", "cam", "note"]),
)
def test_load_saved_table_gives_same_values_and_scores(seed, delimiter, has_index, title, order):
    generator = np.random.default_rng(seed)
    values, ids, cams = generator.normal(size=(8, 3)), np.arange(8) // 4, np.arange(8) % 2
    labels = pd.DataFrame({"id": ids, "cam": cams, "note": "a, b; c"})[order]
    frame = labels.join(pd.DataFrame(values).add_prefix("f"))
    text = frame.to_csv(sep=delimiter, index=has_index and delimiter != " ")
    split = load(write_file("x.csv", title + text))
    np.testing.assert_array_equal(split.query, values)
    assert split.evaluate().mAP == evaluate(values, ids, query_cams=cams).mAP
    assert "note" in get_unused_fields(split)
