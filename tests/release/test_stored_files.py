"""Files that 0.1.0 wrote, against the same programs on the current code."""

import json
from pathlib import Path

import chainer
import numpy as np
import pandas as pd
import pytest

from tests.release.programs import COMMANDS, build_trainer, run_command, write_command_inputs

DATA_DIRECTORY = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_json(name):
    return json.loads((DATA_DIRECTORY / name).read_text("utf-8"))


def assert_includes(actual, expected, path="output"):
    """Compare JSON values. ``actual`` may have more keys."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"protocol"}:  # a description, which now has more settings
            assert_includes(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, (value, expected_value) in enumerate(zip(actual, expected)):
            assert_includes(value, expected_value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected), path
    else:
        assert actual == expected, path


def test_snapshot_resumes_to_stored_log_and_best_model():
    trainer = build_trainer(".", 4)
    chainer.serializers.load_npz(DATA_DIRECTORY / "snapshot.npz", trainer)
    assert trainer.updater.epoch == 2
    trainer.run()
    for key in "iteration", "main/loss", "reid/mAP":
        values = [entry[key] for entry in trainer.get_extension("LogReport").log]
        assert values == pytest.approx([entry[key] for entry in read_json("log.json")], rel=1e-4)

    models = [build_trainer(".", 4).updater.get_optimizer("main").target for _ in range(2)]
    for path, model in zip(["best.npz", DATA_DIRECTORY / "best.npz"], models):
        chainer.serializers.load_npz(path, model)
    for actual, expected in zip(*(model.params() for model in models)):
        np.testing.assert_allclose(actual.array, expected.array, atol=1e-4)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_prints_stored_text_and_json(command):
    write_command_inputs()
    expected = read_json("commands.json")[command]
    assert_includes(json.loads(run_command(f"{command} --json")), expected["json"])
    # The list of used fields follows a blank line.
    texts = run_command(command).rpartition("\n\nused")[0], expected["text"]
    lines, expected_lines = (
        [line for line in text.splitlines() if not line.startswith("protocol")] for text in texts
    )
    assert lines == expected_lines


def test_evaluate_command_writes_stored_csv():
    write_command_inputs()
    run_command(next(command for command in COMMANDS if "--csv" in command))
    pd.testing.assert_frame_equal(
        pd.read_csv("scores.csv"), pd.read_csv(DATA_DIRECTORY / "scores.csv")
    )


def test_example_embeddings_have_stored_scores(monkeypatch):
    monkeypatch.chdir(DATA_DIRECTORY)
    output = json.loads(run_command("evaluate test_embeddings.npz --json"))
    assert_includes(output, read_json("test_scores.json"))
