from __future__ import annotations

from typing import Any

import chainer
import chainer.functions as F

from chainer_reid.functions.distance.cosine_distance import cosine_distance


class CosineSoftmax(chainer.Link):
    """A classification head whose logits are scaled cosines.

    The logits are::

        y[i, c] = softplus(s) * cos(x[i], W[c])

    Training it with softmax cross-entropy makes the features comparable by cosine distance. See
    Wojke and Bewley, `Deep Cosine Metric Learning for Person Re-Identification
    <https://arxiv.org/abs/1812.00442>`_.

    Args:
        in_size: The number of features, or None to take it from the first batch. Like ``L.Linear``,
            the link also accepts ``out_size`` alone.
        out_size: The number of classes.
        initialW: The initializer of ``W``; by default, that of ``L.Linear``.

    Attributes:
        W (~chainer.Parameter): The class weights, (out_size, in_size).
        s (~chainer.Parameter): The scale before the softplus, a scalar that starts at 0.
        out_size (int): As given.

    >>> import numpy as np
    >>> import chainer.links as L
    >>> model = L.Classifier(chainer.Sequential(L.Linear(8), CosineSoftmax(8, 3)))
    >>> model(np.ones((2, 5), np.float32), np.int32([0, 2])).shape
    ()
    """

    def __init__(
        self, in_size: int | None, out_size: int | None = None, initialW: Any = None
    ) -> None:
        super().__init__()
        if out_size is None:
            in_size, out_size = None, in_size
        self.out_size = out_size
        with self.init_scope():
            self.W = chainer.Parameter(chainer.initializers._get_initializer(initialW))
            self.s = chainer.Parameter(0, ())
        if in_size is not None:
            self.W.initialize((out_size, in_size))

    def forward(self, x: Any) -> chainer.Variable:
        """Compute the logits.

        Args:
            x: An array or Variable, (N, in_size). Further axes are flattened.

        Returns:
            (N, out_size), of the dtype of ``x``.

        Raises:
            InvalidType: If ``x`` has another size than ``in_size``, or another dtype than ``W``.
        """
        if x.ndim > 2:
            x = F.reshape(x, (len(x), -1))
        if self.W.array is None:
            self.W.initialize((self.out_size, x.shape[1]))
        return F.softplus(self.s) * (1 - cosine_distance(x, self.W))
