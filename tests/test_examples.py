import fnmatch
import json
import os
import re
import shlex
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from chainer_reid import load
from tests.links.checkpoints import make_checkpoint
from tests.processes import ROOT, run_python


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The working directory and the output of ``make demo``."""
    directory = tmp_path_factory.mktemp("demo")
    return directory, run_python(ROOT / "examples/digits.py", cwd=directory)


def test_digits_trained_model_outperforms_raw_pixels(demo):
    directory, output = demo
    raw, trained = np.float64(re.findall(r"rank-1 (\S+)  mAP (\S+)", output))
    assert (trained > raw + 0.08).all()
    result = load(directory / "result/digits/digits.npz").evaluate(metric="cosine")
    assert result.mAP == pytest.approx(trained[1], abs=5e-4)


@pytest.mark.skipif(not os.environ.get("CHAINER_REID_HUB"), reason="CHAINER_REID_HUB is not set")
def test_readme_commands_run_in_order_and_training_improves_the_model(demo):
    directory, readme = demo[0], (ROOT / "README.md").read_text("utf-8")
    readme = readme.replace("\\\n", "")
    for arguments in re.findall(r"^chainer-reid (.*)", readme, re.MULTILINE):
        run_python("-m", "chainer_reid", *shlex.split(arguments, comments=True), cwd=directory)
    log = json.loads((directory / "result/run/log").read_text())
    assert max(entry["reid/mAP"] for entry in log) > log[0]["reid/mAP"]
    assert load(directory / "result/photos.npz").evaluate().mAP > 0.75


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("market"), np.random.default_rng(0)
    for directory, ids, shots in (
        ("bounding_box_train", range(1, 21), 5),
        ("query", range(30, 34), 1),
        ("bounding_box_test", [-1, *range(30, 34)], 3),
    ):
        (root / directory).mkdir()
        (root / directory / "Thumbs.db").touch()
        for identity in ids:
            for shot in range(shots):
                pixels = np.random.default_rng(identity + 1).integers(
                    150, size=(4, 1, 3)
                ) + random.integers(100, size=(4, 2, 3))
                Image.fromarray(np.uint8(pixels)).save(
                    root / directory / f"{identity}_c{shot % 3}s1_{shot:06}_00.png"
                )
    return root


def run_training(data, out, *flags, **options):
    run_python(
        "examples/train_reid.py",
        data,
        "--out",
        out,
        "--iterations",
        6,
        "--every",
        3,
        "-p",
        4,
        "-k",
        2,
        *flags,
        **options,
    )
    return [
        {name: value for name, value in entry.items() if name != "elapsed_time"}
        for entry in json.loads((out / "log").read_text())
    ]


def assert_saved_embeddings_score_as_logged(out):
    assert load(out / "test_embeddings.npz").evaluate().summary() == json.loads(
        (out / "test_scores.json").read_text()
    )


@pytest.mark.parametrize("loss", ["softmargin", "batch-hard", "magnet", "cosine-softmax"])
def test_train_reid_each_loss_is_finite(market, tmp_path, loss):
    log = run_training(market, tmp_path, "--loss", loss)
    assert np.isfinite([log[1]["main/loss"], log[2]["main/loss"]]).all()
    assert_saved_embeddings_score_as_logged(tmp_path)


@pytest.mark.parametrize("ranks", [None, 2])
def test_train_reid_resumed_run_has_same_log(market, tmp_path, ranks):
    flags = ["--mpi"] if ranks else []
    expected_log = run_training(market, tmp_path / "uninterrupted", *flags, ranks=ranks)
    assert len(run_training(market, tmp_path / "resumed", "--stop-at", 3, *flags, ranks=ranks)) == 2
    assert (
        run_training(market, tmp_path / "resumed", "--resume", *flags, ranks=ranks) == expected_log
    )
    assert_saved_embeddings_score_as_logged(tmp_path / "resumed")


def test_train_reid_snapshot_of_0_1_0_resumes(market, tmp_path):
    shutil.copy(ROOT / "tests/release/data/example_snapshot0.npz", tmp_path / "snapshot0.npz")
    log = run_training(market, tmp_path, "--resume", "--no-test")
    assert [entry["iteration"] for entry in log] == [3, 6]
    assert log[0]["main/loss"] == pytest.approx(2.8304, abs=1e-4)
    assert np.isfinite(log[1]["main/loss"])


def test_train_reid_existing_run_is_rejected(market, tmp_path):
    (tmp_path / "snapshot0.npz").touch()
    assert "pass --resume" in run_python(
        "examples/train_reid.py", market, "--out", tmp_path, status=2
    )


def test_omniglot_example_scores_unseen_alphabets(data, tmp_path):
    save_file(make_checkpoint(), tmp_path / "model.safetensors")
    # Two drawings of each character keep the test short.
    for path in (data / "omniglot").glob("*.zip"):
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / path.name, "w") as target:
            for name in fnmatch.filter(source.namelist(), "*character0[1-8]/*_0[12].png"):
                target.writestr(name, source.read(name))
    flags = "--pretrained", tmp_path, "--iterations", 1, "--out", tmp_path / "run"
    output = run_python("examples/omniglot.py", tmp_path, *flags)
    assert re.search(r"one view: mAP 0\.\d+.*\neight views: mAP 0\.\d+", output)


def test_train_reid_omniglot_excludes_training_alphabets(data, tmp_path):
    run_training(data / "omniglot", tmp_path)
    assert_saved_embeddings_score_as_logged(tmp_path)
    assert len(load(tmp_path / "test_embeddings.npz").query) == 3120 - 1000
