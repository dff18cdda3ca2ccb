"""Train and score re-identification models, with or without Chainer.

Each public name is imported on first use, because the start-up hook imports this package while
Chainer loads, and because Chainer is optional. The imports of ``__init__.pyi`` define the names.
"""

from chainer_reid.compat import hook as _hook

__version__ = "0.2.0"

_hook.install_finder()  # for environments without the start-up hook

_CHAINER_PACKAGES = {"extensions", "functions", "links", "_training"}
_module_by_name: "dict[str, str]" = {}


def _read_exports() -> "dict[str, str]":
    """Map each export to its module. The sources are parsed, so that none of them is imported."""
    if _module_by_name:
        return _module_by_name
    import ast
    import pkgutil

    def parse_file(path: str) -> "list[ast.stmt]":
        return ast.parse(pkgutil.get_data(__name__, path) or b"").body

    def read_all(package: str) -> "list[str]":
        (names,) = (
            ast.literal_eval(node.value)
            for node in parse_file("/".join([*package.split(".")[1:], "__init__.py"]))
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
        )
        return names

    exports = {}
    for node in parse_file("__init__.pyi"):
        if isinstance(node, ast.ImportFrom) and node.module:
            names = [alias.name for alias in node.names]
            for name in read_all(node.module) if names == ["*"] else names:
                exports[name] = node.module
    _module_by_name.update(exports)  # at once, so that no thread sees a part of it
    return _module_by_name


def __getattr__(name: str) -> object:
    from importlib import import_module, util

    if name == "__all__":  # a star import and help() must work without Chainer
        return __dir__()
    if name.isidentifier() and not name.startswith("_"):
        if module := _read_exports().get(name):
            if module.split(".")[1] in _CHAINER_PACKAGES:
                import_module("chainer_reid.compat.required")
            value = globals()[name] = getattr(import_module(module), name)
            return value
        if util.find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> "list[str]":
    from importlib.util import find_spec

    has_chainer = find_spec("chainer") is not None
    return sorted(
        name
        for name, module in _read_exports().items()
        if has_chainer or module.split(".")[1] not in _CHAINER_PACKAGES
    )
