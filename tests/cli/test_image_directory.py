"""Files with the key image_directory, as ``chainer-reid embed`` writes them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from chainer_reid import evaluate, load, search
from chainer_reid.cli import main
from chainer_reid.visualizations import items, write_report

NAMES = [f"{label}/{number}.png" for label in ("ann", "bob") for number in (1, 2, 3)]
IDS = ["ann"] * 3 + ["bob"] * 3
VALUES = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
OTHER_VALUES = VALUES[::-1] + np.float32(0.25)


def save_embeddings(directory, names=NAMES, values=VALUES, **labels):
    """Write the images, and ``<directory>.npz``."""
    root = Path(directory).resolve()
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 8)).save(root / name)
    paths = [str(root / name) for name in names]
    np.savez(directory, embeddings=values, paths=paths, image_directory=str(root), **labels)


@pytest.fixture
def read_paths(monkeypatch):
    """The images that reports have read, relative to the working directory."""
    paths = []

    def read_image(path, max_side):
        paths.append(Path(path).resolve().relative_to(Path.cwd().resolve()).as_posix())
        return np.zeros((3, 2, 2))

    monkeypatch.setattr(items, "read_image", read_image)
    return paths


def find_images(split, side, directory, read_paths):
    read_paths.clear()
    found = items.ItemReader(split, directory).read_items(side, range(6))
    return [None if item.thumbnail is None else read_paths.pop(0) for item in found]


@pytest.mark.parametrize(
    "labels",
    [
        ("Ann", "ann", "bob"),
        ("unknown", "17", "18"),
        ("01", "1", "1.0"),
        ("ann", "ann ", "ann."),
        ("None", "ids", "Total"),
        ("1E2", "10E1", "Greek/character01"),
    ],
)
def test_cli_evaluate_directory_names_stay_distinct(run_cli, labels):
    codes = [0, 1, 1, 1, 0, 2]
    save_embeddings("a", ids=np.array(labels)[codes])
    assert run_cli("evaluate a.npz --json")["mAP"] == evaluate(VALUES, codes).mAP
    assert load("a.npz", ignore_fields="image_directory").query_ids[0] == labels[0]


def test_cli_ignore_label_selects_directory_name_as_spelled(run_cli):
    save_embeddings("a", ids=["01", "01", "1", "1", "2", "2"])
    expected = evaluate(VALUES, [-1, -1, 1, 1, 2, 2])
    assert run_cli("evaluate a.npz --ignore-label 01 --json")["mAP"] == expected.mAP


def test_cli_evaluate_unicode_forms_of_one_name_raises(run_cli):
    save_embeddings("a", ids=["Zo\u00eb"] * 3 + ["Zoe\u0308"] * 3)
    assert "differ only in their Unicode form" in run_cli("evaluate a.npz", 1)


def test_cli_integer_ids_beside_padded_strings_raises_only_where_scored(run_cli):
    save_embeddings("a", ids=[1, 1, 1, 17, 17, 17])
    save_embeddings("b", ids=["01", "01", "17", "17", "unknown", "unknown"])
    assert "'01' and query_ids the integer 1" in run_cli(
        "evaluate --query a.npz --gallery b.npz", 1
    )
    assert run_cli("search --query a.npz --gallery b.npz -k 1 --json")["indices"][5] == [5]


def test_load_stored_labels_take_precedence_over_image_names():
    names = [f"{label}/0001_c{number}s1_1.png" for label in "ab" for number in (1, 2)]
    save_embeddings("a", [*names, "c/IMG_1.png", "c/IMG_2.png"], ids=list("aabbcc"))
    save_embeddings("b", [*names, "c/IMG_1.png", "c/IMG_2.png"])
    assert (load("a.npz").query_ids.tolist(), load("a.npz").query_cams) == (list("aabbcc"), None)
    assert load("b.npz").query_ids is None


def test_cli_two_directories_with_equal_relative_paths_are_different_images(run_cli, read_paths):
    save_embeddings("a", ids=IDS)
    save_embeddings("b", values=OTHER_VALUES, ids=IDS)
    files = "--query a.npz --gallery b.npz"
    expected = evaluate(VALUES, IDS, OTHER_VALUES, IDS)
    assert run_cli(f"evaluate {files} --json")["ap"] == expected.ap.tolist()
    assert len(run_cli(f"cluster {files} --json")["cluster"]) == 12
    split = load(query="a.npz", gallery="b.npz")
    for directory in None, ".":
        assert find_images(split, "gallery", directory, read_paths) == [f"b/{x}" for x in NAMES]
    assert find_images(split, "gallery", "a", read_paths) == [None] * 6


@pytest.mark.parametrize("labels", [{}, {"ids": IDS, "cams": ["x", "y"] * 3}])
def test_cli_search_and_cluster_follow_split_key(run_cli, labels):
    save_embeddings("a", split=["query", "gallery", "gallery"] * 2, **labels)
    save_embeddings("b", values=OTHER_VALUES)
    gallery_rows = np.array([1, 2, 4, 5])
    expected = gallery_rows[search(VALUES[::3], VALUES[gallery_rows], 2)[1]]
    assert run_cli("search a.npz -k 2 --json")["indices"] == expected.tolist()
    assert run_cli("cluster a.npz --json")["item"] == [0, 3, 1, 2, 4, 5]
    found = run_cli("search --query a.npz --gallery b.npz -k 2 --json")["indices"]
    assert found == search(VALUES[::3], OTHER_VALUES, 2)[1].tolist()


def test_cli_search_prints_relative_paths_and_writes_absolute_ones(run_cli):
    save_embeddings("a", values=np.float32([[0], [1], [9], [3], [20], [40]]), ids=IDS)
    assert run_cli("search a.npz -k 2").splitlines()[2:6] == [
        "",
        "query      rank  gallery    distance  same id",
        "ann/1.png  1     ann/2.png  1         yes",
        "           2     bob/1.png  9",
    ]
    run_cli("search a.npz -k 2 --csv out.csv")
    row = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert row["gallery_name"] == str(Path("a/ann/2.png").resolve())


def test_cli_reports_show_images_without_option(run_cli):
    save_embeddings("a", ids=IDS)
    save_embeddings("b", NAMES[::-1], VALUES, ids=IDS[::-1])
    output = run_cli("evaluate a.npz --report out.html")
    assert "image_directory as query_image_directory" in output
    assert Path("out.html").read_text("utf-8").count("its nearest gallery images") == 6
    np.savez("b", **dict(np.load("b.npz")) | {"embeddings": np.arange(6.0)[:, None]})
    run_cli("compare a.npz b.npz --report out.html")
    assert 'class="thumbnail"' in Path("out.html").read_text("utf-8")


def test_report_without_image_directory_reads_no_image(read_paths):
    save_embeddings("a", ids=IDS)
    np.savez("b", **{key: x for key, x in np.load("a.npz").items() if key != "image_directory"})
    for split in load("b.npz"), load("a.npz", ignore_fields="image_directory"):
        assert write_report("out.html", split, split.analyse()) == len(read_paths) == 0


def test_report_path_outside_image_directory_is_not_read(read_paths):
    save_embeddings("ab")
    save_embeddings("a", [*NAMES[:4], "../ab/ann/1.png", str(Path("ab/ann/2.png").resolve())])
    Path("a/ann/1.png").unlink()
    Path("a/ann/1.png").symlink_to(Path("ab/ann/1.png").resolve())
    expected = [None, *(f"a/{name}" for name in NAMES[1:4]), None, None]
    assert find_images(load("a.npz"), "query", None, read_paths) == expected


@pytest.mark.parametrize("ignored", [(), "image_directory"])
@pytest.mark.parametrize("directory", ["new/photos", "new"])
def test_report_moved_images_are_found_by_longest_trailing_part(read_paths, directory, ignored):
    save_embeddings("a", ids=IDS)
    shutil.copytree("a", "new/photos")
    Path("new/photos/ann/1.png").unlink()
    expected = [None, *(f"new/photos/{name}" for name in NAMES[1:])]
    split = load("a.npz", ignore_fields=ignored)
    assert find_images(split, "query", directory, read_paths) == expected


def test_cli_report_with_moved_images_suggests_option(capsys):
    save_embeddings("a", ids=IDS)
    Path("a").rename("moved")
    assert main(["evaluate", "a.npz", "--report", "out.html"]) == 0
    assert "pass --images DIRECTORY" in capsys.readouterr().err


def test_cli_paths_of_mixed_depth_are_joined_across_root_directories(run_cli):
    names = [f"{label}/{number}.png" for label in ("x", "y/z", "w/z") for number in (1, 2)]
    ids = np.array([name[:-6] for name in names])
    save_embeddings("a", names)
    assert "the images are unlabeled" in run_cli("evaluate a.npz", 1)
    rows = [f"{name},{label}" for name, label in zip(names, ids)]
    Path("ids.csv").write_text("\n".join(["path,id", *reversed(rows)]))
    assert run_cli("evaluate a.npz --ids ids.csv --json")["mAP"] == evaluate(VALUES, ids).mAP
    save_embeddings("a", names, ids=ids)
    save_embeddings("b", names[::-1], VALUES[::-1], ids=ids[::-1])
    assert run_cli("compare a.npz b.npz --json")["difference"]["mAP"]["high"] == 0
