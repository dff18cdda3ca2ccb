"""Order samplers for Chainer's iterators."""

from chainer_reid.iterators.identity_sampler import IdentitySampler

__all__ = ["IdentitySampler"]
