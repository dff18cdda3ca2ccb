"""The public protocols. Each adds keys or lists to the pair rule."""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from chainer_reid._core.arrays import ArrayLike, HostArray, IndexArray
from chainer_reid._core.validation import check_choice, validate_positive_integer
from chainer_reid.protocols.builders import EncodedLabels, Protocol, RuleBuilder
from chainer_reid.protocols.index_lists import as_index_arrays, build_index_lists


@dataclass(frozen=True, eq=False)
class IgnoreEqual(Protocol):
    """Ignore every pair whose keys are equal, such as an image path, a video or a date.

    It ignores matches and non-matches. The evaluation raises ``ValueError`` unless there is one key
    for each item.

    Args:
        query_keys: (N,) integers or strings.
        gallery_keys: (M,), or None if the queries are ranked against each other.
        name: What the keys are, for ``Result.protocol``.

    >>> from chainer_reid import evaluate
    >>> videos = IgnoreEqual(["a"], ["a", "b", "c"], name="video")
    >>> evaluate([[0]], [1], [[1], [2], [3]], [1, 2, 1], protocol=videos).mAP
    0.5
    """

    query_keys: ArrayLike
    gallery_keys: ArrayLike = None
    name: str = "key"

    side_by_field: ClassVar = {"query_keys": "query", "gallery_keys": "gallery"}

    def apply(self, builder: RuleBuilder) -> None:
        builder.ignore_equal(builder.encode_key("keys", self.query_keys, self.gallery_keys))
        builder.descriptions.append(f"same {self.name} dropped")


@dataclass(frozen=True, eq=False)
class ClothesChanging(Protocol):
    """The clothes-changing and same-clothes settings of LTCC and PRCC.

    An item of another identity is a non-match, whatever its clothes. The settings are from Qian et
    al., "Long-Term Cloth-Changing Person Re-identification" (ACCV 2020), and Yang et al., "Person
    Re-identification by Contour Sketch under Moderate Clothing Change" (TPAMI 2021).

    Args:
        query_clothes: (N,) integers or strings. They are compared only within an identity.
        gallery_clothes: (M,), or None if the queries are ranked against each other.
        mode: ``'changed'`` ignores the query's identity in the query's clothes, and ``'same'``
            ignores it in other clothes.

    Raises:
        ValueError: If ``mode`` is neither ``'changed'`` nor ``'same'``.

    >>> from chainer_reid import evaluate
    >>> clothes = ClothesChanging(["red"], ["red", "red", "blue"])
    >>> evaluate([[0]], [1], [[1], [2], [3]], [1, 2, 1], protocol=clothes).mAP
    0.5
    """

    query_clothes: ArrayLike
    gallery_clothes: ArrayLike = None
    mode: str = "changed"

    side_by_field: ClassVar = {"query_clothes": "query", "gallery_clothes": "gallery"}
    needs_ids: ClassVar = True

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("changed", "same"))

    def apply(self, builder: RuleBuilder) -> None:
        clothes = builder.encode_key("clothes", self.query_clothes, self.gallery_clothes)
        if self.mode == "changed":
            builder.match_keys.append(clothes)
            builder.descriptions.append("clothes-changing (same id and clothes dropped)")
        else:
            builder.required_keys.append(clothes)
            builder.descriptions.append("same-clothes (same id in other clothes dropped)")


def _parse_sysu_cameras(name: str, labels: EncodedLabels) -> IndexArray:
    if labels.original_cams is None:
        raise ValueError("protocols.SYSU needs cameras; pass query_cams and gallery_cams")
    cams = labels.original_cams[labels.original_indices]
    distinct, indices = np.unique(cams, return_inverse=True)
    camera_numbers = []
    for label in distinct.tolist():
        match = re.fullmatch(r"[A-Za-z_]*0*([1-6])", str(label))
        if not match:
            raise ValueError(
                f"protocols.SYSU needs the data set's camera numbers, 1 to 6, but {name} contains "
                f"{label!r}; add 1 to cameras that count from 0"
            )
        camera_numbers.append(int(match[1]))
    return np.array(camera_numbers, np.int64)[indices]


@dataclass(frozen=True)
class SYSU(Protocol):
    """SYSU-MM01: a query from camera 3 ignores camera 2, and the CMC curve counts identities.

    The cameras must be the data set's numbers, 1 to 6, or names such as ``'cam3'``. A query's rank
    in ``cmc`` and ``top1`` is one plus the number of other identities before its first match. The
    other scores count images. Add :class:`RandomGallery` for the published mean of 10 trials.

    The protocol is from Wu et al., "RGB-Infrared Cross-Modality Person Re-Identification" (ICCV
    2017). The evaluation raises ``ValueError`` without cameras, or with other camera labels.

    >>> from chainer_reid import evaluate
    >>> cams = {"query_cams": [3], "gallery_cams": [2, 1, 4, 5]}
    >>> result = evaluate([[0]], [1], [[1], [2], [3], [4]], [3, 2, 2, 1], **cams, protocol=SYSU())
    >>> result.cmc[:3].tolist(), round(result.mAP, 4)
    ([0.0, 1.0, 1.0], 0.3333)
    """

    needs_ids: ClassVar = True
    counts_identities: ClassVar = True

    def apply(self, builder: RuleBuilder) -> None:
        query = _parse_sysu_cameras("query_cams", builder.query)
        gallery = _parse_sysu_cameras("gallery_cams", builder.gallery)
        builder.ignore_equal((np.where(query == 3, 2, 0).astype(np.int64), gallery))
        builder.descriptions.append("SYSU (camera 2 dropped for camera 3)")


@dataclass(frozen=True, eq=False)
class RelevanceLists(Protocol):
    """Each query's matches as a list, as on revisited Oxford and Paris. Pass None for both ids.

    The protocol is from Radenovic et al., "Revisiting Oxford and Paris" (CVPR 2018). A repeated
    index counts once. The evaluation raises ``ValueError`` for an index outside the gallery.

    Args:
        positives: N lists of any lengths, each with the gallery indices of one query's matches.
            Under MPI, the indices count through the gallery shards of all ranks.
        ignored: N lists of gallery indices to ignore, even if they are in ``positives``, or None.

    >>> from chainer_reid import evaluate
    >>> lists = RelevanceLists(positives=[[2]], ignored=[[0]])
    >>> evaluate([[0]], None, [[1], [2], [3]], None, protocol=lists).mAP
    0.5
    """

    positives: ArrayLike
    ignored: ArrayLike = None

    side_by_field: ClassVar = {"positives": "query", "ignored": "query"}
    replaces_ids: ClassVar = True

    def convert_field(self, name: str) -> HostArray:
        return as_index_arrays(name, getattr(self, name))

    def apply(self, builder: RuleBuilder) -> None:
        if builder.positive_lists is not None:
            raise ValueError("protocol contains two RelevanceLists; merge them into one")
        shape = len(builder.query), len(builder.gallery)
        builder.positive_lists = build_index_lists("positives", self.positives, shape)
        if self.ignored is not None:
            builder.ignored_lists = build_index_lists("ignored", self.ignored, shape)
        builder.descriptions.append("relevance lists")


@dataclass(frozen=True)
class RandomGallery(Protocol):
    """Average the scores over seeded random galleries.

    Each trial draws ``shot_count`` gallery items of each identity and camera, as on SYSU-MM01.
    With one set, it draws that many of each identity as the gallery, and the other items are the
    queries, as on VehicleID. A per-query array holds the mean over the trials that scored the
    query, and ``n_valid`` counts the queries that any trial scored.

    Args:
        trial_count: The number of galleries, at least 1.
        shot_count: The number of items to draw from each group. A smaller group is taken whole.
        seed: The seed of the draws, from 0 to ``2**32 - 1``.

    Raises:
        ValueError: If an argument is out of range.

    >>> from chainer_reid import evaluate
    >>> evaluate([[0], [1], [8], [9]], [1, 1, 2, 2], protocol=RandomGallery(trial_count=5)).mAP
    1.0
    """

    trial_count: int = 10
    shot_count: int = 1
    seed: int = 0

    needs_ids: ClassVar = True

    def __post_init__(self) -> None:
        for name in "trial_count", "shot_count":
            validate_positive_integer(name, getattr(self, name))
        if not (isinstance(self.seed, numbers.Integral) and 0 <= self.seed < 2**32):
            raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, not {self.seed!r}")

    def apply(self, builder: RuleBuilder) -> None:
        builder.descriptions.append(
            f"mean of {self.trial_count} random {self.shot_count}-shot galleries (seed {self.seed})"
        )
