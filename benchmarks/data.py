"""Seeded embeddings on the labels of the public benchmarks."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import chainer_reid

#: The spread of an identity's images that gives an mAP near 0.85, and near 0.2, on Market-1501.
STRONG, WEAK = 0.7, 1.16

_INTRINSIC_DIMENSIONS = 32


@dataclass(frozen=True)
class Split:
    query: np.ndarray
    query_ids: np.ndarray
    query_cams: np.ndarray
    gallery: np.ndarray
    gallery_ids: np.ndarray
    gallery_cams: np.ndarray

    def map(self, change):
        return replace(self, query=change(self.query), gallery=change(self.gallery))

    def without_junk(self):
        kept = self.gallery_ids != -1
        return replace(
            self, **{name: array[kept] for name, array in vars(self).items() if "gallery" in name}
        )


def generate_labels(query_count, gallery_count, id_count, camera_count=6, junk_count=0):
    random = np.random.default_rng(0)
    gallery_ids = np.sort(
        np.r_[np.full(junk_count, -1), random.integers(1, id_count + 1, gallery_count)]
    )
    query_ids = np.sort(random.choice(gallery_ids[junk_count:], query_count))
    return (
        query_ids,
        gallery_ids,
        *(random.integers(camera_count, size=len(x)) for x in (query_ids, gallery_ids)),
    )


def _load_labels(directory, *sizes):
    if "CHAINER_REID_DATA" not in os.environ:
        return generate_labels(*sizes)
    return chainer_reid.load(Path(os.environ["CHAINER_REID_DATA"], directory)).labels()


def generate_embeddings(labels, dimensions, spread, distractors=False):
    """Place identities and their images in a few dimensions, and turn those into unit vectors."""
    query_ids, gallery_ids, query_cams, gallery_cams = labels
    ids, random = np.r_[query_ids, gallery_ids], np.random.default_rng(1)
    latent = random.standard_normal((ids.max() + 2, _INTRINSIC_DIMENSIONS), np.float32)[ids]
    is_unique = ids <= (0 if distractors else -1)  # each shows someone else
    latent[is_unique] = random.standard_normal(latent[is_unique].shape)
    latent += spread * random.standard_normal(latent.shape, np.float32)
    axes = np.linalg.qr(random.standard_normal((dimensions, _INTRINSIC_DIMENSIONS)))[0]
    values = latent @ axes.T.astype(np.float32)
    values += dimensions**-0.5 * random.standard_normal(values.shape, np.float32)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    n = len(query_ids)
    return Split(values[:n], query_ids, query_cams, values[n:], gallery_ids, gallery_cams)


def make_market_split(dimensions, spread=STRONG):
    return generate_embeddings(
        _load_labels("market1501_mat_labels", 3368, 15913, 750, 6, 3819),
        dimensions,
        spread,
        distractors=True,
    )


def make_msmt_split(dimensions=512, spread=STRONG):
    return generate_embeddings(
        _load_labels("msmt17_lists", 11659, 82161, 3060, 15), dimensions, spread
    )
