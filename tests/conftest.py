import functools
import os
import shutil
from pathlib import Path

import hypothesis
import numpy as np
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("CHAINER_REID_EXAMPLES", "100")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

#: An example on a GPU, real or emulated, costs many kernel launches.
DEVICE_EXAMPLE_FRACTION = {"emulated_gpu": 0.4, "gpu": 0.2}
MIN_DEVICE_EXAMPLES = 15


@pytest.fixture(autouse=True)
def _limit_device_examples(request, monkeypatch):
    device = getattr(getattr(request.node, "callspec", None), "params", {}).get("xp")
    if device in DEVICE_EXAMPLE_FRACTION and hypothesis.is_hypothesis_test(request.function):
        # Hypothesis has no public way to vary its settings by a test's parameter.
        name = "_hypothesis_internal_use_settings"
        settings = getattr(request.function, name)
        count = max(
            int(settings.max_examples * DEVICE_EXAMPLE_FRACTION[device]), MIN_DEVICE_EXAMPLES
        )
        limited = hypothesis.settings(settings, max_examples=min(count, settings.max_examples))
        monkeypatch.setattr(request.function, name, limited)


@functools.cache
def import_real_cupy():
    try:
        import cupy

        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


@pytest.fixture
def gpu_xp():
    return import_real_cupy() or pytest.skip("needs CuPy and a GPU")


@pytest.fixture(params=["cpu", "emulated_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def xp(request, monkeypatch):
    """The array module of each device."""
    if request.param == "cpu":
        return np
    if request.param == "gpu":
        return request.getfixturevalue("gpu_xp")
    if not shutil.which("c++"):
        pytest.skip("emulating a GPU needs a C++ compiler")
    import chainer

    from tests.gpu import mock_cupy

    chainer.get_array_types()  # Chainer's lazy initialization would not run after the mock's patch
    return mock_cupy.install(monkeypatch)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def real_xp(request):
    """Like ``xp``, for tests that run Chainer's own functions, which cannot be emulated."""
    return np if request.param == "cpu" else request.getfixturevalue("gpu_xp")


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    if not os.environ.get("CHAINER_REID_DATA"):
        pytest.skip("CHAINER_REID_DATA is not set; see docs/contributing.md")
    return Path(os.environ["CHAINER_REID_DATA"])
