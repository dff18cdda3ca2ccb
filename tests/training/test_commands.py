import csv
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys

import chainer
import numpy as np
import pytest
from safetensors.numpy import save_file

import chainer_reid
from chainer_reid._training import embedding, runs
from chainer_reid.cli import main
from tests.links.checkpoints import make_checkpoint
from tests.processes import run_python

SETTINGS = shlex.split(
    "--backbone resnet18 --pretrained none --size 16 8 -p 3 -k 2 --last-stride 2 "
    "--iterations 4 --validation-interval 2"
)


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_state(directory):
    """Return everything that a run has computed, except times."""
    log = [entry | {"elapsed_time": 0} for entry in json.loads((directory / "log").read_text())]
    arrays = {}
    for name in "best.npz", "snapshot.npz":
        with np.load(directory / name) as file:
            keys = (key for key in file if not key.startswith(("extensions", "_snapshot")))
            arrays |= {(name, key): hash(file[key].tobytes()) for key in keys}
    return log, arrays


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    assert run_command("train", photos, "--out", directory, *SETTINGS) == 0
    return directory


def test_three_commands_give_ranked_list_scores_clusters_and_report(photos, run, tmp_path, capsys):
    out = tmp_path / "embeddings.npz"
    assert run_command("embed", photos, "--model", run, "--out", out) == 0
    dataset = chainer_reid.read_folder(photos, (16, 8))
    expected = chainer_reid.embed([dataset[:]], chainer_reid.load_model(run))
    with np.load(out) as file:
        assert set(file) == {"embeddings", "paths", "ids", "image_directory"}
        np.testing.assert_allclose(file["embeddings"], expected.embeddings, atol=1e-5)
        assert (file["paths"] == dataset.paths).all()
        assert (file["ids"] == dataset.ids).all()
    assert run_command("search", out, "-k", 3, "--csv", tmp_path / "ranks.csv") == 0
    with open(tmp_path / "ranks.csv", encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 3 * len(dataset)
    assert run_command("cluster", out) == 0
    capsys.readouterr()
    assert run_command("evaluate", out, "--json", "--report", tmp_path / "report.html") == 0
    score = chainer_reid.evaluate(expected.embeddings, expected.ids, metric="cosine").mAP
    assert json.loads(capsys.readouterr().out)["mAP"] == pytest.approx(score, abs=1e-3)
    assert "IMG_" in (tmp_path / "report.html").read_text()
    assert not list(tmp_path.glob(".*"))


def test_train_best_model_has_best_logged_score(photos, run):
    validation = chainer_reid.hold_out_identities(chainer_reid.read_folder(photos, (16, 8)))[1]
    embeddings, ids, _ = chainer_reid.embed([validation[:]], chainer_reid.load_model(run))
    log = read_state(run)[0]
    assert [entry["iteration"] for entry in log] == [0, 2, 4]
    best_score = max(entry["reid/mAP"] for entry in log)
    assert chainer_reid.evaluate(embeddings, ids).mAP == pytest.approx(best_score)
    assert (run / "training.png").read_bytes().startswith(b"\x89PNG")


#: Kills the process just before the rename that completes its Nth file.
KILL_SCRIPT = """
import os, pathlib, sys
from chainer_reid.cli import main
replace, counts = pathlib.Path.replace, iter(range(int(sys.argv[1]), -1, -1))
pathlib.Path.replace = lambda *paths: replace(*paths) if next(counts) else os.kill(os.getpid(), 9)
main(sys.argv[2:])
"""


@pytest.mark.parametrize("file_count", [0, 3, 6, 10])
def test_train_killed_run_resumes_exactly(photos, run, tmp_path, file_count):
    arguments = ["train", photos, "--out", tmp_path, *SETTINGS]
    command = list(map(str, [sys.executable, "-c", KILL_SCRIPT, file_count, *arguments]))
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    # Once the configuration is stored, the settings need not be repeated.
    assert run_command(*arguments[: 4 if file_count else None], "--resume") == 0
    assert read_state(tmp_path) == read_state(run)
    assert not list(tmp_path.glob(".*partial"))


def test_train_mpi_killed_run_resumes_exactly(photos, tmp_path):
    def train(*flags):
        arguments = ["train", photos, *SETTINGS, "--mpi", "--out", *flags]
        return run_python("-m", "chainer_reid", *arguments, ranks=2)

    assert train(tmp_path / "expected").count("holds the model") == 1
    (script := tmp_path / "kill.py").write_text(KILL_SCRIPT)
    arguments = "train", photos, *SETTINGS, "--mpi", "--out", tmp_path / "actual"
    run_python(script, 7, *arguments, ranks=2, status=signal.SIGKILL)
    assert "iterations 2 to 4" in train(tmp_path / "actual", "--resume")
    assert read_state(tmp_path / "actual") == read_state(tmp_path / "expected")


@pytest.mark.gpu
def test_train_gpu_run_embeds_as_on_cpu(photos, tmp_path, gpu_xp):
    assert run_command("train", photos, "--out", tmp_path / "run", *SETTINGS, "--device", 0) == 0
    assert (
        run_command(
            "train", photos, "--out", tmp_path / "run", "--resume", "--device", 0, "--iterations", 6
        )
        == 0
    )
    for device in "cpu", "0":
        flags = "--model", tmp_path / "run", "--device", device
        assert run_command("embed", photos, *flags, "--out", tmp_path / f"{device}.npz") == 0
    expected, actual = (chainer_reid.load(tmp_path / f"{x}.npz").query for x in ("cpu", "0"))
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_train_resume_with_more_iterations_continues(photos, run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    shutil.copytree(photos, tmp_path / "moved")
    flags = "--out", tmp_path / "run", "--resume", "--iterations", 5
    assert run_command("train", tmp_path / "moved", *flags) == 0
    assert read_state(tmp_path / "run")[0][:-1] == read_state(run)[0]
    assert runs.read_config(tmp_path / "run").recipe.iterations == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "holds a run; pass --resume"),
        (["--resume", "--seed", 1], "has seed=0, so it cannot resume with 1"),
        (["--resume", "--iterations", 3], "at iteration 4, past the requested 3"),
        (["--resume", "--validation", "."], "32 validation images are training images"),
    ],
)
def test_train_conflicting_run_is_left_unchanged(photos, run, capsys, monkeypatch, flags, message):
    monkeypatch.chdir(photos)
    times = {path: path.stat().st_mtime_ns for path in run.glob("[!.]*")}
    assert run_command("train", photos, "--out", run, *flags) == 1
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in run.glob("[!.]*")} == times


def test_train_resume_without_its_inputs_is_rejected(photos, run, tmp_path, capsys):
    shutil.copytree(run, tmp_path / "run")
    shutil.copytree(photos, tmp_path / "photos", ignore=shutil.ignore_patterns("IMG_0.png"))
    assert run_command("train", tmp_path / "photos", "--out", tmp_path / "run", "--resume") == 1
    assert "other training or validation images" in capsys.readouterr().err
    (tmp_path / "run/best.npz").rename(tmp_path / "best.npz")
    assert run_command("train", photos, "--out", tmp_path / "run", "--resume") == 1
    assert "has lost its best.npz" in capsys.readouterr().err
    (tmp_path / "best.npz").rename(tmp_path / "run/best.npz")
    for name in "snapshot.npz", "log":
        (tmp_path / "run" / name).unlink()
        assert run_command("train", photos, "--out", tmp_path / "run", "--resume") == 1
        assert "holds a trained model" in capsys.readouterr().err
    assert run_command("train", photos, "--out", tmp_path / "mistyped", "--resume") == 1
    assert "no run to resume" in capsys.readouterr().err


def test_train_mpi_error_on_one_rank_ends_all(photos, tmp_path):
    (script := tmp_path / "fail.py").write_text(
        "import sys, matplotlib.figure, chainer_reid.cli\n"
        "matplotlib.figure.Figure.savefig = lambda *args, **kwargs: open('absent.png')\n"
        "chainer_reid.cli.main(sys.argv[1:])"
    )
    arguments = "train", photos, *SETTINGS, "--mpi", "--out", tmp_path / "run"
    assert "training.png: No such file" in run_python(script, *arguments, ranks=2, status=1)


def test_train_locked_or_foreign_directory_is_rejected(photos, run, tmp_path, capsys):
    with runs.lock_directory(run):
        assert run_command("train", photos, "--out", run, "--resume") == 1
    (tmp_path / "best.npz").touch()
    assert run_command("train", photos, "--out", tmp_path, "--resume", *SETTINGS) == 1
    errors = capsys.readouterr().err
    assert "another process is training" in errors
    assert "is not empty" in errors


def test_train_unreadable_image_is_named_before_any_write(photos, tmp_path, capsys):
    shutil.copytree(photos, tmp_path / "photos")
    (tmp_path / "photos/person 3/IMG_1.png").write_bytes(b"truncated")
    assert run_command("train", tmp_path / "photos", "--out", tmp_path / "run", *SETTINGS) == 1
    assert "person 3/IMG_1.png" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_load_model_newer_format_raises(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        chainer_reid.load_model(tmp_path)


def test_read_config_format_version_1_is_read(tmp_path):
    recipe = {
        **{"backbone": "resnet18", "pretrained": None, "last_stride": 2, "size": [64, 32]},
        **{"iterations": 9, "validation_interval": 3, "validation_fraction": 0.2, "p": 8, "k": 2},
        **{"learning_rate": 0.001, "schedule": "cosine", "warmup": 0.1, "weight_decay": 0.0},
        **{"flip": 0.0, "padding": 0.1, "warp": 0.1, "erasing": 0.2, "seed": 7},
    }
    values = {"recipe": recipe, "class_count": 5, "process_count": 1, "data_digest": "00"}
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 1, **values}))
    assert runs.read_config(tmp_path) == runs.RunConfig(chainer_reid.Recipe(**recipe), 5, 1, "00")


def test_embed_pretrained_file_gives_normalized_backbone_features(photos, tmp_path):
    save_file(make_checkpoint(), tmp_path / "weights.safetensors")
    flags = "--model", tmp_path / "weights.safetensors", "--out", tmp_path / "out.npz"
    assert run_command("embed", photos / "person 0", *flags, "--size", 32, 16) == 0
    images = np.array([x for x, _ in chainer_reid.read_folder(photos / "person 0", (32, 16))])
    backbone = chainer_reid.ResNet(18, pretrained=flags[1])
    with chainer.using_config("train", False):
        features = backbone(chainer_reid.transforms.normalize(images)).array
    split = chainer_reid.load(tmp_path / "out.npz")
    assert split.query_ids is None
    expected = features / np.linalg.norm(features, axis=1, keepdims=True)
    np.testing.assert_allclose(split.query, expected, atol=1e-5)


def test_embed_unreadable_images_are_named_and_others_are_kept(photos, run, tmp_path, capsys):
    shutil.copytree(photos, tmp_path / "photos")
    (tmp_path / "photos/person 0/IMG_0.png").write_bytes(b"")
    (tmp_path / "photos/person 7/link.jpg").symlink_to("absent")
    flags = "--model", run, "--batch-size", 1, "--out"
    assert run_command("embed", tmp_path / "photos", *flags, tmp_path / "actual.npz") == 1
    errors = capsys.readouterr().err
    assert "person 0/IMG_0.png" in errors
    assert "person 7/link.jpg" in errors
    assert run_command("embed", photos, *flags, tmp_path / "expected.npz") == 0
    actual, expected = (chainer_reid.load(tmp_path / f"{x}.npz") for x in ("actual", "expected"))
    np.testing.assert_array_equal(actual.query, expected.query[1:])
    np.testing.assert_array_equal(actual.query_ids, expected.query_ids[1:])


@pytest.mark.parametrize(("has_changed", "expected_batch_count"), [(False, 2), (True, 4)])
def test_embed_interrupted_work_is_reused_for_the_same_inputs(
    photos, run, tmp_path, monkeypatch, has_changed, expected_batch_count
):
    dataset, model = chainer_reid.read_folder(photos), chainer_reid.load_model(run)
    embed_batch, batches = embedding._embed_batch, []

    def embed_batch_or_interrupt(model, images):
        batches.append(images)
        if len(batches) == 3:
            raise KeyboardInterrupt
        return embed_batch(model, images)

    monkeypatch.setattr(embedding, "_embed_batch", embed_batch_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        chainer_reid.embed_images(dataset, model, tmp_path / "out.npz", batch_size=8)
    with open(tmp_path / ".out.npz.partial", "ab") as file:
        file.write(b"half a row")
    model.neck.bn.avg_mean += has_changed
    chainer_reid.embed_images(dataset, model, tmp_path / "out.npz", batch_size=8)
    assert len(batches) == 3 + expected_batch_count
    expected = chainer_reid.embed([chainer_reid.read_folder(photos, model.size)[:]], model)
    actual = chainer_reid.load(tmp_path / "out.npz").query
    np.testing.assert_allclose(actual, expected.embeddings, atol=1e-5)


def test_embed_never_replaces_the_run(photos, run, capsys):
    assert run_command("embed", photos, "--model", run, "--out", run / "best.npz") == 1
    assert "belongs to a run" in capsys.readouterr().err


def test_search_unlabeled_queries_get_the_gallery_ids(photos, run, tmp_path, capsys):
    shutil.copytree(photos, tmp_path / "gallery")
    shutil.copytree(photos / "person 5", tmp_path / "query")
    assert run_command("embed", tmp_path, "--model", run, "--out", tmp_path / "out.npz") == 0
    assert run_command("search", tmp_path / "out.npz", "-k", 1) == 0
    assert re.search(r"IMG_2.png +1 +\S*person 5/IMG_2.png .* person 5\n", capsys.readouterr().out)
    assert run_command("evaluate", tmp_path / "out.npz") == 1


def test_embed_benchmark_directory_gives_query_and_gallery(photos, run, tmp_path):
    names = {
        "query": ["0001_c1s1_01_00"],
        "bounding_box_test": ["-1_c1s1_01_00", "0001_c1s1_02_00", "0001_c2s1_01_00"],
        "bounding_box_train": ["0002_c1s1_01_00"],
        "gt_bbox": ["0001_c1s1_01_00"],
    }
    for directory, stems in names.items():
        (tmp_path / directory).mkdir()
        for index, stem in enumerate(stems):
            shutil.copy(photos / f"person 0/IMG_{index}.png", tmp_path / directory / f"{stem}.png")
    assert run_command("embed", tmp_path, "--model", run, "--out", tmp_path / "out.npz") == 0
    split = chainer_reid.load(tmp_path / "out.npz")
    assert (split.query_ids.tolist(), split.gallery_ids.tolist()) == ([1], [-1, 1, 1])
    assert (split.query_cams.tolist(), split.gallery_cams.tolist()) == ([1], [1, 1, 2])
