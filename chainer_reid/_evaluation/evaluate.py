"""The public entry points for scoring a split."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from chainer_reid._core.arrays import ArrayLike, use_device
from chainer_reid._core.mpi import Communicator
from chainer_reid._evaluation.aggregation import compute_result
from chainer_reid._evaluation.distributed import Shard, evaluate_shards
from chainer_reid._evaluation.inputs import build_embedding_inputs, build_matrix_inputs
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import Result
from chainer_reid._retrieval.reranking import KReciprocal
from chainer_reid.protocols.builders import Labels, Protocol


def evaluate(
    query: ArrayLike,
    query_ids: ArrayLike,
    gallery: ArrayLike = None,
    gallery_ids: ArrayLike = None,
    *,
    query_cams: ArrayLike = None,
    gallery_cams: ArrayLike = None,
    metric: str = "sqeuclidean",
    ignore_label: int | str | None = -1,
    ties: str = "worst",
    separate_cameras: bool = False,
    single_gallery_shot: bool = False,
    protocol: Protocol | Sequence[Protocol] | None = None,
    scores: Sequence[str] = (),
    fpr: float | Sequence[float] | None = None,
    fpir: float | Sequence[float] | None = None,
    roc: bool = False,
    return_ranks: bool = False,
    rerank: KReciprocal | None = None,
    comm: Any = None,
) -> Result:
    r"""Rank the gallery for every query, exactly, and score the rankings.

    A gallery item is a match if it has the query's id. One with the query's id and camera is
    ignored for that query, as on Market-1501, and so is the query itself if the gallery contains
    it. A query without a match is skipped, and counted. :class:`Result` defines the scores.

    ================== ====================================================================
    ``metric``         distance between the rows :math:`a` and :math:`b`
    ================== ====================================================================
    ``sqeuclidean``    :math:`\|a - b\|^2`
    ``euclidean``      :math:`\|a - b\|`, which gives the same ranks
    ``cosine``         :math:`1 - a \cdot b / (\|a\| \|b\|)`, or 1 if either row is zero
    ``inner_product``  :math:`-a \cdot b`
    ``hamming``        the number of differing bits, in uint8 rows from ``numpy.packbits``
    ================== ====================================================================

    Args:
        query: Embeddings, (N, D), of any real dtype. An array of NumPy, CuPy, PyTorch or another
            framework, a list of batches, or a pandas column of vectors. If this or the gallery is
            on a GPU, that GPU does the ranking.
        query_ids: (N,) integers of any size, or strings. None with
            :class:`~chainer_reid.protocols.RelevanceLists`.
        gallery: Embeddings, (M, D). A memory-mapped gallery is streamed. With None, each query is
            ranked against all the others (leave-one-out).
        gallery_ids: (M,), like ``query_ids``.
        query_cams: (N,) integers or strings. Without cameras there is no camera rule.
        gallery_cams: (M,), like ``query_cams``.
        metric: One of the distances above.
        ignore_label: Items with this id, as a number or a string, are excluded. The default is
            Market-1501's label for junk images. None excludes nothing.
        ties: ``'worst'`` ranks a match after the non-matches at its distance. ``'index'`` ranks
            the lower gallery index first. ``'expected'`` gives each score's exact mean over all
            orders of tied items (McSherry and Najork, ECIR 2008).
        separate_cameras: Whether to ignore every item from the query's camera, whatever its id.
        single_gallery_shot: Whether ``cmc`` is the curve for one random item of each gallery id,
            as on CUHK03. It is the exact expectation. The other scores use the whole gallery.
        protocol: One or a list of :mod:`chainer_reid.protocols`, applied beside the camera rule.
        scores: Names of further scores for ``result.scores``, such as ``'map@100'`` or ``'mrr'``.
        fpr: One or more false positive rates in [0, 1], each for a :class:`Threshold`.
        fpir: One or more false positive identification rates in [0, 1], each for an
            :class:`OpenSetPoint`. The queries without a match are the impostors.
        roc: Whether to compute ``result.roc``, a :class:`RocCurve`.
        return_ranks: Whether to keep the ranks of each query's matches in ``result.match_ranks``.
        rerank: A :class:`KReciprocal`, to rank by the re-ranked distance.
        comm: A ChainerMN or mpi4py communicator. Every rank passes its own shard of the queries
            and of the gallery, and gets the result of all shards joined in the order of the ranks.
            A protocol's arrays describe the rank's own shards.

    Returns:
        The scores, as a :class:`Result`.

    Raises:
        ValueError: If an input is invalid, two options cannot be combined, or no query has a
            match. NaN and infinity are invalid. So are more than :math:`2^{20}` dimensions and,
            except under ``'cosine'``, a coordinate of magnitude 1e150 or more.

    >>> result = evaluate([[0], [4], [9]], [1, 2, 3], [[1], [2.5], [6], [8], [13]], [1, 2, 1, 3, 2])
    >>> round(result.mAP, 4), float(result.cmc[0])
    (0.8444, 1.0)
    """
    communicator = None if comm is None else Communicator(comm)
    with (
        communicator.propagate_errors() if communicator else nullcontext(),
        use_device(query, gallery),
    ):
        options = EvaluationOptions(
            metric=metric,
            ignore_label=ignore_label,
            ties=ties,
            separate_cameras=separate_cameras,
            single_gallery_shot=single_gallery_shot,
            protocol=protocol,
            scores=scores,
            fpr=fpr,
            fpir=fpir,
            roc=roc,
            return_ranks=return_ranks,
            rerank=rerank,
            comm=comm,
        )
        if options.has_ids and (gallery is None) != (gallery_ids is None):
            raise ValueError("gallery and gallery_ids go together; pass both, or neither")
        if gallery is None and gallery_cams is not None:
            raise ValueError(
                "gallery_cams was given without a gallery; one set takes query_cams alone"
            )
        if communicator:
            shard = None if gallery is None else Shard(gallery, gallery_ids, gallery_cams)
            return evaluate_shards(
                communicator, Shard(query, query_ids, query_cams), shard, options
            )
        labels = Labels(query_ids, gallery_ids, query_cams, gallery_cams)
        return compute_result(build_embedding_inputs(query, gallery, labels, options))


def evaluate_distances(
    distances: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike = None,
    *,
    query_cams: ArrayLike = None,
    gallery_cams: ArrayLike = None,
    ignore_label: int | str | None = -1,
    ties: str = "worst",
    separate_cameras: bool = False,
    single_gallery_shot: bool = False,
    protocol: Protocol | Sequence[Protocol] | None = None,
    scores: Sequence[str] = (),
    fpr: float | Sequence[float] | None = None,
    fpir: float | Sequence[float] | None = None,
    roc: bool = False,
    return_ranks: bool = False,
) -> Result:
    """Score a matrix of distances, as :func:`evaluate` scores embeddings.

    A matrix that is symmetric up to rounding, with equal labels on both axes, is scored
    leave-one-out.

    Args:
        distances: (N, M) real numbers, in any container that :func:`evaluate` takes. Smaller is
            nearer, so negate similarities.
        query_ids: (N,) integers or strings, one for each row. None with
            :class:`~chainer_reid.protocols.RelevanceLists`.
        gallery_ids: (M,), one for each column. With None the matrix is (N, N), and its diagonal
            is ignored, unless the protocol is ``RelevanceLists``.
        query_cams: (N,) integers or strings. Without cameras there is no camera rule.
        gallery_cams: (M,), like ``query_cams``.
        ignore_label: Rows and columns with this id are excluded. None excludes nothing.
        ties: ``'worst'``, ``'index'`` or ``'expected'``, as in :func:`evaluate`.
        separate_cameras: Whether to ignore every item from the query's camera, whatever its id.
        single_gallery_shot: Whether ``cmc`` is the curve for one random item of each gallery id.
        protocol: One or a list of :mod:`chainer_reid.protocols`, applied beside the camera rule.
        scores: Names of further scores, which :class:`Result` lists.
        fpr: One or more false positive rates, each for a :class:`Threshold`.
        fpir: One or more false positive identification rates, each for an :class:`OpenSetPoint`.
        roc: Whether to compute ``result.roc``, a :class:`RocCurve`.
        return_ranks: Whether to keep the ranks of each query's matches in ``result.match_ranks``.

    Returns:
        The scores, as a :class:`Result`.

    Raises:
        ValueError: If an input is invalid, two options cannot be combined, or no query has a
            match. NaN and infinity are invalid, even in a pair that is ignored.

    >>> result = evaluate_distances([[1, 2, 3, 4, 5]], [1], [2, 1, 3, 4, 1])
    >>> round(result.mAP, 4), round(result.mAP_trapezoid, 4)
    (0.45, 0.2875)
    """
    options = EvaluationOptions(
        ignore_label=ignore_label,
        ties=ties,
        separate_cameras=separate_cameras,
        single_gallery_shot=single_gallery_shot,
        protocol=protocol,
        scores=scores,
        fpr=fpr,
        fpir=fpir,
        roc=roc,
        return_ranks=return_ranks,
    )
    labels = Labels(query_ids, gallery_ids, query_cams, gallery_cams)
    with use_device(distances):
        return compute_result(build_matrix_inputs(distances, labels, options))
