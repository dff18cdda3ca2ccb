"""A mock of CuPy, so that the CUDA back end runs where there is no GPU.

Arrays wrap NumPy's but, like CuPy's, neither mix with them nor convert silently. Kernels run from
their real source in the emulator. Operations that make CuPy wait for the device are counted.
"""

import ctypes
import functools
import importlib.util
import operator
import sys
from types import SimpleNamespace

import numpy as np

from tests.gpu import emulator

_real = importlib.import_module("cupy") if importlib.util.find_spec("cupy") else None

#: What has happened since ``install``, and the state of the mock devices.
state = SimpleNamespace()

#: The shape of their result, or a check of their input, depends on the values.
_SYNCHRONIZING = {
    "nonzero",
    "flatnonzero",
    "unique",
    "bincount",
    "argwhere",
    "array_equal",
    "repeat",
}


def _synchronize():
    state.synchronization_count += 1


class Device:
    cublas_handle = 0

    def __init__(self, id=None):
        self.id = state.device_ids[-1] if id is None else id

    def __enter__(self):
        state.device_ids.append(self.id)
        return self

    def __exit__(self, *exception):
        state.device_ids.pop()

    def __eq__(self, other):
        return self.id == other.id


class Stream:
    def __init__(self, ptr, device_id=-1):
        self.ptr = ptr

    def __enter__(self):
        state.streams.append(self)
        return self

    def __exit__(self, *exception):
        state.streams.pop()

    def record(self):
        return self

    def wait_event(self, event):
        self.awaited = event

    def synchronize(self):
        _synchronize()


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        self._values, self.device = np.asarray(values), Device()
        assert self._values.dtype.isnative
        assert self._values.dtype.char not in "gUSO"
        if self._values.base is None:
            state.largest_allocation = max(state.largest_allocation, self._values.nbytes)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name.startswith("_") or (_real and not hasattr(_real.ndarray, name)):
            raise AttributeError(name)
        if name in ("tolist", "item"):
            return getattr(self.get(), name)
        value = getattr(self._values, name)
        if name == "T":
            with self.device:
                return ndarray(value)
        return _run_on_device(value, name) if callable(value) else value

    def __len__(self):
        return len(self._values)

    def __matmul__(self, other):
        return _run_on_device(np.matmul)(self, other)

    @property
    def data(self):
        return SimpleNamespace(ptr=_unwrap(self).ctypes.data)

    def get(self, out=None):
        _synchronize()
        state.download_sizes.append(self.size)
        if out is None:
            return self._values.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._values
        return out


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return ndarray(value) if isinstance(value, (np.ndarray, np.generic)) else value


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(_unwrap, value))
    if not isinstance(value, ndarray):
        return value
    assert value.device == Device(), "the array's device is not current"
    return value._values


def _run_on_device(function, name=""):
    def call(*args, **kwargs):
        is_masked = name.endswith("etitem") and getattr(args[1], "dtype", None) == np.dtype(bool)
        if name in _SYNCHRONIZING or is_masked:
            _synchronize()
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"]
_OTHERS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem", "setitem"]
for _name in [side + name for name in _ARITHMETIC for side in ("", "r", "i")] + _OTHERS:
    setattr(ndarray, f"__{_name}__", _run_on_device(getattr(np.ndarray, f"__{_name}__"), _name))
for _name, _convert in {"bool": bool, "int": int, "float": float, "index": operator.index}.items():
    setattr(ndarray, f"__{_name}__", lambda self, convert=_convert: convert(self.get()))


def asarray(values, dtype=None, order="K"):
    if isinstance(values, ndarray):
        return ndarray(np.asarray(_unwrap(values), dtype, order))
    values = np.array(values, dtype, order=order)
    return ndarray(values.astype(values.dtype.newbyteorder("="), copy=False))


def empty(shape, dtype=float):
    """Fill it with arbitrary bits, as a memory pool does."""
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = state.random.integers(256)
    return ndarray(values)


def from_dlpack(tensor):
    return tensor.__dlpack__(stream=state.streams[-1].ptr)


def get_array_module(*arrays):
    return sys.modules[__name__] if any(isinstance(array, ndarray) for array in arrays) else np


def get_default_memory_pool():
    return SimpleNamespace(
        free_all_blocks=int, free_bytes=int, used_bytes=int, get_limit=lambda: state.memory_limit
    )


def __getattr__(name):
    if name.startswith("_") or (_real and not hasattr(_real, name)):
        raise AttributeError(name)
    value = getattr(np, name)
    if isinstance(value, type) or not callable(value):
        return value
    function = _run_on_device(value, name)
    if name == "add":
        function.at = _run_on_device(np.add.at)
    return function


class RawModule:
    def __init__(self, *, code, options):
        assert "--fmad=false" in options
        self._library = emulator.build_library(code)

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert block == (256,)
            assert 0 < grid[1] < 1 << 16
            state.launches.append((name, state.streams[-1].ptr))
            emulator.launch_kernel(self._library, name, grid, list(map(_get_bytes, arguments)))

        return launch


def _get_bytes(argument):
    if isinstance(argument, ndarray):
        return np.int64(argument.data.ptr).tobytes()
    assert isinstance(argument, (np.generic, np.ndarray))
    assert argument.size == 1
    return argument.tobytes()


def _view_memory(pointer, dtype, row_count, row_stride):
    memory = (ctypes.c_char * (row_count * row_stride * np.dtype(dtype).itemsize)).from_address(
        pointer
    )
    return np.frombuffer(memory, dtype).reshape(row_count, row_stride)


def _gemm_ex(
    _, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, *options
):
    assert (op_a, op_b, a_type, b_type, c_type, *options) == (1, 0, 2, 2, 0, 68, -1)
    assert m <= ldc
    assert not _view_memory(beta, "f", 1, 1)
    a, b = _view_memory(a, "e", m, lda)[:, :k], _view_memory(b, "e", n, ldb)[:, :k]
    with np.errstate(all="ignore"):
        product = b.astype("f") @ a.astype("f").T
        _view_memory(c, "f", n, ldc)[:, :m] = _view_memory(alpha, "f", 1, 1) * product
    state.launches.append(("gemm", state.streams[-1].ptr))


cuda = SimpleNamespace(
    Device=Device,
    ExternalStream=Stream,
    get_current_stream=lambda: state.streams[-1],
    alloc_pinned_memory=bytearray,
    cublas=SimpleNamespace(
        gemmEx=_gemm_ex, CUBLAS_OP_N=0, CUBLAS_OP_T=1, CUBLAS_COMPUTE_32F=68, CUBLAS_GEMM_DEFAULT=-1
    ),
    runtime=SimpleNamespace(
        CUDA_R_32F=0,
        CUDA_R_16F=2,
        getDevice=lambda: state.device_ids[-1],
        memGetInfo=lambda: (1 << 34, 1 << 34),
    ),
)


def reset_counters():
    vars(state).update(
        synchronization_count=0, download_sizes=[], launches=[], largest_allocation=0
    )


def install(monkeypatch):
    """Replace CuPy, for chainer_reid and for Chainer."""
    import chainer

    reset_counters()
    vars(state).update(
        device_ids=[0], streams=[Stream(0)], memory_limit=0, random=np.random.default_rng(0)
    )
    module = sys.modules[__name__]
    monkeypatch.setitem(sys.modules, "cupy", module)
    patch = functools.partial(monkeypatch.setattr, chainer.backends.cuda, raising=False)
    for name, value in {
        "cupy": module,
        "ndarray": ndarray,
        "Device": Device,
        "available": True,
        "check_cuda_available": lambda: None,
        "_array_to_gpu": lambda array, device, stream: asarray(array),
    }.items():
        patch(name, value)
    monkeypatch.setattr(chainer.backend.GpuDevice, "xp", module)
    monkeypatch.setattr(chainer.backend.GpuDevice, "supported_array_types", (ndarray,))
    monkeypatch.setattr(chainer, "_array_types", (np.ndarray, ndarray))
    return module
