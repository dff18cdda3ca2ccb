"""The checks that every MPI rank runs. test_training.py starts them."""

import numpy as np
import pytest

from chainer_reid import EmbeddingAccumulator, evaluate
from chainer_reid.protocols import SYSU, ClothesChanging, IgnoreEqual, RandomGallery, RelevanceLists
from tests.protocols import dense
from tests.strategies import override_tuning

#: Each maps the query keys, the gallery keys and the relevance lists to options.
OPTION_BUILDERS = [
    lambda *keys, lists: {"protocol": ClothesChanging(*keys), "ties": "expected", "fpir": [0, 0.4]},
    lambda *keys, lists: {"protocol": ClothesChanging(*keys, mode="same"), "return_ranks": True},
    lambda *keys, lists: {"protocol": [SYSU(), IgnoreEqual(*keys)], "ties": "index"},
    lambda *keys, lists: {"protocol": [SYSU(), RandomGallery(3)]},
    lambda *keys, lists: {
        "protocol": RelevanceLists(*lists),
        "query_ids": None,
        "gallery_ids": None,
    },
]


def check_protocols_equal_single_process(comm):
    for seed in range(40):
        random = np.random.default_rng(seed)
        split, shard, keys = dense.make_tied_split(random, 30), {}, {}
        split["query_ids"][:4] = range(90, 94)
        lists = random.integers(30, size=(2, 30, 4))
        sides = ["query", "gallery"][: 1 + seed % 2]
        split = {name: x for name, x in split.items() if name.split("_")[0] in sides}
        rows = {}
        for side in sides:
            count = len(split[side])
            bounds = [
                0,
                *np.sort(random.integers(-9, count + 9, comm.size - 1).clip(0, count)),
                count,
            ]
            rows[side] = slice(*bounds[comm.rank : comm.rank + 2])
            keys[side] = random.choice(list("ab"), count)
            shard |= {name: x[rows[side]] for name, x in split.items() if side in name}
        build_options = OPTION_BUILDERS[seed % len(OPTION_BUILDERS)]
        expected = evaluate(**split | build_options(*keys.values(), lists=lists), scores="mrr")
        options = build_options(*(keys[x][rows[x]] for x in sides), lists=lists[:, rows["query"]])
        with override_tuning(MAX_ALLGATHER_ELEMENTS=20 if seed % 3 else 1 << 20):
            result = evaluate(**shard | options, scores="mrr", comm=comm)
        assert result.to_dict() == expected.to_dict(), seed


def check_invalid_protocol_on_one_rank_raises_on_all(comm):
    valid = IgnoreEqual([1, 2])
    for message, protocol in [("same options", None), ("has 3 entries", IgnoreEqual([1, 2, 3]))]:
        with pytest.raises(ValueError, match=message):
            evaluate([[0], [1]], [1, 1], protocol=protocol if comm.rank else valid, comm=comm)


def check_padded_shards_count_once(comm):
    import chainer
    import chainermn

    from chainer_reid import ReIDEvaluator

    random = np.random.default_rng(0)
    x, ids, clothes = random.normal(size=(25, 3)), *random.integers(3, size=(2, 25))
    rows = np.resize(np.arange(25), 27)[comm.rank :: comm.size]
    accumulator = EmbeddingAccumulator(comm=comm)
    accumulator.update(x[rows], ids[rows], indices=rows)
    assert accumulator.compute().summary() == evaluate(x, ids).summary()

    dataset = chainer.datasets.TupleDataset(x, ids, clothes)
    shard = chainermn.scatter_dataset(
        dataset, chainermn.create_communicator("naive"), shuffle=True, seed=0
    )
    protocol = ClothesChanging([example[2] for example in shard])
    examples = chainer.datasets.TransformDataset(shard, lambda example: example[:2])
    batches = chainer.iterators.SerialIterator(examples, 4, repeat=False)
    report = ReIDEvaluator(batches, None, lambda x: x, protocol=protocol, comm=comm)()
    assert report["reid/mAP"] == evaluate(x, ids, protocol=ClothesChanging(clothes)).mAP


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD

    check_protocols_equal_single_process(COMM_WORLD)
    check_invalid_protocol_on_one_rank_raises_on_all(COMM_WORLD)
    check_padded_shards_count_once(COMM_WORLD)
    if COMM_WORLD.allreduce(1) == 3 and COMM_WORLD.rank == 0:
        print("all ranks finished")
