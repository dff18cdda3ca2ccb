import copy
import pickle

import chainer
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

from chainer_reid import HuberLoss, huber_loss
from tests.functions.gradients import check_gradients
from tests.functions.original import assert_close, parametrize_cases, run_backward

X = np.ones((2, 3), np.float32)


@parametrize_cases("huber_loss")
def test_huber_loss_recorded_cases_equal_original(xp, case):
    x, t = (chainer.Variable(xp.asarray(case[name])) for name in "xt")
    y = huber_loss(x, t, np.float64(case["delta"]), case["reduce"])
    assert y.dtype == np.float32
    assert_close(y, case["y"])
    if "gy" in case:
        run_backward(y, case["gy"])
        assert_close(x.grad, case["gx"])
        assert_close(t.grad, case["gt"])


@pytest.mark.parametrize(
    ("shape", "reduce"),
    [
        ((), "no"),
        ((5,), "no"),
        ((4, 3), "no"),
        ((4, 3), "sum_along_second_axis"),
        ((2, 3, 4), "sum_along_second_axis"),
    ],
)
@pytest.mark.parametrize("delta", [0, 1])
def test_huber_loss_gradients_equal_numerical(real_xp, shape, reduce, delta):
    inputs = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    check_gradients(HuberLoss(delta, reduce), inputs, real_xp)


@pytest.mark.parametrize(
    ("inputs", "expect", "actual"),
    [
        ([X], "in_types.size == 2", "1 != 2"),
        ([X, X, X], "in_types.size == 2", "3 != 2"),
        (
            [np.float64(X), X],
            "in_types[0].dtype == <class 'numpy.float32'>",
            "float64 != <class 'numpy.float32'>",
        ),
        (
            [X, np.int32(X)],
            "in_types[1].dtype == <class 'numpy.float32'>",
            "int32 != <class 'numpy.float32'>",
        ),
        (
            [X, np.ones((2, 4), np.float32)],
            "in_types[0].shape == in_types[1].shape",
            "(2, 3) != (2, 4)",
        ),
        ([X[0], X[0]], "in_types[0].ndim >= 2", "1 < 2"),
    ],
)
def test_huber_loss_invalid_types_raise_original_message(inputs, expect, actual):
    with pytest.raises(InvalidType) as caught:
        HuberLoss(1)(*inputs)
    assert (
        str(caught.value) == "\nInvalid operation is performed in: HuberLoss (Forward)\n\n"
        f"Expect: {expect}\nActual: {actual}"
    )


def test_huber_loss_unknown_reduce_raises_original_message():
    with pytest.raises(
        ValueError,
        match=r"^only 'sum_along_second_axis' and 'no' are valid for 'reduce', "
        r"but 'mean' is given$",
    ):
        HuberLoss(1, "mean")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_huber_loss_configured_dtype_is_accepted_beside_float32(dtype):
    with chainer.using_config("dtype", dtype):
        assert huber_loss(dtype(X), dtype(X), 1).dtype == dtype
        assert huber_loss(X, X, 1).dtype == np.float32
        with pytest.raises(InvalidType):
            huber_loss(dtype(X), X, 1)


def test_huber_loss_instance_applied_twice_gives_independent_graphs():
    node, first, second = HuberLoss(2), chainer.Variable(X), chainer.Variable(-3 * X)
    chainer.functions.sum(node(first, 0 * X) + node.apply((second, 0 * X))[0]).backward()
    assert (first.grad == 1).all()
    assert (second.grad == -2).all()


def test_huber_loss_inputs_that_original_miscomputed_are_correct():
    errors = np.float32([4097, 2**25, 1e20])
    assert (
        huber_loss(errors, 0 * errors, 1, "no").array.tolist()
        == np.float32([4096.5, 33554431.5, 1e20]).tolist()
    )
    x = chainer.Variable(np.ones((2, 3, 4), np.float32))
    run_backward(huber_loss(x, 0 * x.array, 1), np.ones((2, 4)))
    assert (x.grad == 1).all()
    with pytest.raises(ValueError, match="delta"):
        HuberLoss(-1)


@pytest.mark.parametrize("clone", [lambda node: pickle.loads(pickle.dumps(node)), copy.deepcopy])
def test_huber_loss_called_instance_can_be_pickled(clone):
    node, x = HuberLoss(0.5, reduce="no"), chainer.Variable(X)
    y = node(x, 0 * X)
    restored = clone(node)
    assert (restored.delta, restored.reduce) == (0.5, "no")
    assert_close(restored(X, 0 * X), y.array, 0)
    run_backward(y, X)
    assert (x.grad == 0.5).all()
