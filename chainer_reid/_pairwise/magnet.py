"""The magnet loss with one cluster for each class, and its gradient."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends import get_backend
from chainer_reid._core.arrays import Array, IndexArray, promote_to_float32
from chainer_reid._distances.metrics import SQUARED_EUCLIDEAN

EPSILON = 1e-4


class MagnetComputation:
    """``features`` is float32 or float64. ``listed_labels`` orders ``listed_means``."""

    def __init__(
        self, features: Array, labels: Array, margin: float, listed_labels: IndexArray | None
    ) -> None:
        backend = get_backend(features=features, labels=labels)
        self._xp = xp = backend.xp
        self.classes = classes = backend.index_classes(labels)
        self.own_entries = xp.arange(len(labels)), classes.sample_classes
        is_empty, dtype = classes.sizes == 0, features.dtype
        self._list_classes(listed_labels)
        offsets = backend.compute_class_offsets(features, classes)
        self._distances = backend.compute_distance_matrix(
            features - features[0], offsets, SQUARED_EUCLIDEAN
        )
        self.variance = self._distances.values[self.own_entries].sum() / max(len(features) - 1, 1)
        self._logit_scale = 0.5 / (self.variance + dtype.type(EPSILON))
        logits = self._distances.values * -self._logit_scale.astype(dtype)
        logits[self.own_entries] -= margin
        logits += xp.where(is_empty, -np.inf, 0).astype(dtype)
        logits -= logits.max(axis=1, keepdims=True)
        self.is_largest, self._other_weights = logits == 0, xp.exp(logits, out=logits)
        own_weights = self._other_weights[self.own_entries]
        self._other_weights[self.own_entries] = 0
        self._denominators = EPSILON + self._other_weights.sum(axis=1)
        self._ratios = own_weights / self._denominators
        self.loss = xp.maximum(-xp.log(EPSILON + self._ratios), 0).mean()
        means = offsets[self.listed_classes] + features[0]
        self.listed_means = xp.where(self.is_listed[:, None], means, dtype.type(0))

    def _list_classes(self, listed_labels: IndexArray | None) -> None:
        xp, classes = self._xp, self.classes
        if listed_labels is None:
            # The number of classes is an output's shape, so a GPU must report it.
            count = int((classes.sizes > 0).sum())
            self.listed_classes = xp.argsort(classes.first_samples)[:count]
            self.is_listed = xp.ones(count, bool)
        else:
            is_same = xp.asarray(listed_labels)[:, None] == classes.labels
            self.listed_classes, self.is_listed = is_same.argmax(axis=1), is_same.any(axis=1)

    def compute_gradient(
        self, g_loss: Array | None, g_means: Array | None, g_variance: Array | None
    ) -> Array:
        """Return the features' gradient, given those of the outputs that were used."""
        xp, count, dtype = self._xp, len(self._ratios), self._distances.values.dtype
        shifted = EPSILON + self._ratios
        g_terms = (0 if g_loss is None else promote_to_float32(g_loss)) * (shifted < 1) / count
        g_log_ratios = (-g_terms * self._ratios / shifted).astype(dtype)
        # Because of epsilon, the row's maximum does not cancel, and receives part of the gradient.
        tie_counts = xp.maximum(self.is_largest.sum(axis=1, keepdims=True, dtype=dtype), 1)
        g_logits = self.is_largest * (EPSILON / tie_counts)
        g_logits += self._other_weights
        g_logits *= (-g_log_ratios / self._denominators)[:, None]
        g_logits[self.own_entries] += g_log_ratios
        g_total_variance = 2 * self._logit_scale**2 * xp.vdot(g_logits, self._distances.values)
        g_total_variance += 0 if g_variance is None else g_variance
        g_distances = xp.multiply(g_logits, -self._logit_scale.astype(dtype), out=g_logits)
        g_distances[self.own_entries] += g_total_variance / max(count - 1, 1)
        gradient, g_offsets = self._distances.compute_gradients(g_distances, is_one_input=False)
        if g_means is not None:
            listed = promote_to_float32(g_means) * self.is_listed[:, None]
            xp.add.at(g_offsets, self.listed_classes, listed)
        g_offsets /= xp.maximum(self.classes.sizes, 1)[:, None].astype(dtype)
        gradient += g_offsets[self.classes.sample_classes]
        return gradient
