"""Data-parallel training with ChainerMN."""

from __future__ import annotations

from typing import Any

import chainer
import chainermn

from chainer_reid._core.arrays import to_host


def distribute_optimizer(optimizer: chainer.Optimizer, comm: Any) -> chainer.Optimizer:
    optimizer = chainermn.create_multi_node_optimizer(optimizer, comm)
    optimizer.update()  # ChainerMN uses its first update to broadcast the parameters
    return optimizer


def select_shard(dataset: Any, comm: Any) -> Any:
    """Every rank has the whole data set, so ``scatter_dataset`` need not send it."""
    start, stop = (len(dataset) * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    return chainer.datasets.SubDataset(dataset, start, stop)


def broadcast_statistics(model: chainer.Link, comm: Any) -> None:
    """Give all ranks the batch statistics of rank 0, whose snapshot is the only one."""
    arrays = [
        getattr(link, name)
        for link in model.links()
        if isinstance(link, chainer.links.BatchNormalization)
        for name in ("avg_mean", "avg_var")
    ]
    for array, values in zip(arrays, comm.mpi_comm.bcast(list(map(to_host, arrays)))):
        chainer.backend.copyto(array, values)
