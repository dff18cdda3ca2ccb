"""Evaluation protocols: which pairs are matches, and which are ignored.

Pass one, or a list, as ``evaluate(..., protocol=...)``. Each applies beside the camera rule.
"""

from chainer_reid.protocols.definitions import (
    SYSU,
    ClothesChanging,
    IgnoreEqual,
    RandomGallery,
    RelevanceLists,
)

__all__ = ["SYSU", "ClothesChanging", "IgnoreEqual", "RandomGallery", "RelevanceLists"]
