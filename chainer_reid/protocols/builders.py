"""From users' labels and protocols to a :class:`PairRule`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    HostArray,
    IndexArray,
    get_array_module,
    select_indices,
)
from chainer_reid._core.labels import as_labels, encode, is_label
from chainer_reid._core.validation import check_length
from chainer_reid.protocols.pair_rule import IndexLists, KeyPair, PairRule, create_pair_rule


class Labels(NamedTuple):
    """As the user gave them. Without ``gallery_ids``, the queries are ranked against each other."""

    query_ids: ArrayLike
    gallery_ids: ArrayLike = None
    query_cams: ArrayLike = None
    gallery_cams: ArrayLike = None


@dataclass(frozen=True)
class EncodedLabels:
    """The labels of the queries or of the gallery, without the items of ``ignore_label``."""

    ids: IndexArray
    cams: IndexArray | None
    included_indices: IndexArray | None  #: their rows in the user's arrays; None if all are
    original_ids: HostArray  #: every id, before encoding
    original_cams: HostArray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def excluded_count(self) -> int:
        return len(self.original_ids) - len(self.ids)

    @property
    def original_indices(self) -> IndexArray:
        """The row of each included item in the user's arrays."""
        return self.get_original_indices(np.arange(len(self)))

    def get_original_indices(self, indices: IndexArray) -> IndexArray:
        return indices if self.included_indices is None else self.included_indices[indices]

    def select(self, indices: IndexArray | None) -> EncodedLabels:
        if indices is None:
            return self
        return replace(
            self,
            ids=self.ids[indices],
            cams=None if self.cams is None else self.cams[indices],
            included_indices=self.get_original_indices(indices),
        )


@dataclass(frozen=True)
class EncodedSplit:
    query: EncodedLabels
    gallery: EncodedLabels
    rule: PairRule
    is_leave_one_out: bool
    description: str
    own_gallery_indices: IndexArray | None = None  #: each query's, if the gallery contains them
    has_ids: bool = True  #: False if lists define the matches, and the ids are placeholders

    def select(
        self, query_indices: IndexArray | None, gallery_indices: IndexArray | None
    ) -> EncodedSplit:
        """Return the split of these ascending indices, where None selects all."""
        if query_indices is None and gallery_indices is None:
            return self
        return replace(
            self,
            query=self.query.select(query_indices),
            gallery=self.gallery.select(gallery_indices),
            rule=self.rule.select(query_indices, gallery_indices),
            own_gallery_indices=None,
        )

    @property
    def excluded_count(self) -> int:
        return self.query.excluded_count + (not self.is_leave_one_out) * self.gallery.excluded_count


class Protocol(ABC):
    """The base of the classes in :mod:`chainer_reid.protocols`."""

    #: The fields with one entry for each item, and their side: 'query' or 'gallery'.
    side_by_field: ClassVar[dict[str, str]] = {}
    needs_ids: ClassVar[bool] = False
    replaces_ids: ClassVar[bool] = False
    counts_identities: ClassVar[bool] = False  #: in the CMC curve

    @abstractmethod
    def apply(self, builder: RuleBuilder) -> None:
        """Add this protocol's keys or lists, and its description."""

    def convert_field(self, name: str) -> HostArray:
        return as_labels(name, getattr(self, name))

    def map_fields(self, function: Callable[[str, str, HostArray], Any]) -> Protocol:
        """Return a copy with ``function(name, side, array)`` for each per-item field."""
        changes = {
            name: function(name, side, self.convert_field(name))
            for name, side in self.side_by_field.items()
            if getattr(self, name) is not None
        }
        return replace(self, **changes)  # type: ignore[type-var]


class RuleBuilder:
    """Collects the parts of a rule. Its keys cover the included items alone."""

    def __init__(self, labels: Labels, ignore_label: int | str | None) -> None:
        self.is_leave_one_out = labels.gallery_ids is None
        self._ids = {"query_ids": as_labels("query_ids", labels.query_ids)}
        if not self.is_leave_one_out:
            self._ids["gallery_ids"] = as_labels("gallery_ids", labels.gallery_ids)
        excluded = [is_label(ids, ignore_label) for ids in self._ids.values()]
        self._included = [np.flatnonzero(~flags) if flags.any() else None for flags in excluded]
        self.ids = self._select_included(encode(**self._ids))
        self.cams, self.original_cams = None, []
        if labels.query_cams is not None or labels.gallery_cams is not None:
            cams = self._convert_key("cams", labels.query_cams, labels.gallery_cams)
            self.cams, self.original_cams = self._select_included(encode(**cams)), [*cams.values()]
        self.query, self.gallery = (
            EncodedLabels(
                self.ids[side],
                self.cams and self.cams[side],
                self._included[side],
                list(self._ids.values())[side],
                self.original_cams[side] if self.cams else None,
            )
            for side in (0, -1)
        )
        self.required_keys: list[KeyPair] = []
        self.match_keys: list[KeyPair] = []
        self.non_match_keys: list[KeyPair] = []
        self.positive_lists: IndexLists | None = None
        self.ignored_lists: IndexLists | None = None
        self.descriptions: list[str] = []

    def _select_included(self, codes: list[IndexArray]) -> KeyPair:
        codes = [select_indices(x, rows) for x, rows in zip(codes, self._included)]
        return codes[0], codes[-1]

    def encode_key(self, kind: str, query: ArrayLike, gallery: ArrayLike) -> KeyPair:
        """Validate and encode the arguments ``query_<kind>`` and ``gallery_<kind>``."""
        return self._select_included(encode(**self._convert_key(kind, query, gallery)))

    def _convert_key(self, kind: str, query: ArrayLike, gallery: ArrayLike) -> dict[str, HostArray]:
        if self.is_leave_one_out and gallery is not None:
            raise ValueError(
                f"gallery_{kind} was given without a gallery; one set takes query_{kind} alone"
            )
        if query is None and gallery is None:
            raise ValueError(f"query_{kind} must have one entry for each query, but it is None")
        if query is None or (gallery is None and not self.is_leave_one_out):
            given, missing = ("gallery", "query") if query is None else ("query", "gallery")
            raise ValueError(
                f"{given}_{kind} was given without {missing}_{kind}; pass both or neither"
            )
        sets = {}
        for (ids_name, ids), value in zip(self._ids.items(), (query, gallery)):
            name = ids_name.removesuffix("ids") + kind
            sets[name] = as_labels(name, value)
            check_length(name, sets[name], len(ids), f"{ids_name} has {len(ids)}")
        return sets

    def ignore_equal(self, key: KeyPair) -> None:
        """Ignore every pair with an equal key, whatever its ids."""
        self.match_keys.append(key)
        self.non_match_keys.append(key)


def encode_split(
    labels: Labels,
    ignore_label: int | str | None,
    *,
    separate_cameras: bool = False,
    protocols: Sequence[Protocol] = (),
    mask: Array | None = None,
    own_gallery_indices: IndexArray | None = None,
) -> EncodedSplit:
    """Validate and encode users' labels, and build their rule.

    Args:
        labels: The ids and cameras.
        ignore_label: The id of the items to exclude.
        separate_cameras: Whether every pair from one camera is ignored.
        protocols: Further rules.
        mask: (queries, gallery items), False where a pair is ignored.
        own_gallery_indices: Where each included query is among the included gallery items, if
            the gallery contains the queries.
    """
    has_ids = not any(protocol.replaces_ids for protocol in protocols)
    builder = RuleBuilder(labels, ignore_label if has_ids else None)
    if builder.cams is None:
        if separate_cameras:
            raise ValueError("separate_cameras needs cameras; pass query_cams and gallery_cams")
        builder.descriptions.append("no cameras")
    elif separate_cameras:
        builder.ignore_equal(builder.cams)
        builder.descriptions.append("same camera dropped")
    else:
        builder.match_keys.append(builder.cams)
        builder.descriptions.append("same id and camera dropped")
    if builder.is_leave_one_out:
        own_gallery_indices = np.arange(len(builder.query))
    if own_gallery_indices is not None:
        own_key = own_gallery_indices, np.arange(len(builder.gallery))
        (builder.match_keys.append if has_ids else builder.ignore_equal)(own_key)
    for protocol in protocols:
        protocol.apply(builder)
    for axis, side in enumerate([builder.query, builder.gallery]):
        if mask is not None and side.included_indices is not None:
            mask = mask.take(get_array_module(mask).asarray(side.included_indices), axis)
    rule = create_pair_rule(
        builder.ids,
        builder.match_keys,
        builder.non_match_keys,
        builder.positive_lists,
        builder.ignored_lists,
        mask,
        builder.required_keys,
    )
    layout = "query against gallery" if own_gallery_indices is None else "leave-one-out"
    description = ", ".join([layout, *builder.descriptions])
    return EncodedSplit(
        builder.query,
        builder.gallery,
        rule,
        builder.is_leave_one_out,
        description,
        own_gallery_indices,
        has_ids,
    )


def build_leave_one_out_rule(item_count: int) -> PairRule:
    """Return the rule for unlabeled items: each is ignored for itself, and nothing matches."""
    indices = np.arange(item_count)
    return create_pair_rule((indices, indices), match_keys=[(indices, indices)])
