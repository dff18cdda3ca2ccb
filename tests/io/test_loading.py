import contextlib
import pickle
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx  # noqa: PT013
from scipy.io import savemat

from chainer_reid import check_split, load
from tests.io.files import ARRAYS, MATLAB, assert_expected_scores, save_arrays, write_file


@pytest.mark.parametrize("name", ["all.npz", "all.h5", "v5.mat", "v73.mat"])
@pytest.mark.parametrize("arrays", [ARRAYS, MATLAB])
def test_load_single_file_gives_expected_scores(name, arrays):
    assert_expected_scores(load(save_arrays(name, arrays | {"epoch": np.ones(1)})))


@pytest.mark.parametrize("suffix", [".npy", ".txt", ".csv"])
def test_load_separate_files_or_directory_give_expected_scores(suffix):
    for field, array in ARRAYS.items():
        if suffix == ".npy":
            np.save(field, array[:, None] if array.ndim == 1 else array)
        else:
            np.savetxt(field + suffix, array, delimiter="," if suffix == ".csv" else " ")
    split = load(**{field: field + suffix for field in ARRAYS})
    assert isinstance(split.gallery, np.memmap) == (suffix == ".npy")
    assert_expected_scores(split)
    assert_expected_scores(load("."))


def test_load_one_file_per_side_gives_expected_scores():
    for side in "query", "gallery":
        features, ids, cams = (ARRAYS[side + kind] for kind in ("", "_ids", "_cams"))
        save_arrays(f"{side}.npz", {"features": features, "pids": ids, "camids": cams})
        save_arrays(f"{side}.h5", {"emb": features, "emb_aug": features[None]})
        write_file(
            f"{side}.csv",
            "".join(f"{i:04},x/{i}_c{c}s1_000001_00.jpg\n" for i, c in zip(ids, cams)),
        )
    assert_expected_scores(load(query="query.npz", gallery="gallery.npz"))
    assert_expected_scores(
        load(
            query="query.h5", gallery="gallery.h5", query_ids="query.csv", gallery_ids="gallery.csv"
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4e-1",
        "\ufeff1.5,-2\r\n\r\n3,0.4\r\n,\r\n",
        "1.5;-2\n3;0.4\n",
        "1,5;-2\n3;0,4\n",
        "1.5\t-2\t\n3\t0.4\t\n",
        "  1.5   -2 \n  3   0.4\n",
        "1.5, -2,\n3, 0.4,\n",
        '"1.5","-2"\n"3","0.4"\n',
        "x,y\n1.5,-2\n3,0.4\n",
        "Embeddings of run 3\n\nf0,f1\n1.5,-2\n3,0.4\n",
        "Embeddings,\n,\nx,y\n1.5,-2\n3,0.4\n",
        'Run "3, final\nid,f0,f1\n7,1.5,-2\n8,3,0.4\n',
        "Exported,2024\nf0,f1\n1.5,-2\n3,0.4\n",
        "b,c\n1.5,-2\n3,0.4\n",
        "1.5,,-2\n3,,0.4\n",
        "Embeddings\n1.5 -2\n3 0.4\n",
        "note,f0,f1\nblurred,1.5,-2\nsharp,3,0.4\n",
        "blurred,1.5,-2\nsharp,3,0.4\n",
        '"f0" "f1"\n"1" 1.5 -2\n"2" 3 0.4\n',
        "id,f0,f1\n7,1.5,-2\n,,\n8,3,0.4\n",
        "f0,f1,bbox0,bbox1,frame_id\n1.5,-2,4,5,6\n3,0.4,7,8,9\n",
        ",0,1\n0,1.5,-2\n1,3,0.4\n",
        "# some features\n1.5 -2\n3 0.4\n",
        "id,a,b,camera\n7,1.5,-2,1\n8,3,0.4,2\n",
        "# model resnet50, epoch 60\n1.5 -2\n3 0.4\n",
        "sep=;\r\n1.5;-2\r\n3;0.4\r\n",
        "index,id,f0,f1\n0,7,1.5,-2\n1,8,3,0.4\n",
        "Unnamed: 0,0,1,target\n0,1.5,-2,7\n1,3,0.4,8\n",
        ",7,7\n5,1.5,-2\n6,3,0.4\n",
        "path;a;b\nx.jpg;1,5;-2\ny.jpg;3;0,4\n",
        "# label,a,b\n7,1.5,-2\n8,3,0.4\n",
    ],
)
def test_load_matrix_variant_gives_same_values(text):
    assert load(query=write_file("x.csv", text)).query.tolist() == [[1.5, -2], [3, 0.4]]


@pytest.mark.parametrize(
    "text",
    [
        "2\n-1\n30",
        "\ufeff0002\r\n\r\n-1\r\n 30 \r\n",
        "2,-1,30\n",
        "2 -1 30",
        "2.0\n-1.0\n3.000000000000000000e+01\n",
        "id\n2\n-1\n30\n",
        "person\n2\n-1\n30\n",
        ",label\n0,2\n1,-1\n2,30\n",
        "cam;id\n1;2\n1;-1\n1;30\n",
        "my data/0002_c1s1_000451_03.jpg\nmy data/-1_c1s1_000451_03.jpg\n"
        "C:\\x\\0030_c001_00030600_0.jpg\n",
        "0\n0002_c1s1_1.jpg\n-1_c1s1_1.jpg\n0030_c1s1_1.jpg\n",
        "a.jpg 2\nb.jpg -1\nc.jpg 30\n",
    ],
)
def test_load_label_variant_gives_same_values(text):
    assert load(query_ids=write_file("ids.txt", text)).query_ids.tolist() == [2, -1, 30]


def test_load_mixed_label_types_become_strings():
    split = load(
        query_ids=write_file("q.txt", "0002\n7\n"),
        gallery_ids=write_file("g.txt", "Ann Lee\n2\nNA\n-1\n"),
    )
    assert split.gallery_ids.tolist() == ["Ann Lee", "2", "NA", "-1"]
    found = check_split(split.query_ids, split.gallery_ids)
    assert (found.n_valid, found.n_ignored) == (1, 1)


def test_load_long_ids_keep_all_digits():
    ids = [2**53, 2**53 + 1, 2**70]
    assert load(query_ids=write_file("ids.csv", "\n".join(map(str, ids)))).query_ids.tolist() == ids


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("0,.1,.2\n0,.3,.4\n0,.5,.6\n0,.7,.8", (4, 3)),  # a dead unit
        ("f0,f1,f2\n0,.1,.2\n1,.3,.4\n2,.5,.6\n3,.7,.8", (4, 3)),
        ("0,1,2\n1,0,1\n2,1,0\n3,2,1", (4, 3)),
        ("0,1,2,3,4,5,6,7\n1,0,0,1,1,0,1,0", (1, 8)),
    ],
)
def test_load_integer_dimensions_are_kept(text, shape):
    assert load(write_file("x.csv", text)).query.shape == shape


def test_load_table_with_image_names_derives_labels():
    split = load(write_file("x.csv", ",0,1\n0002_c1s1_1.jpg,1.5,2\n0003_c4s1_1.jpg,3,0.4\n"))
    assert split.query.tolist() == [[1.5, 2], [3, 0.4]]
    assert (split.query_ids.tolist(), split.query_cams.tolist()) == ([2, 3], [1, 4])


def test_load_image_names_as_cameras_give_only_cameras():
    names = write_file("names.txt", "0002_c1s1_1.jpg\n0003_c4s1_1.jpg")
    split = load(query_ids=write_file("ids.txt", "7\n8"), query_cams=names)
    assert (split.query_ids.tolist(), split.query_cams.tolist()) == ([7, 8], [1, 4])


def test_load_directory_with_label_lists_gives_expected_scores():
    for side in "query", "gallery":
        np.save(side, ARRAYS[side])
        np.savetxt(f"{side}.txt", ARRAYS[f"{side}_ids"], "%d")
        np.save(f"{side}_cam_labels", ARRAYS[f"{side}_cams"])
    np.save("train_features", np.ones((2, 2)))
    assert_expected_scores(load("."))


def test_load_unknown_gallery_key_raises():
    name = save_arrays("x.npz", {"query_f": np.eye(2), "query_label": [1, 1], "db_f": np.eye(2)})
    with pytest.raises(ValueError, match="no gallery, and 'db_f' is unused"):
        load(name)
    assert load(name, ignore_fields="db_f").evaluate().mAP == 1


def test_load_training_ids_and_class_names_are_not_queries():
    name = save_arrays("x.npz", ARRAYS | {"train_label": [98, 99], "names": ["cat", "dog"]})
    split = load(name, train_ids=name)
    assert (split.train_ids.tolist(), split.query_names) == ([98, 99], None)
    assert_expected_scores(split)


def test_load_one_extra_label_suggests_header():
    with pytest.raises(ValueError, match=r"ids\.csv: query_ids has 3 entries.*is a header"):
        load(query=write_file("x.csv", "1.5\n2"), query_ids=write_file("ids.csv", "0\n7\n7"))


def test_load_matlab_strings_become_labels():
    savemat(
        "v5.mat",
        {"query_label": np.array(["ann", "bo"]), "gallery_label": np.array(["bo", "cy"], object)},
    )
    split = load("v5.mat")
    assert (split.query_ids.tolist(), split.gallery_ids.tolist()) == (["ann", "bo"], ["bo", "cy"])


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("query", "", "is empty"),
        ("query", "1,2,3\n4,5", "line 2 has no value in column 3; is the file truncated"),
        ("query", "1,2\n3", "is the file truncated"),
        ("query", "a,b\n1,2\n3,4,5\n6,7", "line 3 has more cells"),
        ("query", "a,b\n\n1,2\n3,oops\n5,6", "line 4 has 'oops' in column 2"),
        ("query", "1,234\t1.5\n2\t2.5", "commas in numbers"),
        ("query", "1,2\n".encode("utf-16"), "not UTF-8"),
        ("query_ids", "1,0\n2,1\n3,1", "--field query_ids=bad.csv:NAME"),
        ("query_ids", "1.5\n2", "not an integer"),
        ("query", "0,.1,.2\n3,.3,.4\n2,.5,.6\n1,.7,.8", "column 1 contains integers"),
        ("query", ".1 .2 7.0\n.3 .4 7.0\n.5 .6 8.0\n.7 .8 8.0", "column 3 contains integers"),
        ("query", "f0,f1,track\n1,0,7\n0,1,8", "not numbered like 'f0'"),
        ("query_ids", "id,which_cam\n1,2\n1,3", "'which_cam' may contain cameras"),
        ("query_ids", "1\n#N/A\n2\nNA", "'#N/A' among numbers, as entry 2"),
        ("query_ids", "id,cam\n1,1\nid 1,2\n2,1\n2,2", "'id 1' among numbers"),
        ("query_ids", "1\nNA\nunknown\nNA\n1", "'NA' among numbers"),
        ("query_ids", "10\n10\n1O\n2\n2", "'1O' among numbers"),
        ("query_ids", "ann\n#N/A\nbo", "a missing value"),
        ("query", "f0,f1\n0.5,0.5\n,\n9.5,9.5", "line 3 has no values"),
        ("query", ",\n0.5,0.5\n9.5,9.5", "line 1 has no values"),
        ("query", '0.5\n""\n9.5', "line 2 has no values"),
        ("query", "0.5\t1\n\t\n9.5\t1", "line 2 has no values"),
        ("query", "0,1\n5.5,5.5\n9.5,9.5", "header or data"),
        ("query", "f0,f1,f2\n1,,2\n3,,4", "line 2 has no value in column 2"),
        ("query", "NaN,1.5\n2.5,3.5", "line 1 has 'NaN' in column 1"),
        ("query_ids", "id,cam\nann,1\nann,2\nTotal,3", "spreadsheet's total"),
        ("query", "a,b\nNA,1.5\nNA,2.5", "line 2 has 'NA' in column 1"),
        ("query", "f0,f1,pose0,pose1\n1,2,3,4", "not numbered like 'f0'"),
        ("query", "1.5,5%\n2.5,6%", "'5%' in column 2"),
        ("query_ids", "[1, 1, 2]", "among numbers"),
        ("query_ids", "1\n\u22121\n2", "among numbers"),
        ("query_ids", "1\nnan", "not an integer"),
        ("query_ids", "1.23457E+17\n2", "lost digits"),
        ("query_ids", "0002_c1s1_1.jpg\nholiday.jpg", "'holiday.jpg' gives no id"),
        ("query_ids", "0002_c1s1_1.jpg,1\n0003_c1s1_1.jpg,1", "disagrees with the image names"),
    ],
)
def test_load_invalid_text_raises(field, text, message):
    with pytest.raises(ValueError, match=f"bad.csv: .*{message}"):
        load(**{field: write_file("bad.csv", text)})


def test_load_missing_or_ambiguous_key_raises():
    with pytest.raises(
        ValueError, match=r"gallery_ids not found.*'query_f', 'query_label', 'gallery_f', 'who'"
    ):
        load(save_arrays("x.npz", dict(list(MATLAB.items())[:3]) | {"who": [1]})).evaluate()
    with pytest.raises(ValueError, match="query not found; the keys are 'a', 'b'"):
        load(query=save_arrays("x.npz", {"a": [1], "b": [2]}))
    with pytest.raises(ValueError, match="both 'query' and 'query_f'"):
        load(save_arrays("x.npz", ARRAYS | MATLAB))
    with pytest.raises(ValueError, match="'cam_of_query' may contain cameras"):
        load(save_arrays("x.npz", {"query": [[1]], "cam_of_query": [1]}))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5", "v5.mat", "v73.mat"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.5, 0.97])
def test_load_truncated_file_raises(name, fraction):
    with open(save_arrays(name, ARRAYS), "r+b") as file:
        file.truncate(int(len(file.read()) * fraction))
    with pytest.raises(ValueError, match="truncated"):
        load(name)


@pytest.mark.parametrize("name", ["x.npz", "v5.mat"])
@given(position=st.floats(0, 1, exclude_max=True), is_truncated=st.booleans())
def test_load_corrupt_checksummed_file_raises_or_is_unchanged(name, position, is_truncated):
    with open(save_arrays(name, ARRAYS), "r+b") as file:
        content = bytearray(file.read())
    content[int(position * len(content))] ^= 0x55
    write_file(name, content[: int(position * len(content))] if is_truncated else content)
    with contextlib.suppress(ValueError):
        assert_expected_scores(load(name))


class PicklePayload:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_load_pickle_raises_with_conversion():
    for name in "x.pkl", "x.pickle":
        with pytest.raises(ValueError, match=rf"(?s)never read.*numpy\.savez.*{name}"):
            load(write_file(name, pickle.dumps(PicklePayload())))
    for name in "x.npy", "x.npz":
        with pytest.raises(ValueError, match="never read"):
            load(save_arrays(name, {"query": np.array([PicklePayload()])}))
        with pytest.raises(ValueError, match="or not an"):
            load(write_file(name, pickle.dumps(PicklePayload())))


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_load_converted_object_array_is_read(name):
    with pytest.raises(ValueError, match="never read") as caught:
        load(query_ids=save_arrays(name, {"ids": np.array(["ann", "bo"], object)}))
    exec(str(caught.value).splitlines()[-1].strip(), {"numpy": np})
    assert load(query_ids=f"out{name[1:]}").query_ids.tolist() == ["ann", "bo"]


def test_load_oversized_header_raises_before_reading():
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**6)}
    with zipfile.ZipFile("x.npz", "w") as archive, archive.open("query.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="too short for its array"):
        load("x.npz")
    for shape, message in (
        ((10**9, 10**3), "over the limit of 16 GiB"),
        ((10**6, 10**3), "too small"),
    ):
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("query", shape, "f4", chunks=True)
        with pytest.raises(ValueError, match=message):
            load("x.h5")


@pytest.mark.parametrize(
    ("directory", "expected"), [("sketch_reid", 0.217137), ("distmat_100x5332", 0.665188)]
)
def test_load_public_result_directories_give_published_scores(data, directory, expected):
    assert load(data / directory).evaluate().mAP == approx(expected, abs=1e-5)


def test_load_public_label_directories_agree(data):
    lists, matlab, msmt = (
        load(data / name) for name in ("market1501_lists", "market1501_mat_labels", "msmt17_lists")
    )
    for from_names, from_matlab in zip(lists.labels(), matlab.labels()):
        np.testing.assert_array_equal(from_names, from_matlab)
    assert (len(msmt.query_ids), len(msmt.gallery_ids), len(set(msmt.gallery_cams))) == (
        11659,
        82161,
        15,
    )


def test_load_class_list_is_not_ids():
    assert_expected_scores(load(save_arrays("x.npz", ARRAYS | {"classes": ["cat", "dog"]})))


@pytest.mark.parametrize("field", ["query_ids", "query_cams", "train_ids"])
def test_load_pixels_as_labels_raises(field):
    with pytest.raises(ValueError, match=f"{field} not found; the keys are 'images'"):
        load(**{field: save_arrays("x.npz", {"images": np.ones((3, 2, 2))})})


def test_load_unicode_spellings_are_one_label():
    name = write_file("ids.txt", "Zo\u00eb Lee\nZoe\u0308\u00a0Lee")
    assert len(set(load(query_ids=name).query_ids)) == 1


def test_load_large_float16_ids_raises():
    with pytest.raises(ValueError, match=r"ids\.npy: .*float16"):
        load(query_ids=save_arrays("ids.npy", {"": np.float16([3000, 3001])}))
