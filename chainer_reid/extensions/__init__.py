"""A Trainer extension that scores a split, and the embedding loop that it runs."""

import chainer_reid.compat.required  # noqa: F401
from chainer_reid.extensions.embedding import embed
from chainer_reid.extensions.reid_evaluator import ReIDEvaluator

__all__ = ["ReIDEvaluator", "embed"]
