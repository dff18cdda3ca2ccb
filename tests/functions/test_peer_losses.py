"""Values and gradients against pytorch-metric-learning and PyTorch, with their default reducers."""

import math

import numpy as np
import pytest

from tests.functions.losses import LOSSES, make_batch

torch = pytest.importorskip("torch")
peer_losses = pytest.importorskip("pytorch_metric_learning.losses")

PEER_NAMES = {
    "multi_similarity_loss": "MultiSimilarityLoss",
    "circle_loss": "CircleLoss",
    "supervised_contrastive_loss": "SupConLoss",
    "ProxyAnchor": "ProxyAnchorLoss",
    "ArcFace": "ArcFaceLoss",
    "CosFace": "CosFaceLoss",
}


def compute_peer_loss(name, x, t, W, options):
    if name == "smoothed_cross_entropy":
        smoothing = options.get("smoothing", 0.1)
        return torch.nn.functional.cross_entropy(x, t, ignore_index=-1, label_smoothing=smoothing)
    options = dict(options)
    if options and name == "circle_loss":
        options["m"] = options.pop("margin")
    if options and name == "ArcFace":
        options["margin"] = math.degrees(options["margin"])
    module = getattr(peer_losses, PEER_NAMES[name])(*W.shape * LOSSES[name].is_link, **options)
    parameters = {"proxies": W, "W": W.T}
    parameters = {key: parameters[key] for key, _ in module.named_parameters()}
    return torch.func.functional_call(module, parameters, (x[t != -1], t[t != -1]))


LABELS = {
    "random": lambda t: t,
    "one class": lambda t: 0 * t,
    "all distinct": lambda t: np.where(np.arange(len(t)) < 6, np.arange(len(t)), -1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_custom", [False, True])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", ["smoothed_cross_entropy", *PEER_NAMES])
def test_loss_value_and_gradients_equal_peer(name, labels, is_custom, dtype):
    loss = LOSSES[name]
    options = loss.custom_options if is_custom else {}
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    for seed in range(5):
        x, t, W = make_batch(seed, 8 + 6 * seed, dtype)
        t = LABELS[labels](t).astype(np.int64)
        peer_x, peer_W = (torch.tensor(array, requires_grad=True) for array in (x, W))
        peer_loss = compute_peer_loss(name, peer_x, torch.tensor(t), peer_W, options)
        peer_loss.backward()
        expected = peer_loss.detach(), peer_x.grad, peer_W.grad
        for value, reference in zip(loss.compute_with_gradients(x, t, W, **options), expected):
            np.testing.assert_allclose(value, reference.numpy(), rtol=tolerance, atol=tolerance)
