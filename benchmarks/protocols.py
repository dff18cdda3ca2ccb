"""Protocols and scores against the plain evaluation, and clustering against FastReID's code."""

import functools
import importlib.util
import sys
import types
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

import chainer_reid
from benchmarks import baselines, data
from benchmarks.evaluation import compute_map
from benchmarks.timing import BenchmarkCase
from chainer_reid import protocols


def build_option_case(build_options, dimensions, spread):
    split = data.make_market_split(dimensions, spread).without_junk()
    implementation = partial(chainer_reid.evaluate, **vars(split) | build_options(split))
    return BenchmarkCase(implementation, partial(compute_map, split), tolerance=None)


def build_clothes_options(mode, split):
    random = np.random.default_rng(0)
    clothes = (random.integers(3, size=len(ids)) for ids in (split.query_ids, split.gallery_ids))
    return {"protocol": protocols.ClothesChanging(*clothes, mode=mode)}


def build_list_options(split):
    matches = [np.flatnonzero(split.gallery_ids == id_) for id_ in split.query_ids]
    ignored = [x[split.gallery_cams[x] == cam] for x, cam in zip(matches, split.query_cams)]
    labels = dict.fromkeys(["query_ids", "gallery_ids", "query_cams", "gallery_cams"])
    return {"protocol": protocols.RelevanceLists(matches, ignored), **labels}


def build_sysu_options(split):
    first = min(split.query_cams.min(), split.gallery_cams.min())
    cams = {name: x - first + 1 for name, x in vars(split).items() if "cams" in name}
    return {"protocol": protocols.SYSU(), **cams}


def build_open_set_options(split):
    query_ids = np.where(split.query_ids % 4, split.query_ids, split.gallery_ids.max() + 1)
    return {"fpir": [0.01, 0.1], "query_ids": query_ids}


def build_sysu_case(gallery_count):
    """The data set's own sizes: 96 identities, with 1 or 10 images of each in each camera."""
    query_ids, gallery_ids, *cams = data.generate_labels(3803, gallery_count, 96, camera_count=4)
    labels = query_ids, gallery_ids, 3 + cams[0] % 2 * 3, np.array([1, 2, 4, 5])[cams[1]]
    split = data.generate_embeddings(labels, 2048, data.WEAK)
    implementation = partial(compute_map, split, protocol=protocols.SYSU())
    return BenchmarkCase(implementation, partial(compute_map, split), tolerance=None)


@functools.cache
def _import_fastreid_distances():
    """Import ``utils/compute_dist.py`` without its package, which needs the training libraries."""
    baselines._import_fastreid()  # downloads the wheel
    directory = baselines._CACHE_DIRECTORY
    with zipfile.ZipFile(next(directory.glob("fastreid*.whl"))) as wheel:
        for name in "compute_dist", "faiss_utils":
            path = wheel.extract(f"fastreid/utils/{name}.py", directory / "wheel")
    package = sys.modules["fastreid_utils"] = types.ModuleType("fastreid_utils")
    package.__path__ = [str(Path(path).parent)]
    return importlib.import_module("fastreid_utils.compute_dist")


def cluster_with_fastreid(embeddings):
    import torch
    from sklearn.cluster import DBSCAN

    distances = _import_fastreid_distances().compute_jaccard_distance(
        torch.from_numpy(embeddings), k1=30, k2=6, search_option=3
    )
    return DBSCAN(0.6, min_samples=4, metric="precomputed").fit_predict(distances)


def make_training_embeddings(item_count, dimensions):
    """About 17 images of each identity, as in Market-1501's training set."""
    ids = np.random.default_rng(0).integers(1, item_count // 17, item_count)
    return data.generate_embeddings((ids, ids[:0], None, None), dimensions, data.STRONG).query


def build_clustering_case(item_count, dimensions, has_dense_baseline):
    embeddings = make_training_embeddings(item_count, dimensions)
    baseline = None
    if has_dense_baseline and importlib.util.find_spec("torch"):
        baseline = partial(cluster_with_fastreid, embeddings)
    return BenchmarkCase(partial(chainer_reid.cluster_embeddings, embeddings), baseline)


OPTION_BUILDERS = {
    "clothes-changing": partial(build_clothes_options, "changed"),
    "same clothes": partial(build_clothes_options, "same"),
    "SYSU's rule": build_sysu_options,
    "relevance lists": build_list_options,
    "expected ties": lambda _: {"ties": "expected"},
    "three scores and the ranks": lambda _: {
        "scores": ["map@100", "ndcg@10", "mrr"],
        "return_ranks": True,
    },
    "open set": build_open_set_options,
    "ROC curve": lambda _: {"roc": True},
}

CASES = {
    "protocols and scores, against evaluate alone": {
        **{
            f"{name}, {quality}, {dimensions}-d": partial(
                build_option_case, build_options, dimensions, spread
            )
            for name, build_options in OPTION_BUILDERS.items()
            for quality, dimensions, spread in [
                ("strong", 128, data.STRONG),
                ("weak", 512, data.WEAK),
            ]
        },
        **{f"SYSU, 3,803 x {n:,}, 2048-d": partial(build_sysu_case, n) for n in (301, 3010)},
    },
    "clustering, against FastReID's Jaccard distance and DBSCAN": {
        "12,936 items, 2048-d": partial(build_clustering_case, 12_936, 2048, True),
        "130,000 items, 32-d": partial(build_clustering_case, 130_000, 32, False),
    },
}
