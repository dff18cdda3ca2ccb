"""The base of the metric nodes: check the types, and rank one batch."""

from __future__ import annotations

import sys
from collections.abc import Callable

import chainer
import numpy as np
from chainer.utils import type_check

from chainer_reid._backends import get_backend
from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    IndexArray,
    get_array_module,
    unwrap_variable,
)
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.validation import NonFiniteError, validate_positive_integer
from chainer_reid._distances.metrics import COSINE, SQUARED_EUCLIDEAN
from chainer_reid._distances.sources import DistanceSource, EmbeddingSource, MatrixSource
from chainer_reid._evaluation.match_ranks import iterate_bin_counts
from chainer_reid._evaluation.scores import QueryScores
from chainer_reid._evaluation.self_matches import find_own_rows
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.type_checks import (
    expect_labels,
    expect_matrix,
    squeeze_pooled,
    validate_integer_label,
)
from chainer_reid.protocols.builders import EncodedSplit, Labels, encode_split

Measure = Callable[[ArrayLike, ArrayLike], ArrayLike]

SET_NAMES = ("probe_x", "probe_y", "gallery_x", "gallery_y")


class RankingNode(chainer.FunctionNode):
    """Takes probes and their labels, then perhaps a gallery and its labels, then perhaps a mask."""

    #: The entry of the score table that the node needs, if any.
    score_name: str | None = None

    scores: QueryScores  #: of the last batch; all NaN if it ``has_diverged``
    has_diverged = False  #: whether its embeddings or distances were not finite

    def __init__(
        self,
        measure: Measure = pdist,
        k: int = 1,
        ignore_label: int | None = None,
        ignores_own_rows: bool = False,
    ) -> None:
        self._ignores_own_rows = ignores_own_rows  # the originals rank a probe against itself
        self.measure, self.ignore_label = measure, validate_integer_label(ignore_label)
        self.k = min(validate_positive_integer("k", k), sys.maxsize)
        self._metric = {id(pdist): SQUARED_EUCLIDEAN, id(cosine_distance): COSINE}.get(id(measure))

    def compute_output(self) -> ArrayLike:
        """Return the output for ``scores``."""
        raise NotImplementedError

    def get_query_scores(self) -> np.ndarray:
        (values,) = self.scores.values.values()
        return values

    def apply_to_sets(
        self,
        probe_x: ArrayLike,
        probe_y: ArrayLike,
        gallery_x: ArrayLike,
        gallery_y: ArrayLike,
        good_mask: ArrayLike = None,
    ) -> chainer.Variable:
        if (gallery_x is None) != (gallery_y is None):
            raise ValueError("gallery_x and gallery_y must both be given, or both be None")
        # A user's measure gets arrays or Variables, whichever the user passed.
        self._is_variable = [
            isinstance(x, chainer.Variable) for x in (probe_x, gallery_x) if x is not None
        ]
        # NaN is a valid result here, and debug mode would raise on it.
        with chainer.no_backprop_mode(), chainer.using_config("debug", False):
            if self._metric:
                probe_x, gallery_x = squeeze_pooled(probe_x), squeeze_pooled(gallery_x)
            gallery = () if gallery_x is None else (gallery_x, gallery_y)
            mask = () if good_mask is None else (good_mask,)
            return self.apply((probe_x, probe_y, *gallery, *mask))[0]

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        count = type_check.eval(in_types.size())
        names = SET_NAMES[: count - count % 2]
        type_check._argname(in_types, (*names, "good_mask")[:count])
        sets = [in_types[i] for i in range(0, count - 1, 2)]
        for x, y in zip(sets, in_types[1::2]):
            if self._metric:
                expect_matrix(x)
                type_check.expect(x.shape[1] > 0, x.shape[1] == sets[0].shape[1])
            else:
                type_check.expect(x.ndim >= 1)
            expect_labels(y, x)
        if count % 2:
            mask = in_types[count - 1]
            type_check.expect(mask.ndim == 2)
            type_check.expect(mask.shape[0] == sets[0].shape[0], mask.shape[1] == sets[-1].shape[0])

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        mask = inputs[-1].astype(bool, copy=False) if len(inputs) % 2 else None
        sets, labels = inputs[: len(inputs) - 1 : 2], inputs[1::2]
        names = [self.score_name.replace("@k", f"@{self.k}")] if self.score_name else []
        self.scores, self.has_diverged = QueryScores(len(sets[0]), names), False
        try:
            if len(sets[0]) and len(sets[-1]):
                self._rank_batch(sets, Labels(*labels), mask)
        except NonFiniteError:
            self.scores, self.has_diverged = QueryScores(len(sets[0]), names), True
        return (get_array_module(inputs[0]).asarray(self.compute_output()),)

    def _rank_batch(self, sets: tuple[Array, ...], labels: Labels, mask: Array | None) -> None:
        backend = get_backend(**dict(zip(("probe_x", "gallery_x"), sets)))
        split = encode_split(labels, self.ignore_label, mask=mask)
        own_indices = self._find_own_rows(backend, sets, split)
        if own_indices is not None:
            split = encode_split(
                labels, self.ignore_label, mask=mask, own_gallery_indices=own_indices
            )
        source = self._build_source(backend, sets, split, mask)
        backend.validate_source(source, allow_deferral=True)
        for batch in iterate_bin_counts(backend, source, split.rule, ties="index"):
            match_ranks = batch.compute_ranks()
            rows = split.query.get_original_indices(match_ranks.query_indices)
            self.scores.add_batch(rows, match_ranks)
        if np.isnan(self.scores.first_ranks).all():  # so no reduction has read the gallery
            backend.validate_source(source)

    def _find_own_rows(
        self, backend: Backend, sets: tuple[Array, ...], split: EncodedSplit
    ) -> IndexArray | None:
        """Return each probe's index in the gallery, if the gallery contains the probes."""
        if not (self._ignores_own_rows and len(sets) == 2 and len(split.query)):
            return None
        # A user's measure may take inputs that are not embeddings, such as indices.
        if sets[0].shape[1:] != sets[1].shape[1:] or any(x.dtype.kind != "f" for x in sets):
            return None
        probes, gallery = (
            ArrayReader("embeddings", x.reshape(len(x), -1), side.included_indices)
            for x, side in zip(sets, (split.query, split.gallery))
        )
        return find_own_rows(backend, EmbeddingSource(probes, gallery, SQUARED_EUCLIDEAN), split)

    def _build_source(
        self, backend: Backend, sets: tuple[Array, ...], split: EncodedSplit, mask: Array | None
    ) -> DistanceSource:
        xp, sides = backend.xp, (split.query, split.gallery)
        if self._metric:
            readers = [
                ArrayReader("embeddings", x, side.included_indices) for x, side in zip(sets, sides)
            ]
            return EmbeddingSource(readers[0], readers[-1], self._metric)
        if not all(x.dtype.kind != "f" or xp.isfinite(x).all() for x in sets):
            raise NonFiniteError("the embeddings are not finite")
        operands = [chainer.Variable(x) if flag else x for x, flag in zip(sets, self._is_variable)]
        # This node is replayed in a static graph, so the measure's nodes must not be recorded too.
        with chainer.using_config("schedule_func", None), chainer.no_backprop_mode():
            matrix = xp.asarray(unwrap_variable(self.measure(operands[0], operands[-1])))
        shape = len(sets[0]), len(sets[-1])
        if matrix.shape != shape:
            raise type_check.InvalidType(
                f"measure(...).shape == {shape}", f"{matrix.shape} != {shape}"
            )
        # A measure may give an ignored pair any value, such as infinity.
        if len(sets) == 1:
            matrix = xp.where(xp.eye(len(matrix), dtype=bool), 0, matrix)
        if mask is not None:
            matrix = xp.where(mask, matrix, 0)
        reader = ArrayReader("distances", matrix, split.query.included_indices)
        return MatrixSource(reader, split.gallery.included_indices)
