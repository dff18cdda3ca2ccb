"""Models, classification heads, and losses with parameters."""

import chainer_reid.compat.required  # noqa: F401
from chainer_reid.links.arc_face import ArcFace
from chainer_reid.links.bn_neck import BNNeck
from chainer_reid.links.center_loss import CenterLoss
from chainer_reid.links.cos_face import CosFace
from chainer_reid.links.cosine_softmax import CosineSoftmax
from chainer_reid.links.model.resnet import ResNet
from chainer_reid.links.proxy_anchor import ProxyAnchor

__all__ = ["ArcFace", "BNNeck", "CenterLoss", "CosFace", "CosineSoftmax", "ProxyAnchor", "ResNet"]
