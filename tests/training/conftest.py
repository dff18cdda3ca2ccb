import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """One directory per identity, whose images are one pattern with noise."""
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for identity in range(8):
        pattern = random.integers(120, size=(4, 2, 3))
        (root / f"person {identity}").mkdir()
        for shot in range(4):
            pixels = np.uint8(pattern + random.integers(136, size=(4, 2, 3)))
            Image.fromarray(pixels).save(root / f"person {identity}/IMG_{shot}.png")
    return root
