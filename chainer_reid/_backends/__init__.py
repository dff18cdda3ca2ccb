"""The CPU and CUDA back ends. Each is called once for a whole reduction, and has its own tiles."""

from __future__ import annotations

from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import Array, get_cuda_device_id
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._distances.metrics import Metric
from chainer_reid._distances.sources import EmbeddingSource


def get_backend(**arrays: Array) -> Backend:
    """Return a back end for one computation: that of the GPU, if any of ``arrays`` is on one.

    The device must be current while the back end is used. Errors name the arrays by keyword.
    """
    device_ids = {
        name: device_id
        for name, array in arrays.items()
        if (device_id := get_cuda_device_id(array)) is not None
    }
    if not device_ids:
        from chainer_reid._backends.cpu.backend import CpuBackend

        return CpuBackend()
    if len(set(device_ids.values())) > 1:
        locations = " and ".join(f"{name} is on GPU {id_}" for name, id_ in device_ids.items())
        raise ValueError(f"{locations}; move them to one device")
    from chainer_reid._backends.cuda.backend import CudaBackend

    return CudaBackend()


def validate_embeddings(metric: Metric, /, **arrays: Array) -> None:
    """Raise unless ``metric`` accepts every row. Errors name the arrays by keyword."""
    backend = get_backend(**arrays)
    for name, array in arrays.items():
        reader = ArrayReader(name, array)
        backend.validate_source(EmbeddingSource(reader, reader, metric))
