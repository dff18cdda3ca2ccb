"""Our nodes' formulas, written as a Chainer user would with ``chainer.functions``."""

import chainer.functions as F


def pdist(a, b=None):
    norms_a = F.batch_l2_norm_squared(a)
    b, norms_b = (a, norms_a) if b is None else (b, F.batch_l2_norm_squared(b))
    return F.relu(norms_a[:, None] + norms_b - 2 * F.matmul(a, b, transb=True))


def cosine_distance(a, b=None):
    a = F.normalize(a, eps=1e-12)
    return 1 - F.matmul(a, a if b is None else F.normalize(b, eps=1e-12), transb=True)


def _compute_hardest_differences(features, labels, epsilon):
    distances, same = F.sqrt(pdist(features) + epsilon), (labels[:, None] == labels).astype("f")
    return F.max(distances * same, axis=1) - F.min(distances + 1e9 * same, axis=1)


def softmargin_triplet_loss(features, labels):
    return F.mean(F.softplus(_compute_hardest_differences(features, labels, 1e-5)))


def batch_hard_triplet_loss(features, labels):
    return F.mean(F.relu(_compute_hardest_differences(features, labels, 1e-12) + 0.3))


def magnet_loss(features, labels):
    own = (labels[:, None] == features.xp.unique(labels)).astype("f")
    distances = pdist(features, F.matmul((own / own.sum(axis=0)).T, features))
    variance = F.sum(distances * own) / (len(labels) - 1)
    logits = distances / (-2 * (variance + 1e-4)) - own
    weights = F.exp(logits - F.max(logits, axis=1, keepdims=True))
    ratios = F.sum(weights * own, axis=1) / (1e-4 + F.sum(weights * (1 - own), axis=1))
    return F.mean(F.relu(-F.log(1e-4 + ratios)))


def smoothed_cross_entropy(logits, labels):
    return 0.9 * F.softmax_cross_entropy(logits, labels) - 0.1 * F.mean(F.log_softmax(logits))


huber_loss = F.huber_loss
