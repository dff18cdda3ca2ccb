import json

import numpy as np
import pytest

import chainer_reid
from chainer_reid.cli import main
from tests.cli.split import ARRAYS


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("all.npz", **ARRAYS)
    for field, array in ARRAYS.items():
        np.save(field, array)
    yield
    chainer_reid.set_num_threads(None)


@pytest.fixture
def run_cli(capsys):
    def run_cli(command, status=0):
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        if status or "--json" not in command:
            return err or out
        values = json.loads(out)
        assert values.pop("usage")
        return values

    return run_cli
