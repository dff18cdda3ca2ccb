"""Time the CUDA back end beside PyTorch, Chainer and an earlier release, and print Markdown."""

import argparse
import os
import re
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import chainer
import cupy
import numpy as np
import torch

import chainer_reid
from benchmarks import composed, data

SPLITS = {
    "Market-1501": partial(data.make_market_split, 512),
    "Market-1501, weak": partial(data.make_market_split, 512, data.WEAK),
    "Market-1501, 2048-d": partial(data.make_market_split, 2048),
    "MSMT17": data.make_msmt_split,
    "MSMT17, weak": partial(data.make_msmt_split, 512, data.WEAK),
}

_TIME_RERANKING = """
import chainer_reid, cupy, numpy, sys, timeit
arrays = {k: cupy.asarray(v) if v.ndim == 2 else v for k, v in numpy.load(sys.argv[1]).items()}
evaluate = lambda: chainer_reid.evaluate(**arrays, rerank=chainer_reid.KReciprocal())
print(min(timeit.repeat(evaluate, number=1, repeat=2)))
"""


@cache
def get_split(name):
    return SPLITS[name]()


def measure_time(function, repeat_count=10):
    """Return the best time in seconds, after a first call that may compile."""
    times = []
    for _ in range(repeat_count + 1):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        function()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def measure_memory(function):
    """Return the peak MiB of CuPy's pool, which frees nothing, beyond the inputs."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    function()
    return (pool.total_bytes() - before) >> 20


def evaluate_with_torch(query, query_ids, query_cams, gallery, gallery_ids, gallery_cams):
    order = torch.cdist(query, gallery).argsort(dim=1)
    same_id = gallery_ids[order] == query_ids[:, None]
    is_counted = ~(same_id & (gallery_cams[order] == query_cams[:, None]))
    hits = same_id & is_counted
    ranks = is_counted.cumsum(1, dtype=torch.int32).clamp_(min=1)
    precisions = hits.cumsum(1, dtype=torch.int32) / ranks
    return ((precisions * hits).sum(1) / hits.sum(1)).nanmean().item()


def to_tensors(split):
    return {name: torch.as_tensor(x, device="cuda") for name, x in vars(split).items()}


def time_evaluation(name):
    split = get_split(name)
    run = partial(chainer_reid.evaluate, **vars(split.map(cupy.asarray)))
    baseline = partial(evaluate_with_torch, **to_tensors(split.without_junk()))
    assert run().to_dict() == chainer_reid.evaluate(**vars(split)).to_dict()
    assert abs(run().mAP - baseline()) < 1e-4
    return measure_time(run), measure_time(baseline, 3), measure_memory(run)


def time_search(name):
    split = get_split(name).without_junk()
    run = partial(chainer_reid.search, cupy.asarray(split.query), cupy.asarray(split.gallery), 20)
    query, gallery = (to_tensors(split)[side] for side in ("query", "gallery"))
    for actual, expected in zip(run(), chainer_reid.search(split.query, split.gallery, 20)):
        np.testing.assert_array_equal(actual.get(), expected)
    baseline_time = measure_time(lambda: torch.cdist(query, gallery).topk(20, largest=False), 3)
    return measure_time(run), baseline_time, measure_memory(run)


def time_reranking(name, release):
    split, rerank = get_split(name), chainer_reid.KReciprocal()
    run = partial(chainer_reid.evaluate, **vars(split.map(cupy.asarray)), rerank=rerank)
    assert run().to_dict() == chainer_reid.evaluate(**vars(split), rerank=rerank).to_dict()
    baseline_time = None
    if release:
        np.savez(release / "split.npz", **vars(split))
        environment = os.environ | {"CHAINER_REID_NO_COMPAT": "1", "PYTHONPATH": str(release)}
        command = [sys.executable, "-c", _TIME_RERANKING, "split.npz"]
        baseline_time = float(subprocess.check_output(command, cwd=release, env=environment))
    return measure_time(run, 3), baseline_time, measure_memory(run)


def time_training_step(name, size, dimension_count):
    ids = np.arange(size, dtype=np.int32) // 4
    features = data.generate_embeddings(
        (ids, ids[:0], None, None), dimension_count, data.WEAK
    ).query
    features, labels = cupy.asarray(features), (cupy.asarray(ids),) if "loss" in name else ()
    output_gradient = cupy.ones(() if labels else (size, size), np.float32)

    def run_step(module):
        x = chainer.Variable(features)
        y = getattr(module, name)(x, *labels)
        y = y[0] if isinstance(y, tuple) else y
        y.grad = output_gradient
        y.backward()
        return x.grad

    run, baseline = partial(run_step, chainer_reid), partial(run_step, composed)
    np.testing.assert_allclose(run().get(), baseline().get(), rtol=1e-3, atol=1e-3)
    return measure_time(run, 100), measure_time(baseline, 30), measure_memory(run)


def list_cases(release):
    cases = {f"evaluate, {name}": partial(time_evaluation, name) for name in SPLITS}
    for name in "Market-1501", "MSMT17":
        cases[f"search, k = 20, {name}"] = partial(time_search, name)
        cases[f"re-ranked evaluate, {name}"] = partial(time_reranking, name, release)
    for name in "pdist", "cosine_distance", "softmargin_triplet_loss", "batch_hard_triplet_loss":
        for shape in (64, 2048), (256, 512), (1024, 512):
            cases["{}, {:,} x {:,}".format(name, *shape)] = partial(
                time_training_step, name, *shape
            )
    cases["magnet_loss, 256 x 512"] = partial(time_training_step, "magnet_loss", 256, 512)
    return cases


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match")
    parser.add_argument("--release", type=Path, help="a checkout, as re-ranking's baseline")
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}\n")
    print("| case | chainer_reid | baseline | times faster | MiB |\n|---|---|---|---|---|")
    for name, measure in list_cases(args.release and args.release.resolve()).items():
        if re.search(args.pattern, name):
            seconds, baseline, mebibytes = measure()
            compared = f"{1000 * baseline:.3g} ms | {baseline / seconds:.3g}" if baseline else " | "
            print(f"| {name} | {1000 * seconds:.3g} ms | {compared} | {mebibytes:,} |", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
