import pytest

from chainer_reid import read_image_table
from chainer_reid.io.image_sets import read_test_sets, read_training_set, read_validation_set
from chainer_reid.io.selection import FieldSelection
from tests.datasets.test_directories import create_files


def describe(dataset):
    return [labels is not None and labels.tolist() for labels in (dataset.ids, dataset.cams)]


@pytest.mark.parametrize(
    "text",
    [
        "path,id,camera\na/1.jpg,7,1\nb/1.jpg,9,2\n",
        '\ufeffCam;File Name;Person ID\r\n1;"a\\1.jpg";007\r\n\r\n2; b/1.jpg ;9.0\r\n',
    ],
)
def test_read_image_table_paths_start_at_its_directory(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    dataset = read_image_table(tmp_path / "table.csv", (8, 4))
    assert dataset.paths.tolist() == [str(tmp_path / "a/1.jpg"), str(tmp_path / "b/1.jpg")]
    assert (describe(dataset), dataset.size) == ([[7, 9], [1, 2]], (8, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,7,1\nb.jpg,9,2", "needs the columns path, id"),
        ("id,camera\n7,1\n9,2", "needs the columns path, id"),
        ("path,id,view\na.jpg,7,1\nb.jpg,9,2", "--field"),
        ("path,id,split\na.jpg,7,train\nb.jpg,9,test", "has a split column"),
    ],
)
def test_read_image_table_ambiguous_table_raises(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_image_table(tmp_path / "table.csv")


def test_split_column_separates_training_and_test_rows(tmp_path):
    rows = "path,id,split", "a.jpg,1,train", "b.jpg,2,query", "c.jpg,2,gallery", "d.jpg,3,gallery"
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert read_training_set(tmp_path, None, FieldSelection(None, ())).ids.tolist() == [1]
    sides = read_test_sets(tmp_path, None, FieldSelection(None, ()))
    assert [side.ids.tolist() for side in sides] == [[2], [2, 3]]


def test_msmt17_directory_is_read_from_its_lists(tmp_path):
    for side, camera in ("query", 1), ("gallery", 2):
        name = f"0000/0000_008_0{camera}_0303morning_0019_2.jpg"
        (tmp_path / f"list_{side}.txt").write_text(f"{name} 0")
    sides = read_test_sets(tmp_path, None, FieldSelection(None, ()))
    assert list(map(describe, sides)) == [[[0], [1]], [[0], [2]]]


@pytest.mark.parametrize(
    ("read", "paths", "expected_id"),
    [
        (read_training_set, "train/a/1.png val/b/1.png test/c/1.png", "a"),
        (read_validation_set, "train/a/1.png val/b/1.png test/c/1.png", "b"),
        (read_training_set, "mask_train_v2/a/1.png mask_test_v2/b/1.png", "a"),
    ],
)
def test_directory_with_subsets_gives_only_the_requested_one(tmp_path, read, paths, expected_id):
    create_files(tmp_path, paths)
    assert read(tmp_path, None, FieldSelection(None, ())).ids.tolist() == [expected_id]


@pytest.mark.parametrize(
    ("read", "paths", "role"),
    [
        (read_training_set, "query/a/1.png gallery/a/1.png", "train"),
        (read_validation_set, "train/a/1.png test/b/1.png", "validation"),
        (read_test_sets, "train/a/1.png query/b/1.png gallery_images/b/1.png", "gallery"),
    ],
)
def test_directory_without_the_requested_subset_raises(tmp_path, read, paths, role):
    create_files(tmp_path, paths)
    with pytest.raises(ValueError, match=f"but no {role} set"):
        read(tmp_path, "directories", FieldSelection(None, ()))
