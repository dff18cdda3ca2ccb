"""The formats that need an extra, shards, and TensorBoard's files."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chainer_reid import Split, evaluate, load
from chainer_reid.io.formats import checks, npz
from tests.io.files import ARRAYS, MATLAB, assert_expected_scores, save_arrays, write_file

VALUES, IDS = ARRAYS["gallery"], ARRAYS["gallery_ids"]
EXPECTED_MAP = evaluate(VALUES, IDS).mAP


@pytest.fixture
def torch():
    return pytest.importorskip("torch", "2.6", "needs the extra [torch]")


@pytest.fixture
def save_safetensors():
    return pytest.importorskip(
        "safetensors.numpy", reason="needs the extra [safetensors]"
    ).save_file


@pytest.fixture
def pyarrow():
    pytest.importorskip("pyarrow.parquet", reason="needs the extra [parquet]")
    return sys.modules["pyarrow"]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("x.pt", "torch", "torch"),
        ("x.parquet", "pyarrow.parquet", "parquet"),
        ("x.safetensors", "safetensors", "safetensors"),
    ],
)
def test_load_missing_library_raises_with_install_line(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"pip install 'chainer_reid\[{extra}\]'"):
        load(write_file(name, "content"))


def test_load_safetensors_with_metadata_gives_expected_scores(save_safetensors):
    names = [f"{index}.jpg" for index in range(9)]
    save_safetensors(MATLAB, "x.safetensors", {"query_paths": json.dumps(names), "model": "r50"})
    split = load("x.safetensors")
    assert_expected_scores(split)
    assert (split.query_names.tolist(), split.usage[0].file) == (names, "x.safetensors")


@pytest.mark.parametrize("name", ["x.pt", "x.safetensors"])
def test_load_bfloat16_gives_exact_values_and_rejects_large_ids(torch, name):
    save = torch.save if name == "x.pt" else pytest.importorskip("safetensors.torch").save_file
    features = torch.tensor(VALUES).bfloat16()
    save({"features": features, "labels": torch.tensor(IDS).bfloat16()}, name)
    np.testing.assert_array_equal(load(name).query, features.float())
    assert load(name).evaluate().mAP == evaluate(features.float().numpy(), IDS).mAP
    save({"features": features, "labels": torch.tensor(IDS + 300).bfloat16()}, name)
    with pytest.raises(ValueError, match="as bfloat16"):
        load(name)


@pytest.mark.parametrize("layout", ["flat", "nested", "batches", "items", "lists", "legacy"])
def test_load_pytorch_layout_gives_expected_scores(torch, layout):
    convert = {
        "batches": lambda tensor: list(tensor.split(4)),
        "items": list,
        "lists": torch.Tensor.tolist,
    }.get(layout, lambda tensor: tensor.requires_grad_(tensor.is_floating_point()))
    content = {key: convert(torch.tensor(array)) for key, array in ARRAYS.items()}
    if layout == "nested":
        content = {
            side: {"features": content[side]}
            | {kind: content[f"{side}_{kind}"] for kind in ("ids", "cams")}
            for side in ("query", "gallery")
        }
    torch.save(content | {"epoch": 3}, "x.pth", _use_new_zipfile_serialization=layout != "legacy")
    assert_expected_scores(load("x.pth"))


def test_load_pytorch_tensor_or_tuple_gives_expected_score(torch):
    torch.save(torch.tensor(VALUES), "features.pt")
    torch.save(list(map(str, IDS)), "labels.pt")
    assert load(".").evaluate().mAP == EXPECTED_MAP
    torch.save((torch.tensor(VALUES), torch.tensor(IDS)), "x.pt")
    assert load("x.pt", fields={"query": "item1", "ids": "item2"}).evaluate().mAP == EXPECTED_MAP


class DirectoryCreator:
    def __reduce__(self):
        return Path.mkdir, (Path("created"),)


def test_load_pytorch_object_raises_without_running_it(torch):
    torch.save({"query": DirectoryCreator()}, "x.pt")
    with pytest.raises(ValueError, match="never read"):
        load("x.pt")
    assert not Path("created").exists()


def test_load_pytorch_old_version_raises(torch, monkeypatch):
    torch.save(torch.ones(2, 2), "x.pt")
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(ValueError, match=r"torch>=2\.6"):
        load("x.pt")


def test_load_pytorch_expanded_tensor_raises_before_copying(torch):
    torch.save(torch.ones(1, dtype=torch.bfloat16).expand(10**6, 10**6), "x.pt")
    with pytest.raises(ValueError, match="over the limit"):
        load("x.pt")


@pytest.mark.parametrize("layout", ["embedding", "vector", "batch_of_one", "columns"])
def test_load_parquet_layout_gives_expected_score(pyarrow, layout):
    frame = pd.DataFrame({"label": pd.Categorical(IDS), "date": pd.Timestamp(0), "note": None})
    if layout == "columns":
        frame = frame.join(pd.DataFrame(VALUES).add_prefix("f"))
    else:
        rows = VALUES[:, None] if layout == "batch_of_one" else VALUES
        frame = frame.assign(**{layout: rows.tolist()}, age=np.arange(40.0))
    frame["bbox"], frame["image"] = [[1, 2, 3, 4]] * 40, [{"bytes": b"\xff", "size": 1}] * 40
    frame.set_axis(np.arange(40) ** 2).to_parquet("x.parquet", row_group_size=16)
    split = load("x.parquet")
    np.testing.assert_array_equal(split.query, VALUES)
    assert split.evaluate().mAP == EXPECTED_MAP


@pytest.mark.parametrize("is_list", [True, False])
def test_load_parquet_packed_bits_stay_uint8(pyarrow, is_list):
    codes = np.packbits(np.tile(VALUES > 0, 4), axis=1)
    frame = pd.DataFrame({"code": list(codes)}) if is_list else pd.DataFrame(codes).add_prefix("f")
    frame.to_parquet("x.parquet")
    query = load("x.parquet").query
    assert (query.dtype, query.tolist()) == (np.uint8, codes.tolist())


def test_load_parquet_fixed_lists_with_split_flags_give_expected_score(pyarrow):
    columns = {
        "embedding": pyarrow.FixedSizeListArray.from_arrays(VALUES.ravel(), VALUES.shape[1]),
        "label": IDS,
        "split": ["train"] * 5 + ["validation"] * 35,
        "is_query": [None] * 5 + [True] * 10 + [False] * 25,
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "x.parquet")
    expected = evaluate(VALUES[5:15], IDS[5:15], VALUES[15:], IDS[15:])
    assert load("x.parquet").evaluate().mAP == expected.mAP


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, 1], "emb": [[1.0, 2.0], [1.0]]}, "row 2 has 1 values in 'emb'"),
        ({"id": [1, 1], "emb": [[1.0, 2.0], None]}, "row 2 has 0 values"),
        ({"id": [None, 1], "emb": [[1.0], [2.0]]}, "row 1 has no value"),
        ({"id": np.float32([2**24, 1]), "emb": [[1.0], [2.0]]}, "as float32"),
        ({"id": [1, 1], "clip": [[1.0], [2.0]], "dino": [[1.0], [2.0]]}, "--field query=clip"),
    ],
)
def test_load_invalid_parquet_raises(pyarrow, columns, message):
    pyarrow.parquet.write_table(pyarrow.table(columns), "x.parquet")
    with pytest.raises(ValueError, match=message):
        load("x.parquet")


@pytest.fixture(params=["x.safetensors", "x.parquet", "x.pt"])
def optional_file(request):
    name = request.param
    if name == "x.safetensors":
        request.getfixturevalue("save_safetensors")({"features": VALUES}, name)
    elif name == "x.parquet":
        request.getfixturevalue("pyarrow")
        pd.DataFrame({"features": list(VALUES)}).to_parquet(name)
    else:
        torch = request.getfixturevalue("torch")
        torch.save(torch.tensor(VALUES), name)
    np.testing.assert_array_equal(load(name).query, VALUES)
    return name


def test_load_optional_format_over_limit_raises(optional_file, monkeypatch):
    monkeypatch.setattr(checks, "MAX_ARRAY_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit"):
        load(optional_file)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.97])
def test_load_optional_format_truncated_raises(optional_file, fraction):
    content = Path(optional_file).read_bytes()
    with pytest.raises(ValueError, match="damaged"):
        load(write_file(optional_file, content[: int(len(content) * fraction)]))


def test_load_directory_with_checkpoints_reads_only_results():
    for name in "net_G.pth", "query.pt", "model.safetensors":
        write_file(name, "not read")
    save_arrays("result.npz", ARRAYS)
    assert_expected_scores(load("."))


def test_load_directory_with_unreadable_cameras_raises():
    np.save("features", VALUES)
    np.save("labels", IDS)
    write_file("cams.pkl", "not read")
    with pytest.raises(ValueError, match=r"'cams\.pkl' may contain cameras"):
        load(".")


def save_shards(template, array, row_count=3):
    Path(template).parent.mkdir(exist_ok=True)
    for index, start in enumerate(range(0, len(array), row_count)):
        name = template.format(index=index, start=start, rank=index // 7, batch=index % 7)
        np.save(name, array[start : start + row_count])


@pytest.mark.parametrize(
    "template",
    ["{index}", "emb_{index}", "r50-{index:05}-of-00014", "part{start}", "rank{rank}_batch{batch}"],
)
def test_load_shards_are_concatenated_in_natural_order(template):
    save_shards(f"shards/{template}.npy", VALUES)
    np.savetxt("shards/labels.txt", IDS)
    np.testing.assert_array_equal(load(query="shards").query, VALUES)
    assert load("shards").evaluate().mAP == EXPECTED_MAP


@pytest.mark.parametrize("template", ["{}_{{index}}.npy", "{}/{{index}}.npy"])
def test_load_shards_of_every_field_give_expected_scores(template):
    for key, array in ARRAYS.items():
        save_shards(template.format(key), array)
    assert_expected_scores(load("."))


@pytest.mark.parametrize("template", ["gallery_{index}.npy", "gallery/{index}.npy"])
def test_load_sharded_gallery_beside_whole_files_gives_expected_scores(template):
    for key in ARRAYS.keys() - {"gallery"}:
        np.save(key, ARRAYS[key])
    save_shards(template, VALUES)
    assert_expected_scores(load("."))


@pytest.mark.parametrize(
    ("template", "removed", "message"),
    [
        ("{index}.npy", "5.npy", r"6\.npy: does not follow 4\.npy"),
        ("{start}.npy", "6.npy", "does not follow"),
        ("{index}-of-14.npy", "13-of-14.npy", "13 of the 14 shards"),
    ],
)
def test_load_missing_shard_raises(template, removed, message):
    save_shards(template, VALUES)
    Path(removed).unlink()
    with pytest.raises(ValueError, match=message):
        load(".")


def test_load_shards_of_other_width_or_over_limit_raises(monkeypatch):
    save_shards("{index}.npy", VALUES)
    monkeypatch.setattr(checks, "MAX_ARRAY_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit"):
        load(".")
    np.save("3.npy", np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"3\.npy: .*one shape and dtype"):
        load(".")


def test_load_tensorboard_metadata_saved_with_commas_gives_expected_score():
    np.savetxt("tensors.tsv", VALUES, delimiter="\t")
    pd.DataFrame({"label": IDS, "note": "x"}).to_csv("metadata.tsv", index=False)
    assert load(".").evaluate().mAP == EXPECTED_MAP


@pytest.mark.parametrize("template", ["{}", "Smith, {}", "person {}", "tensor({})", "{}\ta, b"])
@pytest.mark.parametrize("argument", ["file", "query"])
@pytest.mark.parametrize("path", [".", "tensors.tsv"])
def test_load_tensorboard_files_give_expected_score(template, argument, path):
    np.savetxt("tensors.tsv", VALUES, delimiter="\t")
    header = "label\tnote\n" if "\t" in template else ""
    write_file("metadata.tsv", header + "".join(f"{template.format(x + 1)}\n" for x in IDS))
    assert load(**{argument: path}).evaluate().mAP == evaluate(VALUES, IDS + 1).mAP


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("key", ["x", "emb", "feat", "features"])  # each shifts the alignment
def test_load_large_uncompressed_npz_is_memory_mapped_only_on_request(monkeypatch, key, order):
    monkeypatch.setattr(npz, "MIN_MAPPED_BYTES", 1)
    np.savez("x.npz", ids=IDS, **{key: np.asarray(VALUES, order=order)})
    assert not isinstance(load("x.npz").query, np.memmap)
    with npz.allow_mapping():
        split = load("x.npz")
    assert isinstance(split.query, np.memmap)
    np.testing.assert_array_equal(split.query, VALUES)
    assert split.evaluate().mAP == EXPECTED_MAP
    np.testing.assert_array_equal(split.search(3)[1], Split(VALUES, IDS).search(3)[1])


def test_load_corrupt_memory_mapped_npz_raises(monkeypatch):
    monkeypatch.setattr(npz, "MIN_MAPPED_BYTES", 1)
    np.savez("x.npz", features=np.zeros((1000, 8)))
    content = bytearray(Path("x.npz").read_bytes())
    content[len(content) // 2] = 1
    with pytest.raises(ValueError, match=r"damaged.*CRC"), npz.allow_mapping():
        load(write_file("x.npz", content))
