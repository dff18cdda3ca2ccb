"""Users' arrays, validated once and turned into a source of distances and a pair rule."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainer_reid._backends import get_backend
from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import ArrayLike, IndexArray
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.validation import NoMatchError, as_embeddings, as_matrix, check_length
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import DistanceSource, EmbeddingSource, MatrixSource
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.self_matches import find_own_columns, find_own_rows
from chainer_reid._retrieval.reranking import build_reranked_source
from chainer_reid.protocols.builders import EncodedSplit, Labels, encode_split


class EvaluationInputs(NamedTuple):
    """Build and use it inside ``use_device`` of the user's arrays."""

    backend: Backend
    source: DistanceSource
    split: EncodedSplit
    options: EvaluationOptions


def encode_labels(
    labels: Labels, options: EvaluationOptions, own_gallery_indices: IndexArray | None = None
) -> EncodedSplit:
    return encode_split(
        labels,
        options.ignore_label,
        separate_cameras=bool(options.separate_cameras),
        protocols=options.protocols,
        own_gallery_indices=own_gallery_indices,
    )


def fill_ids(
    labels: Labels, options: EvaluationOptions, query_count: int, gallery_count: int | None
) -> Labels:
    """Where lists define the matches, give each item its own id. None means no gallery."""
    if options.has_ids:
        if labels.query_ids is None:
            raise ValueError(
                "query_ids must have shape (items,); None needs protocols.RelevanceLists"
            )
        return labels
    if labels.query_ids is not None or labels.gallery_ids is not None:
        raise ValueError(
            "protocols.RelevanceLists defines the matches; pass None for query_ids and gallery_ids"
        )
    gallery_ids = None if gallery_count is None else query_count + np.arange(gallery_count)
    return labels._replace(query_ids=np.arange(query_count), gallery_ids=gallery_ids)


def check_positives_exist(split: EncodedSplit) -> None:
    """Raise, with the cause, if the labels alone show that no query can have a match."""
    positive_counts = split.rule.count_positives()
    if not len(split.query):
        raise NoMatchError("query_ids contains only ignore_label, so there is no query to score")
    if split.rule.has_positive_lists:
        if not positive_counts.any():
            raise NoMatchError(f"no query has a match under the protocol ({split.description})")
        return
    if split.is_leave_one_out and positive_counts.max() < 2:
        raise NoMatchError(
            "no query has a match: the queries are ranked against each other, and every identity "
            "in query_ids occurs only once"
        )
    if not positive_counts.any():
        raise NoMatchError(
            "no query has a match: no identity in query_ids is in the gallery; "
            "check that query_ids and gallery_ids use the same numbering"
        )


def _encode_for_shape(
    labels: Labels,
    options: EvaluationOptions,
    query_size: tuple[int, str],
    gallery_size: tuple[int, str],
    needs_match: bool,
) -> EncodedSplit:
    """Each size is the required number of labels, and its description for an error message."""
    split = encode_labels(labels, options)
    check_length("query_ids", split.query.original_ids, *query_size)
    check_length("gallery_ids", split.gallery.original_ids, *gallery_size)
    if needs_match or not (len(split.query) and len(split.gallery)):
        check_positives_exist(split)
    return split


def _ignore_own_items(
    labels: Labels, options: EvaluationOptions, own_gallery_indices: IndexArray, needs_match: bool
) -> EncodedSplit:
    split = encode_labels(labels, options, own_gallery_indices)
    split = replace(split, is_leave_one_out=len(split.query) == len(split.gallery))
    if needs_match:
        check_positives_exist(split)
    return split


def build_embedding_inputs(
    query: ArrayLike,
    gallery: ArrayLike,
    labels: Labels,
    options: EvaluationOptions,
    needs_match: bool = True,
) -> EvaluationInputs:
    """With ``needs_match=False``, as for a search, a split without any match is valid."""
    has_gallery = gallery is not None
    query, gallery = as_embeddings(query, gallery)
    labels = fill_ids(labels, options, len(query), len(gallery) if has_gallery else None)
    backend = get_backend(query=query, gallery=gallery)
    split = _encode_for_shape(
        labels,
        options,
        (len(query), f"query has {len(query)} rows"),
        (len(gallery), f"gallery has {len(gallery)} rows"),
        needs_match,
    )
    gallery_reader = query_reader = ArrayReader("query", query, split.query.included_indices)
    if not split.is_leave_one_out:
        gallery_reader = ArrayReader("gallery", gallery, split.gallery.included_indices)
    source = EmbeddingSource(query_reader, gallery_reader, METRICS[options.metric])
    backend.validate_source(source, allow_deferral=options.rerank is None)
    own_indices = None if split.is_leave_one_out else find_own_rows(backend, source, split)
    if own_indices is not None:
        split = _ignore_own_items(labels, options, own_indices, needs_match)
    if options.rerank is None:
        return EvaluationInputs(backend, source, split, options)
    reranked = build_reranked_source(backend, source, options.rerank, own_indices)
    return EvaluationInputs(backend, reranked, split, options)


def build_matrix_inputs(
    distances: ArrayLike, labels: Labels, options: EvaluationOptions, needs_match: bool = True
) -> EvaluationInputs:
    matrix = as_matrix("distances", distances, "(queries, gallery items)")
    row_count, column_count = matrix.shape
    labels = fill_ids(labels, options, row_count, column_count)
    if labels.gallery_ids is None and row_count != column_count:
        raise ValueError(
            f"without gallery_ids, distances must be square, but its shape is {matrix.shape}"
        )
    backend = get_backend(distances=matrix)
    split = _encode_for_shape(
        labels,
        options,
        (row_count, f"distances has {row_count} rows"),
        (column_count, f"distances has {column_count} columns"),
        needs_match,
    )
    reader = ArrayReader("distances", matrix, split.query.included_indices)
    source = MatrixSource(reader, split.gallery.included_indices)
    backend.validate_source(source)
    own_indices = None if split.is_leave_one_out else find_own_columns(backend, source, split)
    if own_indices is not None:
        split = _ignore_own_items(labels, options, own_indices, needs_match)
    return EvaluationInputs(backend, source, split, options)
