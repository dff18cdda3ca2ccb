"""The patch for each incompatible Chainer module, and the loader that applies it."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

_CAFFE_MODULE = """
from google.protobuf import descriptor_pool
from google.protobuf.internal import builder

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile({descriptor}.encode('latin1'))
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""


def _rebuild_caffe_messages(source: str) -> str:
    descriptor = re.search(r"serialized_pb=_b\((.*)\)", source)
    # A protobuf without this module still runs the generated code.
    if descriptor is None or importlib.util.find_spec("google.protobuf.internal.builder") is None:
        return source
    return _CAFFE_MODULE.format(descriptor=descriptor[1])


def _make_patch(replacements: dict[str, str]) -> Callable[[str], str]:
    """Return a patch that makes all replacements, or none in another Chainer version's source.

    Each replacement has as many lines as the original, so that tracebacks stay correct.
    """

    def apply_patch(source: str) -> str:
        if not all(original in source for original in replacements):
            return source
        for original, replacement in replacements.items():
            source = source.replace(original, replacement)
        return source

    return apply_patch


_replace_pkg_resources = _make_patch(
    {"import pkg_resources": "from chainer_reid.compat import requirements as pkg_resources"}
)

_PATCHES: dict[str, Callable[[str], str]] = {
    # It needs numpy.distutils and pkg_resources, and only prints warnings.
    "chainer._environment_check": lambda source: "def check(): pass",
    "chainer.backends.cuda": _make_patch(
        {
            " import cupy.cuda.cudnn\n": (
                " from chainer_reid.compat.cudnn import preload_library; preload_library();"
                " import cupy.cuda.cudnn\n"
            )
        }
    ),
    "chainer.functions.array.as_strided": _make_patch(
        {
            "np.sctypes['int']": "(np.int8, np.int16, np.int32, np.int64)",
            "gy.dtype not in np.sctypes['float']": "gy.dtype.kind != 'f'",
        }
    ),
    "chainer.functions.array.resize_images": _make_patch({"=numpy.float)": "=float)"}),
    # The gradient reads the forward node's current values; a static graph reused the first batch's.
    "chainer.functions.loss.softmax_cross_entropy": _make_patch(
        {
            "self.class_weight, self.y, self._coeff,": "self.class_weight, self, None,",
            "self.y = y\n        self.coeff = coeff\n": "self._node = y\n\n",
            "    # A backward implementation which does not support double-backprop.\n": (
                "    y, coeff = property(lambda s: s._node.y), property(lambda s: s._node._coeff)\n"
            ),
        }
    ),
    "chainer.links.caffe.protobuf3.caffe_pb2": _rebuild_caffe_messages,
    "chainer.serializers.hdf5": _make_patch(
        {
            "    import h5py\n": "    import h5py; from chainer_reid.compat import hdf5 as _hdf5\n",
            "data=arr,": "data=_hdf5.encode_array(arr),",
            "        if value is None:\n            return numpy.asarray(dataset)\n": (
                "        if _hdf5.should_decode(dataset, value): "
                "return _hdf5.read_strings(dataset, value)\n"
                "        if value is None: return numpy.asarray(dataset)\n"
            ),
            # A snapshot has no group for an object without state, such as a nested empty Chain.
            "name = self.group.name + '/' + key\n        try:\n": (
                "if self.group is None: return self\n        try:\n"
            ),
            "group = self.group.require_group(name)": (
                "group = self.group.require_group(self.group.name + '/' + key)"
            ),
        }
    ),
    "chainer.testing.doctest_helper": _replace_pkg_resources,
    "chainer.testing.helper": _replace_pkg_resources,
    "chainermn.communicators._memory_utility": _make_patch(
        {"xp.array(v, copy=False,": "xp.asarray(v,"}
    ),
}


class _PatchingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Compiling here bypasses __pycache__, so patched code is never written to disk.
        source = _PATCHES[fullname](self.get_source(fullname) or "")
        return compile(source, self.path, "exec", dont_inherit=True)


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Return a spec that loads ``name`` patched, or None if it has no patch."""
    spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
    if spec is None or not isinstance(spec.loader, SourceFileLoader):
        return None
    spec.loader = _PatchingLoader(name, spec.loader.path)
    return spec
