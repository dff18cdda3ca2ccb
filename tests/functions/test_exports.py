from importlib import import_module

import pytest

import chainer_reid
from tests.processes import run_python


@pytest.mark.parametrize(
    "package", ["datasets", "extensions", "functions", "io", "iterators", "links"]
)
def test_top_level_exports_every_name_of_sub_package(package):
    module = import_module(f"chainer_reid.{package}")
    assert set(module.__all__) <= set(dir(chainer_reid))
    assert all(getattr(chainer_reid, name) is getattr(module, name) for name in module.__all__)


def test_listing_exports_and_missing_attribute_import_no_library():
    code = "import sys, chainer_reid as c; dir(c); assert not hasattr(c, 'x'); print(*sys.modules)"
    assert not {"chainer", "numpy"} & set(run_python("-c", code).split())


def test_listing_exports_without_chainer_omits_its_names():
    code = "import sys; sys.modules['chainer'] = None; import chainer_reid as c; print(*dir(c))"
    names = set(run_python("-c", code).split())
    assert {"evaluate", "load", "read_folder"} <= names
    assert not names & {"circle_loss", "BNNeck", "ReIDEvaluator"}
