import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

from chainer_reid import ReIDDataset, parse_name, read_folder, read_msmt17_list

LINE = "0007/0007_008_14_0303morning_0019_2_ex.jpg 7"


def test_read_folder_unrelated_files_are_skipped(tmp_path):
    for name in "0002_c1s1_000451_03.jpg", "-1_c3s2_000001_00.jpg.jpg", "0010_c012_00030600_0.PNG":
        Image.new("L", (4, 8), 255).save(tmp_path / name)
    for name in "Thumbs.db", ".DS_Store", "._0002_c1s1_000451_03.jpg", "readme.txt":
        (tmp_path / name).write_text("not an image")
    dataset = read_folder(tmp_path, size=(6, 2))
    assert [example[1:] for example in dataset] == [(-1, 3), (2, 1), (10, 12)]
    image = dataset.subset(dataset.ids > 0)[:1][0][0]
    assert (image.shape, image.dtype, image.min()) == ((3, 6, 2), np.float32, 1)


def create_files(directory, paths):
    for path in paths.split():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()


@pytest.mark.parametrize(
    ("paths", "expected_ids", "expected_cams"),
    [
        ("IMG_3101.png IMG_3102.HEIC", None, None),
        ("a.jpg trip/b.jpg", None, None),
        ("ann/a.jpg ann/more/b.jpg", None, None),
        ("cam1/a.jpg cam2/a.jpg", None, None),
        ("ann/IMG_1.png ann/IMG_2.png bob/IMG_1.png", ["ann", "ann", "bob"], None),
        ("all/ann/1.png all/camp/1.png", ["ann", "camp"], None),
        ("ann/cam1/a.jpg ann/cam2/a.jpg", ["ann", "ann"], ["cam1", "cam2"]),
        ("cam1/0007/1.jpg cam3/0007/1.jpg", ["0007", "0007"], ["cam1", "cam3"]),
        ("ann/1_c1.jpg bob/x.jpg", ["ann", "bob"], None),
        ("a/1.jpg b/1.jpg c/1.jpg test/1.jpg train/1.jpg", ["a", "b", "c", "test", "train"], None),
        ("bus/a.jpg train/a.jpg", ["bus", "train"], None),
        ("ann/a.jpg .git/a.png ann/@eaDir/a.jpg __MACOSX/ann/._a.jpg", ["ann"], None),
        ("ann/a.jpg run/config.json run/best.npz run/training.png", ["ann"], None),
        ("0002_c1s1_000451_03.jpg thumbnails/a.jpg", [2], [1]),
        ("0002/0002_c1s1_000451_03.jpg 0007/0007_c2s1_000451_03.jpg", [2, 7], [1, 2]),
        ("cam1/0002_c1s1_000451_03.jpg cam2/0002_c2s1_000451_03.jpg", [2, 2], [1, 2]),
        ("0001_c1_1.png 0001_c2_6.png", [1, 1], [1, 2]),
        ("1_001_1_01.png 2_001_2_06.png", [1001, 2001], [1, 2]),
        (
            "00-1/00-1C1T0001F001.jpg 0000/0000C2T0003F010.jpg 0065/0065C3T0002F0016.jpg",
            [-1, 0, 65],
            [1, 2, 3],
        ),
    ],
)
def test_read_folder_layout_is_detected(tmp_path, paths, expected_ids, expected_cams):
    create_files(tmp_path, paths)
    dataset = read_folder(tmp_path)
    for labels, expected in (dataset.ids, expected_ids), (dataset.cams, expected_cams):
        assert (None if labels is None else labels.tolist()) == expected


@pytest.mark.parametrize(
    ("paths", "layout", "message"),
    [
        ("notes.txt", None, "holds no images"),
        ("0002_c1s1_000451_03.jpg holiday.jpg", None, r"holiday\.jpg' gives no id"),
        ("holiday.jpg", "names", r"holiday\.jpg' gives no id"),
        ("ann/1_c1.jpg bob/1_c1.jpg", None, "give different identities"),
        ("ann/1_c1.jpg ann/2_c1.jpg bob/3_c1.jpg", None, "give different identities"),
        ("query/ann/a.jpg gallery/ann/b.jpg", None, "subsets query, gallery"),
        ("archive/train/ann/a.jpg archive/query/bob/b.jpg", None, "subsets train, query"),
        ("day1/ann/a.jpg day1/bob/a.jpg day2/ann/a.jpg", None, "nested directories"),
        ("ann/2019/a.jpg ann/2020/a.jpg bob/2021/a.jpg", None, "nested directories"),
        ("ann/a.jpg preview.png", "directories", "ann/a.jpg and preview.png"),
        ("a.jpg", "folders", "layout must be one of"),
    ],
)
def test_read_folder_ambiguous_layout_raises(tmp_path, paths, layout, message):
    create_files(tmp_path, paths)
    with pytest.raises(ValueError, match=message):
        read_folder(tmp_path, layout=layout)


@pytest.mark.parametrize(
    ("layout", "expected_ids"),
    [("directories", "a/x a/y b/x"), ("first-directory", "a a b"), ("last-directory", "x y x")],
)
def test_read_folder_layout_selects_nested_level(tmp_path, layout, expected_ids):
    create_files(tmp_path, "a/x/1.jpg a/y/1.jpg b/x/1.jpg")
    assert read_folder(tmp_path, layout=layout).ids.tolist() == expected_ids.split()


def test_dataset_transparent_pixels_are_white(tmp_path):
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]])).save(tmp_path / "a.png")
    assert read_folder(tmp_path)[0][0][0].tolist() == [[1, 0]]


def test_read_folder_linked_directory_is_read_and_cycle_is_skipped(tmp_path):
    create_files(tmp_path, "photos/ann/a.jpg elsewhere/b.jpg")
    (tmp_path / "photos/bob").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/ann/parent").symlink_to(tmp_path / "photos")
    assert read_folder(tmp_path / "photos").ids.tolist() == ["ann", "bob"]


def test_dataset_example_has_only_the_known_labels(tmp_path):
    Image.new("RGB", (4, 8)).save(tmp_path / "a.png")
    assert read_folder(tmp_path)[0][1:] == (-1,)
    dataset = ReIDDataset([tmp_path / "a.png"] * 4, ["bob", "-1", "ann", "bob"]).relabel()
    assert [example[1:] for example in dataset] == [(1,), (-1,), (0,), (1,)]
    assert dataset.ids.dtype == np.int32


def test_read_msmt17_list_bom_and_crlf_are_accepted(tmp_path):
    (tmp_path / "list.txt").write_bytes(f"\ufeff{LINE}\r\n\r\n  {LINE} \r\n".encode())
    dataset = read_msmt17_list(tmp_path / "list.txt", "test")
    assert (dataset.ids.tolist(), dataset.cams.tolist()) == ([7, 7], [14, 14])
    assert dataset.paths[0] == dataset.paths[1] == f"test/{LINE[:-2]}"
    (tmp_path / "list.txt").write_text(f"{LINE}\n{LINE[:-2]}")
    with pytest.raises(ValueError, match="line 2 of"):
        read_msmt17_list(tmp_path / "list.txt", "test")


def test_read_folder_market1501_matches_published_labels(data, tmp_path):
    names = [
        line.split("/")[-1]
        for line in (data / "market1501_lists/market1501_test.csv").read_text().split()
    ]
    for name in [*names, "Thumbs.db"]:
        (tmp_path / name).touch()
    dataset = read_folder(tmp_path)
    np.testing.assert_array_equal(
        dataset.ids, loadmat(data / "market1501_mat_labels/testID.mat")["testID"].ravel()
    )
    np.testing.assert_array_equal(
        dataset.cams, loadmat(data / "market1501_mat_labels/testCam.mat")["testCAM"].ravel()
    )


def test_read_msmt17_list_gallery_matches_published_counts(data):
    dataset = read_msmt17_list(data / "msmt17_lists/list_gallery.txt", "test")
    assert (len(dataset), len(set(dataset.ids)), len(set(dataset.cams)), sum(dataset.ids == 0)) == (
        82161,
        3060,
        15,
        29,
    )
    assert list(map(parse_name, dataset.paths)) == list(zip(dataset.ids, dataset.cams))
