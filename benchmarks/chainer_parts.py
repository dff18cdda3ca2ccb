"""Losses, distances, metric nodes and the Trainer extension."""

from functools import partial

import chainer
import numpy as np

import chainer_reid
from benchmarks import composed, data
from benchmarks.timing import BenchmarkCase


def make_batch(n, dimensions):
    ids = np.arange(n, dtype=np.int32) // 4
    return data.generate_embeddings((ids, ids, None, None), dimensions, data.WEAK)


def build_forward_and_backward_case(name, n, dimensions, input_count):
    split = make_batch(n, dimensions)
    extra = (
        (1 / dimensions**0.5,)
        if name == "huber_loss"
        else (split.query_ids,)
        if name.endswith(("_loss", "_entropy"))
        else ()
    )
    gradients = {}

    def run_step(module):
        inputs = [chainer.Variable(x) for x in (split.query, split.gallery)[:input_count]]
        y = getattr(module, name)(*inputs, *extra)
        y = y[0] if isinstance(y, tuple) else y
        if not gradients:
            gradients["y"] = np.asarray(np.random.default_rng(0).uniform(0.5, 1, y.shape), y.dtype)
        y.grad = gradients["y"]
        y.backward()
        return inputs[0].grad

    return BenchmarkCase(
        partial(run_step, chainer_reid), partial(run_step, composed), tolerance=1e-3
    )


METRICS = {
    "mean_average_precision": chainer_reid.mean_average_precision,
    "cmc": partial(chainer_reid.cmc, k=10),
    "recognition_rate_at_k": partial(chainer_reid.recognition_rate_at_k, k=5),
    "streaming_mean_cmc_at_k": lambda *sets: chainer_reid.streaming_mean_cmc_at_k(*sets, k=5)[1](),
    "streaming_mean_average_precision": lambda *sets: chainer_reid.streaming_mean_average_precision(
        *sets
    )[1](),
}


def get_arrays(split):
    return split.query, split.query_ids, split.gallery, split.gallery_ids


def build_metric_case(name, is_full_split):
    sets = get_arrays(
        data.make_market_split(512).without_junk() if is_full_split else make_batch(128, 128)
    )
    return BenchmarkCase(
        partial(METRICS[name], *map(chainer.as_variable, sets)),
        partial(chainer_reid.evaluate, *sets),
        tolerance=None,
    )


def build_extension_case():
    """The model is the identity. Its time is that of Chainer's stock loop over the same batches."""
    split = data.make_market_split(512)
    sides = (
        (split.query, split.query_ids, split.query_cams),
        (split.gallery, split.gallery_ids, split.gallery_cams),
    )
    iterators = [
        chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(*side), 256, False, False)
        for side in sides
    ]
    evaluator = chainer_reid.ReIDEvaluator(*iterators, lambda x: x)

    def loop_and_evaluate():
        for iterator in iterators:
            iterator.reset()
            for examples in iterator:
                chainer.dataset.concat_examples([example[0] for example in examples])
        return chainer_reid.evaluate(**vars(split)).mAP

    return BenchmarkCase(lambda: evaluator()["reid/mAP"], loop_and_evaluate)


NODES = {
    "softmargin_triplet_loss": ("softmargin_triplet_loss", 1),
    "batch_hard_triplet_loss": ("batch_hard_triplet_loss", 1),
    "magnet_loss": ("magnet_loss", 1),
    "smoothed_cross_entropy": ("smoothed_cross_entropy", 1),
    "pdist(a)": ("pdist", 1),
    "pdist(a, b)": ("pdist", 2),
    "cosine_distance(a)": ("cosine_distance", 1),
    "cosine_distance(a, b)": ("cosine_distance", 2),
    "huber_loss": ("huber_loss", 2),
}

CASES = {
    "forward and backward, against chainer.functions": {
        f"{label}, {n:,} x {dimensions}": partial(
            build_forward_and_backward_case, name, n, dimensions, input_count
        )
        for label, (name, input_count) in NODES.items()
        for n, dimensions in [(128, 128), (1024, 512)]
    },
    "Chainer's interfaces, against evaluate": {
        **{
            f"{name}, Market-1501": partial(build_metric_case, name, is_full_split=True)
            for name in METRICS
        },
        **{
            f"{name}, 128 x 128": partial(build_metric_case, name, is_full_split=False)
            for name in METRICS
        },
        "ReIDEvaluator, both with the batch loop": build_extension_case,
    },
}
