import chainer
import numpy as np
from chainer import gradient_check

from tests.functions.original import assert_close


def check_gradients(function, inputs, xp, tolerance=1e-4):
    """Check the first and second gradients numerically, and the first with and without a graph."""
    random = np.random.default_rng(0)

    def compute_outputs(*xs):
        ys = function(*xs)
        return ys if isinstance(ys, tuple) else (ys,)

    def generate_like(arrays):
        return tuple(xp.asarray(random.uniform(-1, 1, x.shape), x.dtype) for x in arrays)

    xp.random.seed(0)  # Chainer draws the direction of its numerical gradient from it
    inputs = tuple(map(xp.asarray, inputs))
    gys = generate_like(compute_outputs(*inputs))
    options = {"dtype": np.float64, "eps": 1e-6, "atol": tolerance, "rtol": tolerance}
    with chainer.using_config("type_check", False):  # the numerical gradient is taken in float64
        gradient_check.check_backward(compute_outputs, inputs, gys, **options)
        gradient_check.check_double_backward(
            compute_outputs, inputs, gys, generate_like(inputs), **options
        )
    xs, gys = list(map(chainer.Variable, inputs)), list(map(chainer.Variable, gys))
    fused, with_graph = (
        chainer.grad(compute_outputs(*xs), xs, gys, enable_double_backprop=is_double_backprop)
        for is_double_backprop in (False, True)
    )
    for x, first, second in zip(xs, fused, with_graph):
        assert first.dtype == second.dtype == x.dtype
        assert_close(first, chainer.backends.cuda.to_cpu(second.array), tolerance)
