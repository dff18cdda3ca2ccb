"""The checks of ReIDEvaluator that every MPI rank runs. test_evaluator_mpi.py starts them."""

import tempfile

import chainer
import numpy as np
import pytest
from chainer.datasets import TupleDataset
from chainer.iterators import SerialIterator

from chainer_reid import ReIDEvaluator, evaluate
from tests.extensions.test_triggers import build_trainer


class WrappedDataset(chainer.dataset.DatasetMixin):
    def __init__(self, base, is_reversed=False, noise=0):
        self.base, self.is_reversed, self.noise = base, is_reversed, noise

    def __len__(self):
        return len(self.base)

    def get_example(self, index):
        x, label = self.base[len(self) - 1 - index if self.is_reversed else index]
        return x + np.random.default_rng().normal(0, self.noise), label


def make_examples(example_count):
    x = np.random.default_rng(example_count).normal(size=(example_count, 3))
    return x, np.arange(example_count) % max(example_count // 3, 1)


def run_evaluator(comm, query, gallery=None):
    iterators = [None if x is None else SerialIterator(x, 2, False) for x in (query, gallery)]
    evaluator = ReIDEvaluator(*iterators, lambda x: x, comm=comm)
    evaluator()
    return evaluator.result


def assert_leave_one_out_scores(result, x, ids, name=""):
    assert (result.n_valid, result.mAP) == (len(ids), pytest.approx(evaluate(x, ids).mAP)), name


def check_wrapped_shard_counts_each_query_once(comm):
    dataset = TupleDataset(np.float32([[0], [1], [3], [7], [15]]), [1, 2, 1, 2, 1])
    result = run_evaluator(comm, WrappedDataset(chainermn.scatter_dataset(dataset, comm)))
    assert (result.n_valid, result.cmc[0]) == (5, 0)


def check_any_sharding_matches_one_process(comm):
    for example_count in 2, 6, 7, 11:
        x, ids = make_examples(example_count)
        dataset = TupleDataset(x, ids)
        shard = chainermn.scatter_dataset(dataset, comm, shuffle=True, seed=1)
        start, stop = chainermn.scatter_index(example_count, comm)
        padded_indices = np.resize(np.arange(example_count), len(shard) * comm.size)
        for name, local_dataset in {
            "nested": WrappedDataset(WrappedDataset(shard)),
            "reordered": WrappedDataset(shard, is_reversed=True),
            "random": WrappedDataset(shard, noise=1e-9),
            "copied": list(shard),
            "scatter_index": TupleDataset(x[start:stop], ids[start:stop]),
            "strided": [dataset[index] for index in padded_indices[comm.rank :: comm.size]],
            "replicated": dataset,
            "replicated in another order": WrappedDataset(dataset, is_reversed=comm.rank == 1),
        }.items():
            assert_leave_one_out_scores(run_evaluator(comm, local_dataset), x, ids, name)


def check_equal_examples_in_data_set_all_count(comm):
    x, ids = make_examples(12)
    boundary = 12 // comm.size
    x[boundary], ids[boundary] = x[boundary - 1], ids[boundary - 1]
    shard = WrappedDataset(chainermn.scatter_dataset(TupleDataset(x, ids), comm))
    assert_leave_one_out_scores(run_evaluator(comm, shard), x, ids)
    rows = np.array_split(np.roll(np.arange(12), -2)[::-1], comm.size)[comm.rank]
    assert_leave_one_out_scores(run_evaluator(comm, TupleDataset(x[rows], ids[rows])), x, ids)


def check_data_set_scattered_twice_scores_leave_one_out(comm):
    x, ids = make_examples(11)
    shards = [
        chainermn.scatter_dataset(TupleDataset(x, ids), comm, shuffle=True, seed=seed)
        for seed in (1, 2)
    ]
    assert_leave_one_out_scores(run_evaluator(comm, *shards), x, ids)


def check_multi_node_evaluator_scores_all_shards(comm):
    x, ids = make_examples(11)
    iterator = SerialIterator(chainermn.scatter_dataset(TupleDataset(x, ids), comm), 2, False)
    evaluator = ReIDEvaluator(iterator, None, lambda x: x)
    report = chainermn.create_multi_node_evaluator(evaluator, comm)()
    assert report["reid/mAP"] == pytest.approx(evaluate(x, ids).mAP)


def check_invalid_trigger_on_one_rank_raises_on_all(comm):
    trigger = chainermn.extensions.MultiNodeEarlyStoppingTrigger(comm, monitor="reid/mAP")
    with tempfile.TemporaryDirectory() as directory:
        trainer = build_trainer(directory, "poor", trigger if comm.rank == 0 else None)
        chainermn.create_multi_node_evaluator(trainer.get_extension("reid"), comm)
        with pytest.raises(ValueError, match='mode="max"'):
            trainer.run()


if __name__ == "__main__":
    import chainermn  # here, so that pytest can collect this file without MPI

    communicator = chainermn.create_communicator("naive")
    for check in (
        check_wrapped_shard_counts_each_query_once,
        check_any_sharding_matches_one_process,
        check_equal_examples_in_data_set_all_count,
        check_data_set_scattered_twice_scores_leave_one_out,
        check_multi_node_evaluator_scores_all_shards,
        check_invalid_trigger_on_one_rank_raises_on_all,
    ):
        check(communicator)
    finished_ranks = communicator.gather_obj(communicator.rank)
    if communicator.rank == 0:
        print("finished", *finished_ranks)
