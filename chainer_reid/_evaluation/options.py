"""The options of an evaluation, validated together before any work starts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainer_reid._core.labels import validate_ignore_label
from chainer_reid._core.validation import check_choice
from chainer_reid._distances.metrics import METRICS
from chainer_reid._evaluation.match_ranks import TIE_RULES
from chainer_reid._evaluation.scores import parse_score
from chainer_reid._retrieval.reranking import KReciprocal, check_rerank
from chainer_reid.protocols.builders import Protocol
from chainer_reid.protocols.definitions import RandomGallery


def _parse_rates(name: str, value: float | Sequence[float] | None) -> tuple[float, ...]:
    if value is None:
        return ()
    rates = np.ravel(value)
    if rates.dtype.kind not in "fiu" or not all(0 <= rate <= 1 for rate in rates):
        raise ValueError(f"{name} must be one or more rates between 0 and 1, not {value!r}")
    return tuple(map(float, rates))


@dataclass(frozen=True)
class EvaluationOptions:
    """See :func:`~chainer_reid.evaluate`."""

    metric: str = "sqeuclidean"
    ignore_label: int | str | None = -1
    ties: str = "worst"
    separate_cameras: bool = False
    single_gallery_shot: bool = False
    protocol: Protocol | Sequence[Protocol] | None = None
    scores: str | Sequence[str] | None = ()
    fpr: float | Sequence[float] | None = None
    fpir: float | Sequence[float] | None = None
    roc: bool = False
    return_ranks: bool = False
    rerank: KReciprocal | None = None
    comm: Any = None

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)
        check_choice("ties", self.ties, TIE_RULES)
        check_rerank(self.rerank, METRICS[self.metric])
        validate_ignore_label(self.ignore_label)
        if not isinstance(self.scores, (Collection, type(None))):  # an iterator is read only once
            raise ValueError(f"scores must be one or a list of names, not {self.scores!r}")
        for name in self.score_names:
            if parse_score(name)[0].compute_expected is None and self.ties == "expected":
                raise ValueError(f"the score {name!r} cannot be combined with ties='expected'")
        for protocol in self.protocols:
            if not isinstance(protocol, Protocol):
                raise ValueError(
                    f"protocol must be one or a list of chainer_reid.protocols, not {protocol!r}"
                )
        self._check_combinations()

    def _check_combinations(self) -> None:
        """Reading ``rates`` and ``open_set_rates`` also validates them."""
        is_set = {
            "rerank": self.rerank is not None,
            "single_gallery_shot": self.single_gallery_shot,
            "ties='expected'": self.ties == "expected",
            "fpr": self.rates,
            "fpir": self.open_set_rates,
            "roc": self.roc,
            "return_ranks": self.return_ranks,
        }

        def reject(names: Sequence[str], other: str, reason: str) -> None:
            for name in filter(is_set.get, names):
                raise ValueError(f"{name} cannot be combined with {other}; {reason}")

        if self.comm is not None:
            reject(["rerank", "single_gallery_shot", "fpr", "roc"], "comm", "run it in one process")
        if self.single_gallery_shot:
            reject(["ties='expected'"], "single_gallery_shot", "use ties='worst' or 'index'")
        for protocol in self.protocols:
            name = f"protocols.{type(protocol).__name__}"
            if protocol.counts_identities:
                reject(["single_gallery_shot", "ties='expected'"], name, "it has its own CMC curve")
            if protocol.needs_ids and not self.has_ids:
                raise ValueError(f"{name} cannot be combined with RelevanceLists; it needs ids")
            if protocol.replaces_ids:
                reject(["single_gallery_shot"], name, "it needs ids")
            if isinstance(protocol, RandomGallery):
                names = ["rerank", "fpr", "fpir", "roc", "return_ranks"]
                reject(names, name, "it needs one fixed gallery")
                if protocol is not self.random_gallery:
                    raise ValueError(f"protocol contains {name} twice; pass one")

    @property
    def rates(self) -> tuple[float, ...]:
        return _parse_rates("fpr", self.fpr)

    @property
    def open_set_rates(self) -> tuple[float, ...]:
        return _parse_rates("fpir", self.fpir)

    @property
    def has_ids(self) -> bool:
        return not any(protocol.replaces_ids for protocol in self.protocols)

    @property
    def random_gallery(self) -> RandomGallery | None:
        return next((x for x in self.protocols if isinstance(x, RandomGallery)), None)

    @property
    def score_names(self) -> tuple[str, ...]:
        if self.scores is None:
            return ()
        return (self.scores,) if isinstance(self.scores, str) else tuple(self.scores)

    @property
    def protocols(self) -> tuple[Protocol, ...]:
        if isinstance(self.protocol, (list, tuple)):
            return tuple(self.protocol)
        return () if self.protocol is None else (self.protocol,)  # type: ignore[return-value]
