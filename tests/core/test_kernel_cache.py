"""The disk cache of compiled kernels."""

import errno
import importlib.util
from pathlib import Path

import numba
import pytest

import chainer_reid
from chainer_reid._core import jit
from tests.processes import run_python


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """A function that imports a kernel anew, with an empty in-memory cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "kernel_source.py"

    def load(source="def add(x): return x + 1"):
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return jit.jit_kernel(module.add)

    return load


def call_kernel(kernel):
    """Return the kernel's value at 1, and whether it was loaded from the cache."""
    return kernel(1), bool(kernel.stats.cache_hits)


CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:50] + bytes(len(data) - 100) + data[-50:],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_cache_corrupt_file_is_replaced(load_kernel, tmp_path, suffix, corruption):
    assert call_kernel(load_kernel()) == (2, False)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert call_kernel(load_kernel()) == (2, False)
    assert call_kernel(load_kernel()) == (2, True)


def test_cache_failed_write_leaves_no_stale_code(load_kernel, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert call_kernel(load_kernel()) == (2, False)
    monkeypatch.setattr(jit._VerifiedCacheFile, "_save_data", raise_disk_full)
    for _ in range(2):
        assert call_kernel(load_kernel("def add(x): return x + 100")) == (101, False)


@pytest.mark.parametrize("name", ["_backends/cpu/kernels/simd.py", "_distances/metrics.py"])
def test_cache_changed_shared_source_recompiles(load_kernel, tmp_path, monkeypatch, name):
    monkeypatch.setattr(jit, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(jit, "_hash_shared_sources", jit._hash_shared_sources.__wrapped__)
    (tmp_path / name).parent.mkdir(parents=True)
    for source, is_cached in ("A = 1", False), ("A = 1", True), ("A = 2", False):
        (tmp_path / name).write_text(source)
        assert call_kernel(load_kernel()) == (2, is_cached)


def test_cache_default_directory_is_outside_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache_path = Path(jit.jit_kernel(chainer_reid.get_num_threads).stats.cache_path)
    assert Path(chainer_reid.__file__).parent not in cache_path.parents


def test_evaluate_file_size_limit_returns_score(tmp_path):
    pytest.importorskip("resource")
    code = (
        "import resource, chainer_reid; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); "
        "print(chainer_reid.evaluate([[0], [1], [3], [9]], [1, 1, 2, 2]).cmc[0])"
    )
    assert run_python("-B", "-c", code, NUMBA_CACHE_DIR=str(tmp_path)) == "0.75\n"
