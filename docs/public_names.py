"""The public API, as the reference and its tests enumerate it."""

import importlib
import inspect
import pkgutil

import chainer

import chainer_reid


def list_public_names():
    """Return each object of an ``__all__`` by its shortest import path."""
    top_level = {name: getattr(chainer_reid, name) for name in chainer_reid.__all__}
    values = {f"chainer_reid.{name}": value for name, value in top_level.items()}
    for module in pkgutil.iter_modules(chainer_reid.__path__, "chainer_reid."):
        if module.ispkg and "._" not in module.name:
            package = importlib.import_module(module.name)
            for name in getattr(package, "__all__", ()):
                if top_level.get(name) is not getattr(package, name):
                    values[f"{module.name}.{name}"] = getattr(package, name)
    return values


def list_public_methods(cls):
    """Return the methods that users call, by name.

    An override without a docstring implements its base class's interface, and is omitted.
    """
    # The method that calling an instance runs is public even if it is inherited.
    call_name = "forward" if issubclass(cls, chainer.Link) else "__call__"
    methods = {}
    for name in dict.fromkeys([call_name, *vars(cls)]):
        method = inspect.getattr_static(cls, name, None)
        method = getattr(method, "__func__", method)
        if not inspect.isfunction(method) or not method.__module__.startswith("chainer_reid"):
            continue
        is_hook = not method.__doc__ and any(hasattr(base, name) for base in cls.__bases__)
        if name == call_name or not (name.startswith("_") or is_hook):
            methods[name] = method
    return methods
