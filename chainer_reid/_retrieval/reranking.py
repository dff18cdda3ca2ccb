"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), without a dense matrix."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

import numpy as np

from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import IndexArray, to_host
from chainer_reid._core.validation import check_choice, validate_positive_integer
from chainer_reid._distances.metrics import COSINE_KERNEL, Metric
from chainer_reid._distances.sources import EmbeddingSource, RerankedSource
from chainer_reid._retrieval.jaccard import VARIANTS, compute_jaccard_vectors

#: Distances that are not normalized are screened in float32, with a margin for their bounds.
_MAX_UNNORMALIZED_DISTANCE = 1e30


@dataclass(frozen=True)
class KReciprocal:
    r"""k-reciprocal re-ranking, as the ``rerank`` option of :func:`evaluate` and :func:`search`.

    The method is from Zhong et al., "Re-ranking Person Re-identification with k-reciprocal
    Encoding" (CVPR 2017). Each item :math:`x` of the queries and the gallery gets a sparse vector
    :math:`v_x`, which weights its expanded reciprocal neighbors :math:`y` by :math:`e^{-f(x, y)}`
    and sums to 1. The re-ranked distance is

    .. math::

        (1 - \lambda) \left(1 - \frac{\sum_i \min(v_{qi}, v_{gi})}{\sum_i \max(v_{qi}, v_{gi})}
        \right) + \lambda f(q, g).

    Let :math:`d` be the metric's distance, squared for ``'euclidean'``, and :math:`m` the largest
    :math:`d` from :math:`x` to any item. The metric ``'inner_product'`` is rejected.

    ============= ============================== ===============================================
    ``variant``   neighbors, the item included   :math:`f`
    ============= ============================== ===============================================
    ``zhong``     ``k1 + 1``                     :math:`d / m`
    ``torchreid`` ``k1 + 1``                     :math:`(d / m)^2`
    ``fastreid``  ``k1``, which also limits k2   :math:`d`; in cosine weights, :math:`2d`
    ============= ============================== ===============================================

    Args:
        k1: The number of neighbors that may be reciprocal, at least 1.
        k2: The number of neighbors, itself included, over which an item's vector is averaged.
        lambda_: The weight of the original distance, from 0 to 1.
        variant: The implementation to reproduce, from the table above.

    Raises:
        ValueError: If an argument is out of range.

    >>> from chainer_reid import search
    >>> rerank = KReciprocal(k1=2, k2=1)
    >>> search([[0.0]], [[1.0], [1.2], [1.3], [-1.1], [-3.0]], 2, rerank=rerank)[1]
    array([[3, 0]])
    """

    k1: int = 20
    k2: int = 6
    lambda_: float = 0.3
    variant: str = "zhong"

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        for name in "k1", "k2":
            object.__setattr__(self, name, validate_positive_integer(name, getattr(self, name)))
        if not (isinstance(self.lambda_, numbers.Real) and 0 <= self.lambda_ <= 1):
            raise ValueError(f"lambda_ must be between 0 and 1, not {self.lambda_!r}")


def describe_reranking(rerank: KReciprocal, metric_name: str) -> str:
    settings = f"k1={rerank.k1}, k2={rerank.k2}, lambda={float(rerank.lambda_):g}"
    return f"{metric_name}, {settings}, variant={rerank.variant}"


def check_rerank(rerank: object, metric: Metric) -> None:
    if rerank is not None and not isinstance(rerank, KReciprocal):
        raise ValueError(f"rerank must be None or a KReciprocal(), not {rerank!r}")
    if rerank is not None and not metric.is_nonnegative:
        raise ValueError(
            f"rerank cannot be combined with metric={metric.name!r}, whose distances can be "
            "negative; use 'cosine'"
        )


def _bound_distances(backend: Backend, source: EmbeddingSource) -> float:
    """Return at least 1 and at least every distance, by the triangle inequality."""
    if source.metric.kernel_id == COSINE_KERNEL:
        return 2.0
    radii = []
    for reader in source.query, source.gallery:
        indices = np.arange(len(reader), dtype=np.int64)
        from_query = EmbeddingSource(source.query, reader, source.metric)
        distances = backend.compute_pair_distances(from_query, 0 * indices, indices)
        radii.append(float(to_host(distances).max()))
    if 4 * max(radii) > _MAX_UNNORMALIZED_DISTANCE:
        raise ValueError(
            f"variant='fastreid' does not normalize distances, and {max(radii):g} is too large; "
            "scale the embeddings or use metric='cosine'"
        )
    return max(1.0, 4 * max(radii))


def build_reranked_source(
    backend: Backend,
    base: EmbeddingSource,
    options: KReciprocal,
    own_gallery_indices: IndexArray | slice | None = None,
) -> RerankedSource:
    """Re-rank a validated source. ``own_gallery_indices`` locates the queries in the gallery."""
    query_count, gallery_count = base.shape
    if base.query is base.gallery:
        own_gallery_indices = slice(None)
    readers = [base.query, base.gallery] if own_gallery_indices is None else [base.gallery]
    queries = slice(query_count) if own_gallery_indices is None else own_gallery_indices
    variant = VARIANTS[options.variant]
    limit = 1.0 if variant.is_normalized else _bound_distances(backend, base)
    vectors, vector_indices, normalizers = compute_jaccard_vectors(
        backend, readers, base.metric, options.k1, options.k2, variant
    )
    return RerankedSource(
        base,
        vectors,
        query_vector_indices=vector_indices[queries],
        gallery_vector_indices=vector_indices[-gallery_count:],
        normalizers=normalizers[queries],
        weight=float(options.lambda_),
        exponent=variant.exponent,
        max_normalized_distance=limit,
    )
