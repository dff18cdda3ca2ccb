"""Speed relative to NumPy's float32 product of the same arrays, and on degenerate inputs."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import chainer_reid
from benchmarks import baselines, data
from benchmarks.evaluation import compute_map
from benchmarks.timing import BenchmarkCase

_ROOT = Path(__file__).parents[1]
_OMNIGLOT_EMBEDDINGS = _ROOT / "build" / "omniglot" / "test_embeddings.npz"


def make_omniglot_split():
    """Return the example's test embeddings, ten times each with noise. The first call trains."""
    if not _OMNIGLOT_EMBEDDINGS.exists():
        images = Path(os.environ["CHAINER_REID_DATA"], "omniglot")
        command = [sys.executable, _ROOT / "examples/train_reid.py", images, "--out"]
        subprocess.run([*command, _OMNIGLOT_EMBEDDINGS.parent], check=True, stdout=sys.stderr)
    real, random = chainer_reid.load(_OMNIGLOT_EMBEDDINGS), np.random.default_rng(0)
    ids = np.unique(real.query_ids, return_inverse=True)[1]
    originals = np.tile(np.arange(len(ids)), 10)  # as cameras, so that no copy matches another
    gallery = real.query[originals]
    gallery += 0.1 * gallery.std() * random.standard_normal(gallery.shape, np.float32)
    return data.Split(real.query, ids, originals[: len(ids)], gallery, ids[originals], originals)


def make_relu_split():
    """Return non-negative rows of which about a quarter of the coordinates are not zero."""
    return data.make_market_split(2048, 0.6).map(lambda x: np.maximum(x - 0.015, 0))


def compare_with_product(make_split, run=compute_map):
    split = make_split()
    return BenchmarkCase(
        partial(run, split), partial(baselines.multiply, split.without_junk()), tolerance=None
    )


def search_top_20(split):
    return chainer_reid.search(split.query, split.gallery, 20)


def build_search_case(make_split):
    return compare_with_product(lambda: make_split().without_junk(), search_top_20)


def build_all_pairs_case(dimensions, run):
    split = data.make_market_split(dimensions).without_junk()
    items, ids = np.r_[split.query, split.gallery], np.r_[split.query_ids, split.gallery_ids]
    ids[ids == 0] = -2 - np.flatnonzero(ids == 0)  # each distractor has its own identity
    product = partial(baselines.multiply, replace(split, query=items, gallery=items))
    return BenchmarkCase(lambda: run(split, items, ids), product, tolerance=None)


def build_index_case():
    split = data.generate_embeddings(data.generate_labels(1, 200_000, 10_000), 512, data.STRONG)
    search = partial(chainer_reid.GalleryIndex(split.gallery).search, split.query, 20)
    return BenchmarkCase(search, partial(baselines.multiply, split), tolerance=None)


def build_hamming_case(bit_count):
    import faiss

    split = data.generate_embeddings(
        data.generate_labels(1000, 200_000, 10_000), bit_count, data.STRONG
    )
    query, gallery = (np.packbits(x > 0, axis=1) for x in (split.query, split.gallery))
    index = faiss.IndexBinaryFlat(bit_count)
    index.add(gallery)
    return BenchmarkCase(
        lambda: chainer_reid.search(query, gallery, 20, metric="hamming")[0],
        lambda: index.search(query, 20)[0],
    )


def build_degenerate_case(
    query_count, gallery_count, choose_ids, spread=1.0, change=None, run=compute_map
):
    random = np.random.default_rng(0)
    ids = choose_ids(random, query_count + gallery_count)
    split = data.generate_embeddings(
        (ids[:query_count], ids[query_count:], None, None), 128, spread
    )
    split = split.map(partial(change, random)) if change else split
    return BenchmarkCase(
        partial(run, split), lambda: baselines.multiply(split).argsort(), tolerance=None
    )


def choose_ordinary_ids(random, count):
    return random.integers(1, count // 20, count)


def choose_ten_classes(random, count):
    return random.integers(1, 11, count)


def choose_one_dominant_id(random, count):
    return np.where(random.random(count) < 0.98, 1, random.integers(2, 50, count))


def zero_half_of_rows(random, rows):
    return rows * (random.random((len(rows), 1)) < 0.5)


def make_rows_equal(random, rows):
    return np.ones_like(rows)


rerank = partial(compute_map, rerank=chainer_reid.KReciprocal())
_REALISTIC_SPLITS = {
    "Omniglot's real embeddings": make_omniglot_split,
    "ReLU, 2048-d": make_relu_split,
}
if "CHAINER_REID_DATA" not in os.environ:
    del _REALISTIC_SPLITS["Omniglot's real embeddings"]
_ordinary = partial(build_degenerate_case, 1200, 10_800, choose_ordinary_ids)

CASES = {
    "against the float32 product": {
        **{
            f"evaluate, {name}": partial(compare_with_product, make_split)
            for name, make_split in {
                "MSMT17, 2048-d": partial(data.make_msmt_split, 2048),
                **_REALISTIC_SPLITS,
            }.items()
        },
        **{
            f"search, {name}": partial(build_search_case, make)
            for name, make in _REALISTIC_SPLITS.items()
        },
        **{
            f"re-ranking, Market-1501, {dimensions}-d": partial(
                build_all_pairs_case, dimensions, lambda split, items, ids: rerank(split)
            )
            for dimensions in (512, 2048)
        },
        "leave-one-out, Market-1501, 512-d": partial(
            build_all_pairs_case,
            512,
            lambda split, items, ids: chainer_reid.evaluate(items, ids).mAP,
        ),
        "GalleryIndex.search, 1 x 200,000, 512-d": build_index_case,
    },
    "Hamming top-20, against faiss.IndexBinaryFlat": {
        f"1,000 x 200,000, {bits} bits": partial(build_hamming_case, bits)
        for bits in (64, 256, 1024)
    },
    "degenerate inputs at 128-d, against NumPy's product and argsort": {
        "ordinary, 1,200 x 10,800": _ordinary,
        "cosine, half of the rows zero": partial(
            _ordinary, change=zero_half_of_rows, run=partial(compute_map, metric="cosine")
        ),
        "one identity for 98 % of the items": partial(
            build_degenerate_case, 1200, 10_800, choose_one_dominant_id
        ),
        "ordinary search": partial(_ordinary, run=search_top_20),
        "search among equal rows": partial(_ordinary, change=make_rows_equal, run=search_top_20),
        "ordinary re-ranking": partial(_ordinary, run=rerank),
        "re-ranking equal rows": partial(_ordinary, change=make_rows_equal, run=rerank),
        "10 classes, 500 x 50,000": partial(build_degenerate_case, 500, 50_000, choose_ten_classes),
    },
}
