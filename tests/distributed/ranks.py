"""The checks that every MPI rank runs. test_mpi.py starts them."""

from contextlib import nullcontext
from unittest import mock

import chainer
import chainermn
import numpy as np
import pytest
from mpi4py import MPI

from chainer_reid import KReciprocal, ReIDEvaluator, evaluate
from chainer_reid._backends.cpu.backend import CpuBackend
from chainer_reid._evaluation import distributed
from tests.strategies import make_clustered_split, override_tuning

world = MPI.COMM_WORLD


def get_local_shard(random, arrays):
    """Return this rank's part of each array. Parts are uneven, and often empty."""
    item_count = len(next(iter(arrays.values())))
    boundaries = [
        0,
        *np.sort(
            random.integers(-item_count // 2, item_count + item_count // 2, world.size - 1).clip(
                0, item_count
            )
        ),
        item_count,
    ]
    return {
        name: array[boundaries[world.rank] : boundaries[world.rank + 1]]
        for name, array in arrays.items()
    }


def check_every_rank_gets_the_single_process_result():
    communicators = [world, chainermn.create_communicator("naive")]
    for seed in range(120):
        random = np.random.default_rng(seed)
        query, query_ids, gallery, gallery_ids = make_clustered_split(
            40, 90, 3, id_count=9, seed=seed
        )
        kind = random.choice([int, str])
        sides = [
            {
                side: x.round(),
                f"{side}_ids": (ids - 1).astype(kind),
                f"{side}_cams": random.integers(3, size=len(x)).astype(kind),
            }
            for side, x, ids in [("query", query, query_ids), ("gallery", gallery, gallery_ids)][
                : random.integers(1, 3)
            ]
        ]
        options = {
            "metric": str(random.choice(["euclidean", "cosine"])),
            "ties": str(random.choice(["worst", "index"])),
        }
        if random.integers(2):
            options["separate_cameras"] = bool(random.integers(2))
        else:
            sides = [dict(list(side.items())[:2]) for side in sides]
        expected = evaluate(**sides[0] | sides[-1], **options)
        local_shard = {
            name: part for side in sides for name, part in get_local_shard(random, side).items()
        }
        if seed % 3 == 0:
            local_shard = {name: part.tolist() for name, part in local_shard.items()}
        small_tuning = {
            "BATCH_COUNTERS": 99,
            "MAX_ALLGATHER_ELEMENTS": 20,
            "MAX_UNSCREENED_COST": 0,
            "TILE_COLUMNS": 16,
        }
        with override_tuning(**small_tuning if random.integers(2) else {}):
            result = evaluate(**local_shard, **options, comm=communicators[seed % 2])
        assert result.to_dict() == expected.to_dict(), seed


def check_invalid_input_on_one_rank_raises_on_all():
    valid_arguments = dict(
        zip(
            ["query", "query_ids", "gallery", "gallery_ids"],
            make_clustered_split(9, 50, id_count=3),
        )
    )
    changes_by_message = {
        "gallery has NaN": {"gallery": valid_arguments["gallery"] * np.nan},
        "query_ids has 1 entries": {"query_ids": [1]},
        "dimensions": {
            "query": valid_arguments["query"][:, :3],
            "gallery": valid_arguments["gallery"][:, :3],
        },
        "contains strings": {"gallery_ids": valid_arguments["gallery_ids"].astype(str)},
        "query_ids on rank 1 contains strings": {
            "query_ids": valid_arguments["query_ids"].astype(str)
        },
        "has no cameras": {
            "query_cams": valid_arguments["query_ids"],
            "gallery_cams": valid_arguments["gallery_ids"],
        },
        "all or none a gallery": {"gallery": None, "gallery_ids": None},
        "go together": {"gallery_ids": None},
        "same options": {"metric": "cosine"},
        "metric must be": {"metric": "l2"},
        "rerank cannot be combined with comm": {"rerank": KReciprocal()},
        "fpr cannot be combined with comm": {"fpr": 0.1},
        "single_gallery_shot cannot be combined": {"single_gallery_shot": True},
    }
    for message, change in changes_by_message.items():
        with pytest.raises(ValueError, match=message):
            evaluate(**valid_arguments | (change if world.rank == 1 else {}), comm=world)
    with pytest.raises(ValueError, match="no identity in query_ids is in the gallery"):
        evaluate(**valid_arguments | {"query_ids": valid_arguments["query_ids"] + 9}, comm=world)
    with pytest.raises(ValueError, match="query is empty on every rank"):
        evaluate([], [], comm=world)


def check_memory_error_at_any_stage_raises_on_all():
    split = make_clustered_split(9, 50, id_count=3, seed=world.rank)
    expected = evaluate(*split, comm=world).mAP
    stages = [
        (distributed, "as_matrix"),
        (distributed, "encode_labels"),
        (CpuBackend, "_create_rows"),
        (CpuBackend, "sort_matches"),
        (CpuBackend, "count_non_matches"),
        (distributed.ResultBuilder, "build_result"),
    ]
    for failing_rank in 0, world.size - 1:
        for owner, name in stages:
            patch = mock.patch.object(owner, name, side_effect=MemoryError(name))
            with (
                patch if world.rank == failing_rank else nullcontext(),
                pytest.raises(MemoryError, match=f"on rank {failing_rank}: {name}"),
            ):
                evaluate(*split, comm=world)
            assert evaluate(*split, comm=world).mAP == expected  # no message is left pending


def check_gallery_equal_to_queries_scores_leave_one_out():
    rows, ids, _, _ = make_clustered_split(40, 0, id_count=5, noise=9)
    shard = [np.array_split(x, world.size)[world.rank] for x in (rows, ids)]
    assert evaluate(*shard, *shard, comm=world).to_dict() == evaluate(rows, ids).to_dict()


def make_test_iterator(dataset):
    return chainer.iterators.SerialIterator(dataset, 4, repeat=False)


def check_evaluator_counts_repeated_examples_once():
    comm = chainermn.create_communicator("naive")
    for query_count in 1, 2, 25, 30:
        query, query_ids, gallery, gallery_ids = make_clustered_split(
            query_count, 47, id_count=5, noise=3
        )
        sets = [
            chainer.datasets.TupleDataset(x, ids.astype(str))
            for x, ids in ((query, query_ids), (gallery, gallery_ids))
        ]
        for force_equal_length in True, False:
            shards = [
                chainermn.scatter_dataset(
                    s, comm, shuffle=True, seed=1, force_equal_length=force_equal_length
                )
                for s in sets
            ]
            shards[1] = chainer.datasets.TransformDataset(shards[1], lambda example: example)
            with_gallery = ReIDEvaluator(*map(make_test_iterator, shards), lambda x: x, comm=comm)()
            leave_one_out = ReIDEvaluator(
                make_test_iterator(shards[1]), None, lambda x: x, comm=comm
            )()
            assert with_gallery["reid/mAP"] == evaluate(query, query_ids, gallery, gallery_ids).mAP
            assert leave_one_out["reid/mAP"] == evaluate(gallery, gallery_ids).mAP


def check_equal_ranges_of_different_data_sets_are_not_repeats():
    parts = [
        make_clustered_split(20, 0, id_count=3, noise=3, seed=rank)[:2]
        for rank in range(world.size)
    ]
    local_shard = chainer.datasets.SubDataset(
        chainer.datasets.TupleDataset(*parts[world.rank]), 0, 20
    )
    expected = evaluate(*map(np.concatenate, zip(*parts))).mAP
    assert (
        ReIDEvaluator(make_test_iterator(local_shard), None, lambda x: x, comm=world)()["reid/mAP"]
        == expected
    )


def check_model_failure_on_one_rank_reaches_all():
    batches = make_test_iterator(
        chainer.datasets.TupleDataset(*make_clustered_split(20, 0, id_count=3)[:2])
    )
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert np.isnan(
            ReIDEvaluator(batches, None, lambda x: x * (np.nan if world.rank else 1), comm=world)()[
                "reid/mAP"
            ]
        )
    with pytest.raises(RuntimeError, match="on rank 1: ZeroDivisionError"):
        ReIDEvaluator(batches, None, lambda x: x * (1 / (world.rank - 1)), comm=world)()


if __name__ == "__main__":
    # Every function in this list must exist, so a rename cannot disable a check.
    for check in (
        check_every_rank_gets_the_single_process_result,
        check_invalid_input_on_one_rank_raises_on_all,
        check_memory_error_at_any_stage_raises_on_all,
        check_gallery_equal_to_queries_scores_leave_one_out,
        check_evaluator_counts_repeated_examples_once,
        check_equal_ranges_of_different_data_sets_are_not_repeats,
        check_model_failure_on_one_rank_reaches_all,
    ):
        check()
    finished = world.gather(world.rank)
    if world.rank == 0:
        print("finished", *finished)
