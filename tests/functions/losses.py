"""The composed losses and heads behind one interface, each with a float64 loop as its reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import chainer
import numpy as np

import chainer_reid

CLASS_COUNT = DIMENSION_COUNT = 6  # equal, so that features can serve as logits


def compute_cosines(a, b):
    a, b = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300) for x in (a, b))
    return a @ b.T


def iterate_anchors(x, t):
    """Yield each sample's similarities to its positives and to its negatives."""
    for index, row in enumerate(compute_cosines(x, x)):
        yield row[(t == t[index]) & (np.arange(len(t)) != index)], row[t != t[index]]


def compute_mean(values):
    values = list(values)
    return sum(values) / max(len(values), 1)


def compute_cross_entropy(logits, t, smoothing=0.1):
    return compute_mean(
        np.logaddexp.reduce(row) - (1 - smoothing) * row[label] - smoothing * row.mean()
        for row, label in zip(logits, t)
    )


def compute_multi_similarity(x, t, alpha=2, beta=50, base=0.5):
    return compute_mean(
        np.log1p(np.exp(alpha * (base - p)).sum()) / alpha
        + np.log1p(np.exp(beta * (n - base)).sum()) / beta
        for p, n in iterate_anchors(x, t)
    )


def compute_circle(x, t, margin=0.4, gamma=80, weighting_x=None):
    """``weighting_x`` gives the weights, which are constants in the gradient."""
    weighting = iterate_anchors(x if weighting_x is None else weighting_x, t)
    return compute_mean(
        np.logaddexp(
            0,
            np.logaddexp.reduce(gamma * np.maximum(1 + margin - wp, 0) * (1 - margin - p))
            + np.logaddexp.reduce(gamma * np.maximum(wn + margin, 0) * (n - margin)),
        )
        for (p, n), (wp, wn) in zip(iterate_anchors(x, t), weighting)
        if len(p) and len(n)
    )


def compute_contrastive(x, t, temperature=0.1):
    return compute_mean(
        np.logaddexp.reduce(np.concatenate([p, n]) / temperature) - p.mean() / temperature
        for p, n in iterate_anchors(x, t)
        if len(p) and len(n)
    )


def compute_proxy_anchor(x, t, W, margin=0.1, alpha=32):
    cosines = compute_cosines(W, x)
    return compute_mean(
        np.log1p(np.exp(alpha * (margin - cosines[c, t == c])).sum()) for c in set(t)
    ) + compute_mean(
        np.log1p(np.exp(alpha * (margin + cosines[c, t != c])).sum()) for c in range(len(W))
    )


def compute_center(x, t, W):
    return compute_mean(((row - W[label]) ** 2).sum() for row, label in zip(x, t))


def compute_cos_face(x, t, W, margin=0.35, scale=64):
    return compute_cross_entropy(scale * (compute_cosines(x, W) - margin * np.eye(len(W))[t]), t, 0)


def compute_arc_face(x, t, W, margin=28.6 * math.pi / 180, scale=64):
    cosines = compute_cosines(x, W)
    for row, label in zip(cosines, t):
        angle = math.acos(np.clip(row[label], -1, 1))
        is_rotated = angle + margin <= math.pi
        row[label] = (
            math.cos(angle + margin) if is_rotated else row[label] - margin * np.sin(margin)
        )
    return compute_cross_entropy(scale * cosines, t, 0)


class Loss(NamedTuple):
    name: str
    reference: Callable
    custom_options: dict

    @property
    def is_link(self):
        return self.name[0].isupper()

    def compute(self, x, t, W, **options):
        """Return the scalar loss. ``W`` is the parameter of a link; a function ignores it."""
        export = getattr(chainer_reid, self.name)
        if not self.is_link:
            return export(x, t, **options)
        link = export(W.shape[1], len(W), **options)
        link.W = chainer.as_variable(W)
        y = link(x, t)
        if y.ndim:
            y = chainer_reid.smoothed_cross_entropy(y, t, 0, ignore_label=link.ignore_label)
        return y

    def compute_with_gradients(self, x, t, W, **options):
        """Return the arrays of the loss and of its gradients for ``x`` and, in a link, ``W``."""
        x, W = chainer.Variable(x), chainer.Variable(W)
        y = self.compute(x, t, W, **options)
        y.grad = y.xp.ones(y.shape, y.dtype)
        y.backward()
        return [y.array, x.grad, W.grad][: 2 + self.is_link]

    def compute_expected(self, x, t, W, **options):
        x, t, W = x[t != -1].astype(np.float64), t[t != -1], W.astype(np.float64)
        return self.reference(x, t, *[W][: self.is_link], **options)


LOSSES = {
    loss.name: loss
    for loss in [
        Loss("smoothed_cross_entropy", compute_cross_entropy, {"smoothing": 0.35}),
        Loss("multi_similarity_loss", compute_multi_similarity, {"alpha": 3, "beta": 9, "base": 1}),
        Loss("circle_loss", compute_circle, {"margin": 0.25, "gamma": 256}),
        Loss("supervised_contrastive_loss", compute_contrastive, {"temperature": 0.5}),
        Loss("ProxyAnchor", compute_proxy_anchor, {"margin": 0.3, "alpha": 8}),
        Loss("CenterLoss", compute_center, {}),
        Loss("ArcFace", compute_arc_face, {"margin": 1.4, "scale": 8}),
        Loss("CosFace", compute_cos_face, {"margin": 0.1, "scale": 8}),
    ]
}


def make_batch(seed, sample_count=12, dtype=np.float32):
    """Return features, labels with some of -1, and class vectors."""
    random = np.random.default_rng(seed)
    x, W = (random.normal(size=(n, DIMENSION_COUNT)) for n in (sample_count, CLASS_COUNT))
    t = random.integers(-1, 2 + seed % (CLASS_COUNT - 1), sample_count).astype(np.int32)
    return x.astype(dtype), t, W.astype(dtype)
