import os

import numpy as np
import pytest
from PIL import Image

os.environ.setdefault("MPLBACKEND", "agg")

collect_ignore = ["tests/distributed/ranks.py"]  # a script for mpiexec


@pytest.fixture(autouse=True)
def _run_doctests_in_temporary_directory(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        if request.node.path.name == "photos.md":
            for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 4, 4))):
                os.makedirs(f"photos/{index // 2}", exist_ok=True)
                Image.fromarray(np.uint8(pixels)).save(f"photos/{index // 2}/{index}.png")
