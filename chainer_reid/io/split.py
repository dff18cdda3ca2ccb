"""The arrays of one split, kept together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_reid._core.arrays import ArrayLike, use_device
from chainer_reid._core.labels import as_labels
from chainer_reid._core.validation import check_choice, check_length
from chainer_reid._evaluation.aggregation import compute_result
from chainer_reid._evaluation.inputs import (
    EvaluationInputs,
    build_embedding_inputs,
    build_matrix_inputs,
)
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import Result
from chainer_reid.io.image_paths import are_paths, find_shared_images
from chainer_reid.protocols import ClothesChanging, IgnoreEqual
from chainer_reid.protocols.builders import Labels

if TYPE_CHECKING:
    from chainer_reid._evaluation.analysis import Analysis
    from chainer_reid.io.fields import FieldUsage


@dataclass(frozen=True, eq=False)
class Split:
    """The arrays of one split, as :func:`load` returns them. An absent array is None.

    There are N queries and M gallery items, with D dimensions. Without a gallery, the queries are
    ranked against each other, leave-one-out.

    Attributes:
        query: The queries' embeddings, (N, D).
        query_ids: The queries' identities, integers or strings, (N,).
        gallery: The gallery's embeddings, (M, D).
        gallery_ids: The gallery's identities, (M,).
        query_cams: The queries' cameras, (N,).
        gallery_cams: The gallery's cameras, (M,).
        distances: A matrix, (N, M). If present, it is scored instead of the embeddings.
        query_names: The queries' image names or paths, (N,).
        gallery_names: The gallery's image names or paths, (M,).
        train_ids: The training set's identities, for :func:`check_split`.
        sources: The paths of the files that were read. A report never overwrites one.
        found: The fields of those files as one string, for error messages.
        usage: One named tuple ``(file, field, role, note)`` for each key, column and group of
            skipped rows. ``role`` is None if the field is unused.
        query_rows: Each query's row index in its file, (N,). None if no row was skipped.
        gallery_rows: The same for the gallery, (M,).
        image_keys: Two integer arrays, (N,) and (M,), that are equal for one image. None if no
            image is on both sides.
        query_clothes: The queries' clothes, (N,). They select the clothes-changing protocol.
        gallery_clothes: The gallery's clothes, (M,).
        query_keys: Labels such as the video, (N,). A pair with equal keys is ignored.
        gallery_keys: The same for the gallery, (M,).
        key_name: The name of those keys in ``Result.protocol``.
        query_image_directory: The directory that contains the images of ``query_names``. A report
            reads its images there by default.
        gallery_image_directory: The same for ``gallery_names``.

    >>> Split(query=[[0], [1], [5]], query_ids=[1, 1, 2]).evaluate().mAP
    1.0
    """

    query: ArrayLike = None
    query_ids: ArrayLike = None
    gallery: ArrayLike = None
    gallery_ids: ArrayLike = None
    query_cams: ArrayLike = None
    gallery_cams: ArrayLike = None
    distances: ArrayLike = None
    query_names: ArrayLike = None
    gallery_names: ArrayLike = None
    train_ids: ArrayLike = None
    sources: tuple[Path, ...] = ()
    found: str = "nothing"
    usage: tuple[FieldUsage, ...] = ()
    query_rows: np.ndarray | None = None
    gallery_rows: np.ndarray | None = None
    image_keys: tuple[np.ndarray, np.ndarray] | None = None
    query_clothes: ArrayLike = None
    gallery_clothes: ArrayLike = None
    query_keys: ArrayLike = None
    gallery_keys: ArrayLike = None
    key_name: str = "key"
    query_image_directory: str | None = None
    gallery_image_directory: str | None = None

    @property
    def has_gallery(self) -> bool:
        """False if the queries are ranked against each other."""
        if self.distances is not None and self.query_ids is None:  # relevance lists
            return True
        return self.gallery is not None or self.gallery_ids is not None

    def get_file_rows(self, side: str, indices: np.ndarray) -> np.ndarray:
        """Convert indices of items to row indices of their file, in which some may be skipped.

        Args:
            side: ``'query'`` or ``'gallery'``.
            indices: An integer array of any shape, with indices into that side's arrays.

        Returns:
            An array of the same shape.

        Raises:
            ValueError: If ``side`` is neither of the two.

        >>> import numpy as np
        >>> Split(query_rows=np.array([2, 5, 7])).get_file_rows("query", np.array([1])).tolist()
        [5]
        """
        check_choice("side", side, ("query", "gallery"))
        rows = getattr(self, f"{side}_rows")
        return indices if rows is None else rows[indices]

    def require(self, *fields: str) -> None:
        """Check that arrays are present.

        Args:
            *fields: Names of attributes, such as ``'query_cams'``.

        Raises:
            ValueError: If one of them is None. The message lists the fields of the input files.

        >>> Split(query=[[0], [1]]).require("query", "query_ids")
        Traceback (most recent call last):
        ValueError: query_ids not found; ...
        """
        missing = [field for field in fields if getattr(self, field) is None]
        if not missing:
            return
        remedy = f"give a field that role with --field {missing[0]}=NAME"
        side, _, kind = missing[0].partition("_")
        if kind == "ids" and getattr(self, f"{side}_image_directory", None):
            remedy = (
                "the images are unlabeled, so embed one directory per identity, or pass "
                f"--{side}-ids with a table of path and id"
            )
        raise ValueError(f"{' and '.join(missing)} not found; the input has {self.found}; {remedy}")

    def labels(self) -> Labels:
        """Return the ids and cameras of both sides.

        Returns:
            The named tuple ``(query_ids, gallery_ids, query_cams, gallery_cams)``.

        Raises:
            ValueError: If a side has no ids.

        >>> Split(query_ids=[1, 2], gallery_ids=[2, 2, 1]).labels().gallery_ids
        [2, 2, 1]
        """
        self.require("query_ids")
        if any(x is not None for x in (self.gallery, self.gallery_cams, self.gallery_names)):
            self.require("gallery_ids")
        return Labels(self.query_ids, self.gallery_ids, self.query_cams, self.gallery_cams)

    def evaluate(self, **options: Any) -> Result:
        """Score the distances, or else the embeddings.

        A query's own image in the gallery is ignored, and so is a pair with equal keys. Clothes
        select ``ClothesChanging(mode='changed')``, unless ``protocol`` has a ``ClothesChanging``.

        Args:
            **options: The keyword arguments of :func:`chainer_reid.evaluate`, except the labels
                and ``comm``. Distances take no ``metric`` and no ``rerank``.

        Returns:
            The scores, as a :class:`Result`.

        Raises:
            ValueError: If a required array is absent, if an array or an option is invalid, or if
                no query has a match.

        >>> Split(query=[[0], [1], [3], [9]], query_ids=[1, 1, 2, 2]).evaluate().cmc[:3].tolist()
        [0.75, 0.75, 1.0]
        """
        with use_device(self.query, self.gallery, self.distances):
            return compute_result(self._build_inputs(options))

    def analyse(self, **options: Any) -> Analysis:
        """Score the split, and compute what :func:`write_report` and the plots show.

        It takes several further passes over all pairs.

        Args:
            **options: As in :meth:`evaluate`.

        Returns:
            A named tuple with these fields.

            - ``result``: the :class:`Result` that :meth:`evaluate` returns.
            - ``histograms``: the distances of matches and non-matches, for :func:`plot_distances`.
            - ``worst``: the rankings of up to 8 queries with the lowest average precision. Each
              has the index of its ``query``, the indices of the 10 nearest ``items``, their
              ``is_match`` flags, the ``nearest_match`` and its ``nearest_match_rank``.
            - ``roc``: a :class:`RocCurve`, or None if there is no non-match.
            - ``cameras``: the scores for :func:`plot_camera_pairs`, or None if there are no
              cameras or more than 256.

        Raises:
            ValueError: As in :meth:`evaluate`.

        >>> worst = Split(query=[[0], [1], [3], [9]], query_ids=[1, 1, 2, 2]).analyse().worst[0]
        >>> worst.query, worst.items, worst.nearest_match_rank
        (2, [1, 0, 3], 3)
        """
        from chainer_reid._evaluation.analysis import analyse

        with use_device(self.query, self.gallery, self.distances):
            return analyse(self._build_inputs(options))

    def search(self, k: int, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's nearest items among the pairs that :meth:`evaluate` does not ignore.

        It needs ids. For unlabeled embeddings, use :func:`chainer_reid.search`.

        Args:
            k: The number of items per query, at least 1.
            **options: As in :meth:`evaluate`.

        Returns:
            The distances and the gallery indices, nearest first, as two NumPy arrays of shape
            (N, at most k). A query with fewer items ends with infinity and -1.

        Raises:
            ValueError: If a required array is absent, or an array or an option is invalid.

        >>> split = Split(query=[[0]], query_ids=[1], gallery=[[1], [2]], gallery_ids=[-1, 1])
        >>> split.search(1)[1].tolist()
        [[1]]
        """
        from chainer_reid._evaluation.analysis import search_split

        with use_device(self.query, self.gallery, self.distances):
            return search_split(self._build_inputs(options, needs_match=False), k)

    def _find_image_keys(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.query_ids is None or self.gallery_ids is None:
            return None
        if self.image_keys is not None or self.query_names is None or self.gallery_names is None:
            return self.image_keys
        sides = []
        for side in "query", "gallery":
            names = {kind: f"{side}_{kind}" for kind in ("ids", "cams", "names")}
            arrays = {
                kind: as_labels(name, getattr(self, name))
                for kind, name in names.items()
                if getattr(self, name) is not None
            }
            id_count = len(arrays["ids"])
            for kind, values in arrays.items():
                check_length(names[kind], values, id_count, f"{side}_ids has {id_count}")
            sides.append(arrays)
        has_paths = all(are_paths(arrays["names"].astype(str, copy=False)) for arrays in sides)
        return find_shared_images(*sides) if has_paths else None

    def _build_options(self, options: dict[str, Any]) -> EvaluationOptions:
        if options.get("comm") is not None:
            raise ValueError("comm is an option of chainer_reid.evaluate only")
        validated = EvaluationOptions(**options)
        protocols = list(validated.protocols)
        has_clothes = self.query_clothes is not None or self.gallery_clothes is not None
        if has_clothes and not any(isinstance(x, ClothesChanging) for x in protocols):
            protocols.append(ClothesChanging(self.query_clothes, self.gallery_clothes))
        if self.query_keys is not None or self.gallery_keys is not None:
            protocols.append(IgnoreEqual(self.query_keys, self.gallery_keys, self.key_name))
        if validated.has_ids and (image_keys := self._find_image_keys()) is not None:
            protocols.append(IgnoreEqual(*image_keys, name="image"))
        return replace(validated, protocol=protocols)

    def _build_inputs(self, options: dict[str, Any], needs_match: bool = True) -> EvaluationInputs:
        validated = self._build_options(options)
        if self.distances is None:
            self.require("query", *(() if self.gallery_ids is None else ("gallery",)))
        labels = Labels(None, None, self.query_cams, self.gallery_cams)
        labels = self.labels() if validated.has_ids else labels
        if self.distances is None:
            return build_embedding_inputs(self.query, self.gallery, labels, validated, needs_match)
        for name in "metric", "rerank":
            if options.get(name) is not None:
                raise ValueError(f"{name} needs embeddings, but the input is a matrix of distances")
        return build_matrix_inputs(self.distances, labels, validated, needs_match)
