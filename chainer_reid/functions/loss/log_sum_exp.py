"""The smooth maxima that the pair and proxy losses are built from."""

from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid.functions.detached import compute_detached

#: Its exponential is 0. Unlike -inf, it gives no NaN in a difference or in a product with 0.
_MASKED = -1e30


def compute_logsumexp(x: chainer.Variable, mask: chainer.Variable, axis: int) -> chainer.Variable:
    """Return ``log(sum(exp(x)))`` over the True entries of ``mask``, or -1e30 without any."""
    dtype = x.dtype
    (offsets,) = compute_detached(lambda mask: ((~mask).astype(dtype) * _MASKED,), mask)
    return F.logsumexp(x + offsets, axis)


def compute_softplus(x: chainer.Variable) -> chainer.Variable:
    """Return ``log(1 + exp(x))``. The gradient of ``F.softplus`` overflows beyond 88."""
    return F.logsumexp(F.stack([x, x * 0]), axis=0)
