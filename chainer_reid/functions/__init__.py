"""Distances, losses and ranking metrics as Chainer FunctionNodes."""

import chainer_reid.compat.required  # noqa: F401
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.evaluation.cmc import cmc
from chainer_reid.functions.evaluation.mean_average_precision import mean_average_precision
from chainer_reid.functions.evaluation.recognition_rate_at_k import recognition_rate_at_k
from chainer_reid.functions.evaluation.streaming import (
    streaming_mean_average_precision,
    streaming_mean_averge_precision,
    streaming_mean_cmc_at_k,
)
from chainer_reid.functions.loss.batch_hard_triplet_loss import batch_hard_triplet_loss
from chainer_reid.functions.loss.circle_loss import circle_loss
from chainer_reid.functions.loss.huber_loss import HuberLoss, huber_loss
from chainer_reid.functions.loss.magnet_loss import magnet_loss
from chainer_reid.functions.loss.multi_similarity_loss import multi_similarity_loss
from chainer_reid.functions.loss.smoothed_cross_entropy import smoothed_cross_entropy
from chainer_reid.functions.loss.softmargin_triplet_loss import softmargin_triplet_loss
from chainer_reid.functions.loss.supervised_contrastive_loss import supervised_contrastive_loss

__all__ = [
    "HuberLoss",
    "batch_hard_triplet_loss",
    "circle_loss",
    "cmc",
    "cosine_distance",
    "huber_loss",
    "magnet_loss",
    "mean_average_precision",
    "multi_similarity_loss",
    "pdist",
    "recognition_rate_at_k",
    "smoothed_cross_entropy",
    "softmargin_triplet_loss",
    "streaming_mean_average_precision",
    "streaming_mean_averge_precision",
    "streaming_mean_cmc_at_k",
    "supervised_contrastive_loss",
]
