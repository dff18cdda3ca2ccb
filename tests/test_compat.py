import unittest
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.testing
import h5py
import numpy as np
import pytest
from chainer.serializers import HDF5Deserializer, HDF5Serializer

from chainer_reid.compat import patches
from chainer_reid.compat.required import INSTALL_COMMAND
from tests.processes import ROOT, run_python

#: Beside CuPy, importing Chainer warns that cuDNN and NCCL are missing.
NO_CUDNN_WARNINGS = "-W", "ignore::UserWarning"


def test_compat_chainer_only_script_runs(tmp_path):
    code = (
        "import chainer, numpy as np; x = np.array([[3.0, 0.5]]); "
        "print(chainer.functions.huber_loss(x, 0 * x, 1.0).array)"
    )
    assert run_python(*NO_CUDNN_WARNINGS, "-c", code, cwd=tmp_path) == "[2.625]\n"


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_compat_legacy_script_with_workers_trains(tmp_path, start_method):
    assert run_python(ROOT / "tests/legacy_script.py", start_method, cwd=tmp_path).endswith(
        "True 1.0\n"
    )
    assert (tmp_path / "snapshot_iter_90").exists()


def test_compat_other_libraries_are_unchanged():
    code = (
        "import numpy, sys; names = set(vars(numpy)); import chainer.testing; "
        "print({'sctypes', 'float'} & (set(vars(numpy)) - names), 'pkg_resources' in sys.modules)"
    )
    assert run_python(*NO_CUDNN_WARNINGS, "-c", code) == "set() False\n"


def read_chainer_source(module_name):
    site_directory = Path(chainer.__file__).parents[1]
    return (site_directory / f"{module_name.replace('.', '/')}.py").read_text("utf-8")


@pytest.mark.parametrize("module_name", patches._PATCHES)
def test_patch_installed_chainer_changes_source(module_name):
    source = read_chainer_source(module_name)
    patched = patches._PATCHES[module_name](source)
    assert patched != source
    if not module_name.endswith(("_environment_check", "caffe_pb2")):  # these are replaced whole
        assert patched.count("\n") == source.count("\n")


def test_patch_source_of_other_version_is_unchanged():
    module_name = "chainer.functions.loss.softmax_cross_entropy"
    source = read_chainer_source(module_name).replace("self._coeff", "self._weight")
    assert patches._PATCHES[module_name](source) == source


def test_compat_patched_functions_run():
    x = chainer.Variable(np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2))
    assert F.resize_images(x, (3, 3)).array[0, 0, 1].tolist() == [1, 1.5, 2]
    F.sum(F.as_strided(x[0, 0], (3, 2), (1, 1), 0)).backward()
    assert x.grad.ravel().tolist() == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("requirement", "skipped"), [("numpy>=1.9", False), ("numpy<1", True), ("no-such-thing", True)]
)
def test_with_requires_unmet_requirement_skips(requirement, skipped):
    case = chainer.testing.with_requires(requirement)(type("Case", (unittest.TestCase,), {}))
    assert getattr(case, "__unittest_skip__", False) == skipped


def test_compat_caffe_model_loads(tmp_path):
    from chainer.links.caffe import CaffeFunction
    from chainer.links.caffe.protobuf3 import caffe_pb2

    layer = {"name": "fc", "type": "InnerProduct", "bottom": ["x"], "top": ["y"]}
    layer |= {
        "inner_product_param": {"bias_term": False},
        "blobs": [{"shape": {"dim": [1, 2]}, "data": [2, 3]}],
    }
    (tmp_path / "model").write_bytes(caffe_pb2.NetParameter(layer=[layer]).SerializeToString())
    assert CaffeFunction(tmp_path / "model")({"x": np.float32([[1, 10]])}, ["y"])[0].item() == 32


@pytest.mark.parametrize("name", ["pdist", "ReIDEvaluator", "CosineSoftmax"])
def test_import_without_chainer_raises_with_install_command(name):
    code = (
        "import sys; sys.modules['chainer'] = None; "
        f"from chainer_reid import *; evaluate; from chainer_reid import {name}"
    )
    assert INSTALL_COMMAND in run_python("-c", code, status=1)
    assert INSTALL_COMMAND in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("value", ["abc", "", "Zo\u00eb \u674e", b"abc", 3, 0.5, True, None])
def test_hdf5_scalar_round_trips(tmp_path, value):
    with h5py.File(tmp_path / "state.h5", "w") as file:
        HDF5Serializer(file)("key", value)
        loaded = HDF5Deserializer(file)("key", type(value)())
    assert (loaded, type(loaded)) == (value, type(value))


def test_hdf5_string_array_round_trips(tmp_path):
    names, target = np.array(["ann", "\u674e"]), np.zeros(2, "U3")
    chainer.serializers.save_hdf5(tmp_path / "state.h5", {"names": names})
    with h5py.File(tmp_path / "state.h5") as file:
        assert HDF5Deserializer(file)("names", target) is target
        assert HDF5Deserializer(file)("names", None).tolist() == target.tolist() == names.tolist()


@pytest.mark.parametrize("stored", ["abc", np.bytes_("abc")])
def test_hdf5_string_written_by_h5py_is_decoded(tmp_path, stored):
    with h5py.File(tmp_path / "state.h5", "w") as file:
        file["key"] = stored
        assert HDF5Deserializer(file)("key", "") == "abc"


def test_hdf5_snapshot_of_nested_empty_chain_loads(tmp_path):
    saved, loaded = (
        chainer.ChainList(chainer.links.Linear(2, 2), chainer.ChainList(chainer.Chain()))
        for _ in range(2)
    )
    chainer.serializers.save_hdf5(tmp_path / "model.h5", chainer.serializers.npz.serialize(saved))
    chainer.serializers.load_hdf5(tmp_path / "model.h5", loaded)
    np.testing.assert_array_equal(loaded[0].W.array, saved[0].W.array)


def test_softmax_cross_entropy_in_static_graph_has_each_batch_gradient():
    class Model(chainer.Chain):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.linear = chainer.links.Linear(3, 3, initialW=np.eye(3, dtype=np.float32))

        def compute_loss(self, x, t):
            return chainer.functions.softmax_cross_entropy(self.linear(x), t)

        forward = chainer.static_graph(compute_loss)

    model, random = Model(), np.random.default_rng(0)
    for labels in [0, 1, 2], [2, -1, 1], [1, 1, -1]:
        x, gradients = random.standard_normal((3, 3), np.float32), []
        for compute_loss in model, model.compute_loss:
            model.cleargrads()
            compute_loss(x, np.int32(labels)).backward()
            gradients.append(model.linear.W.grad.copy())
        np.testing.assert_allclose(*gradients, rtol=1e-6)
