"""Scoring, search, re-ranking and thresholds. Each case builds a BenchmarkCase."""

from functools import partial

import numpy as np

import chainer_reid
from benchmarks import baselines, data
from benchmarks.timing import BenchmarkCase, create_temporary_directory


def compute_map(split, **options):
    return chainer_reid.evaluate(**vars(split), **options).mAP


def compare_with_fastreid(split, equal_norms=True, tolerance=1e-4, **options):
    clean = split.without_junk()
    baseline = partial(baselines.evaluate, clean, equal_norms)
    return BenchmarkCase(
        partial(compute_map, split, **options),
        baseline,
        partial(baselines.multiply, clean),
        tolerance,
    )


def build_market_case(dimensions, spread):
    return compare_with_fastreid(data.make_market_split(dimensions, spread))


def build_changed_case(change, dimensions=512, **options):
    return lambda: compare_with_fastreid(data.make_market_split(dimensions).map(change), **options)


def build_tied_case(change, dimensions):
    """The baseline orders ties at random, so its score differs by design."""
    return build_changed_case(change, dimensions, tolerance=None)


def build_matrix_case(spread):
    split = data.make_market_split(512, spread)
    clean = split.without_junk()
    labels = {name: value for name, value in vars(split).items() if "_" in name}
    distances = baselines.multiply(split)
    return BenchmarkCase(
        lambda: chainer_reid.evaluate_distances(distances, **labels).mAP,
        partial(baselines.compute_map, baselines.multiply(clean), clean),
    )


def build_ten_classes_case(dimensions, spread):
    ids, own = np.random.default_rng(0).integers(1, 11, 10_000), np.arange(10_000)
    x = data.generate_embeddings((ids, ids[:0], None, None), dimensions, spread).query
    split = data.Split(
        x, ids, own, x, ids, own
    )  # with a camera for each item, only the item itself is ignored
    return BenchmarkCase(
        lambda: chainer_reid.evaluate(x, ids).mAP,
        partial(baselines.evaluate, split),
        partial(baselines.multiply, split),
    )


def build_small_case(query_count, gallery_count, dimensions):
    return compare_with_fastreid(
        data.generate_embeddings(
            data.generate_labels(query_count, gallery_count, gallery_count // 20),
            dimensions,
            data.STRONG,
        )
    )


def build_mapped_case(gallery_count):
    split = data.generate_embeddings(
        data.generate_labels(1000, gallery_count, gallery_count // 20), 128, data.STRONG
    )
    directory = create_temporary_directory()
    np.save(f"{directory}/gallery.npy", split.gallery)
    arrays = {"query": split.query.copy(), "gallery": np.load(f"{directory}/gallery.npy", "r")}
    return BenchmarkCase(partial(compute_map, data.Split(**vars(split) | arrays)))


def build_search_case(dimensions):
    import faiss

    split = data.make_market_split(dimensions).without_junk()
    arguments = split.query, split.gallery, 20
    return BenchmarkCase(
        lambda: chainer_reid.search(*arguments)[0],
        lambda: faiss.knn(*arguments)[0],
        partial(baselines.multiply, split),
    )


def build_reranked_case(split, has_dense_baseline):
    baseline = partial(baselines.rerank, split.without_junk()) if has_dense_baseline else None
    return BenchmarkCase(partial(compute_map, split, rerank=chainer_reid.KReciprocal()), baseline)


def build_thresholds_case(dimensions, spread):
    split = data.make_market_split(dimensions, spread)
    return BenchmarkCase(
        partial(compute_map, split, fpr=[1e-4, 1e-3, 1e-2]), partial(compute_map, split)
    )


QUALITIES = {"strong": data.STRONG, "weak": data.WEAK}

CASES = {
    "evaluate, against a BLAS product and FastReID": {
        **{
            f"Market-1501, {quality}, {dimensions}-d": partial(
                build_market_case, dimensions, spread
            )
            for quality, spread in QUALITIES.items()
            for dimensions in (128, 512, 2048)
        },
        "MSMT17, strong, 512-d": lambda: compare_with_fastreid(data.make_msmt_split()),
        "10 classes, 10,000 items, strong, 128-d": partial(build_ten_classes_case, 128, 1.0),
        "10 classes, 10,000 items, weak, 512-d": partial(build_ten_classes_case, 512, 2.5),
        "64-bit codes": build_tied_case(np.sign, 64),
        "all embeddings equal": build_tied_case(np.ones_like, 512),
        "all-positive, large mean": build_changed_case(lambda x: x + 1, equal_norms=False),
        "float16": build_changed_case(np.float16),
        "float64": build_changed_case(np.float64),
        "Fortran order": build_changed_case(np.asfortranarray),
        "cosine": build_changed_case(np.asarray, metric="cosine"),
        **{
            f"{n:,} x {m:,}, {dimensions}-d": partial(build_small_case, n, m, dimensions)
            for n, m in [(100, 1000), (1, 100_000)]
            for dimensions in (128, 512)
        },
        **{
            f"mapped, 1,000 x {n:,}, 128-d": partial(build_mapped_case, n)
            for n in (1_250_000, 5_000_000)
        },
    },
    "evaluate_distances, against FastReID alone": {
        f"Market-1501's matrix, {quality}": partial(build_matrix_case, spread)
        for quality, spread in QUALITIES.items()
    },
    "search, against faiss.knn": {
        f"k = 20, {dimensions}-d": partial(build_search_case, dimensions)
        for dimensions in (128, 512, 2048)
    },
    "re-ranking, against FastReID's dense code": {
        "Market-1501, 512-d": lambda: build_reranked_case(
            data.make_market_split(512), has_dense_baseline=True
        ),
        "MSMT17, 512-d": lambda: build_reranked_case(
            data.make_msmt_split(), has_dense_baseline=False
        ),
    },
    "evaluate with three thresholds, against evaluate alone": {
        f"{quality}, {dimensions}-d": partial(build_thresholds_case, dimensions, QUALITIES[quality])
        for quality, dimensions in [("strong", 128), ("weak", 512)]
    },
}
