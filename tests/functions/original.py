"""The values recorded from the originals."""

from pathlib import Path

import numpy as np
import pytest

import chainer_reid
from chainer_reid._core.arrays import to_host


def parametrize_cases(group):
    """Parametrize a test's ``case`` by the recorded cases of one function."""
    cases = {}
    with np.load(Path(__file__).parents[1] / "data/original_values.npz") as file:
        for key in file:
            if key.startswith(f"{group}/"):
                _, case, name = key.split("/")
                value = (
                    file[key].item()
                    if name in ("k", "delta", "margin", "reduce", "measure")
                    else file[key]
                )
                cases.setdefault(case, {})[name] = (
                    getattr(chainer_reid, value) if name == "measure" else value
                )
    assert cases
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def assert_close(actual, expected, tolerance=1e-5):
    actual = to_host(getattr(actual, "array", actual))
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def run_backward(y, gy):
    y.grad = y.xp.asarray(gy, y.dtype)
    y.backward()
