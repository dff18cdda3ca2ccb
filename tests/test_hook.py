"""The start-up hook, as setup.py builds it."""

import os
import shutil
import sysconfig

import pytest

import chainer_reid
from tests.processes import ROOT, run_python

PACKAGE_DIRECTORY = os.path.dirname(chainer_reid.__file__)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory with the files that a wheel installs."""
    pytest.importorskip("setuptools", minversion="77")
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(PACKAGE_DIRECTORY, source / "chainer_reid")
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    run_python("setup.py", "build_py", "--build-lib", "site", cwd=source)
    return source / "site"


def run_after_startup(site_directory, code, cwd, **environment):
    """Run ``code`` with the hook of ``site_directory``, and without any installed hook."""
    startup = (
        "import site, sys; "
        f"site.addsitedir({str(site_directory)!r}); "
        f"sys.path.append({sysconfig.get_path('purelib')!r}); "
    )
    arguments = "-S", "-W", "ignore", "-c", startup + code
    return run_python(*arguments, cwd=cwd, PYTHONPATH="", **environment)


def test_hook_at_startup_imports_one_module(site_directory, tmp_path):
    # The baseline has the modules that site itself imports to process these files.
    (tmp_path / "baseline.pth").write_text("import sys\n")
    (tmp_path / "baseline.start").write_text("sys:getrecursionlimit\n")
    names, baseline_names = (
        set(run_after_startup(directory, "print(*sys.modules)", tmp_path).split())
        for directory in (site_directory, tmp_path)
    )
    assert names - baseline_names == {"_chainer_reid_hook"}


def test_hook_chainer_imported_first_is_patched_once(site_directory, tmp_path):
    code = (
        "import chainer, chainer_reid; "
        "print(type(chainer._environment_check.__loader__).__name__, "
        "str(sys.meta_path).count('ChainerPatchFinder'))"
    )
    assert run_after_startup(site_directory, code, tmp_path) == "_PatchingLoader 1\n"


def test_hook_not_installed_package_import_patches_chainer(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "chainer_reid")
    code = (
        "import chainer_reid, chainer; print(type(chainer._environment_check.__loader__).__name__)"
    )
    assert run_after_startup(tmp_path, code, tmp_path) == "_PatchingLoader\n"


def test_hook_in_a_checkout_does_not_shadow_it(site_directory, tmp_path):
    (tmp_path / "chainer_reid").mkdir()
    (tmp_path / "chainer_reid/__init__.py").write_text("print('checkout')")
    assert run_after_startup(site_directory, "import chainer_reid", tmp_path) == "checkout\n"


def test_hook_without_the_package_prints_nothing(site_directory, tmp_path):
    for path in site_directory.glob("*.*"):
        shutil.copy(path, tmp_path)
    assert run_after_startup(tmp_path, "import json", tmp_path) == ""


def test_hook_disabled_registers_no_finder(site_directory, tmp_path):
    code = "import chainer_reid; print('Chainer' in str(sys.meta_path))"
    output = run_after_startup(site_directory, code, tmp_path, CHAINER_REID_NO_COMPAT="1")
    assert output == "False\n"


def test_hook_start_file_names_the_installer(site_directory, tmp_path):
    entry_point = (site_directory / "chainer_reid_compat.start").read_text().strip()
    code = (
        f"import pkgutil; del sys.meta_path[0]; pkgutil.resolve_name({entry_point!r})(); "
        "print(type(sys.meta_path[0]).__name__)"
    )
    assert run_after_startup(site_directory, code, tmp_path) == "_ChainerPatchFinder\n"
