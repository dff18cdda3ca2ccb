import ast
import graphlib
from pathlib import Path

import pytest

import chainer_reid
from tests.processes import run_python

PACKAGE = Path(chainer_reid.__file__).parent

#: A package imports only from the layers before its own.
LAYERS = [
    {"compat", "_core"},
    {"_distances", "protocols"},
    {"_backends"},
    {"_pairwise", "_retrieval"},
    {"_evaluation"},
    {"datasets", "iterators", "transforms"},
    {"io"},
    {"visualizations", "functions"},
    {"links", "extensions"},
    {"_training"},
    {"cli"},
]
CHAINER_PACKAGES = {"functions", "links", "extensions", "_training"}

MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def list_imported_names(path):
    """Include the imports inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def list_dependencies(module):
    names = list_imported_names(MODULES[module])
    modules = {name if name in MODULES else name.rpartition(".")[0] for name in names}
    return modules & MODULES.keys() - {module, "chainer_reid"}


def is_inside(module, package):
    return f"{module}.".startswith(f"chainer_reid.{package}.")


@pytest.mark.parametrize(
    "package", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
)
def test_package_imports_only_lower_layers(package):
    layer = next(index for index, packages in enumerate(LAYERS) if package in packages)
    allowed = {package}.union(*LAYERS[:layer])
    for module in (module for module in MODULES if is_inside(module, package)):
        assert {name.split(".")[1] for name in list_dependencies(module)} <= allowed, module
        libraries = {name.split(".")[0] for name in list_imported_names(MODULES[module])}
        assert package in CHAINER_PACKAGES or "chainer" not in libraries, module


def test_modules_have_no_import_cycle():
    graph = {module: list_dependencies(module) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("backend", ["_backends.cpu", "_backends.cuda"])
def test_backend_is_imported_only_by_the_dispatcher(backend):
    importers = {
        module
        for module in MODULES
        if not is_inside(module, backend)
        and any(is_inside(name, backend) for name in list_dependencies(module))
    }
    assert importers == {"chainer_reid._backends"}


def test_evaluate_loads_neither_chainer_nor_the_libraries_of_other_layers():
    code = (
        "import sys, chainer_reid; chainer_reid.evaluate([[0], [1]], [1, 1]); print(*sys.modules)"
    )
    loaded = set(run_python("-c", code).split())
    assert not {"chainer", "cupy", "matplotlib", "pandas", "h5py", "mpi4py"} & loaded
