import chainer
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType
from hypothesis import given, strategies as st

from chainer_reid import batch_hard_triplet_loss, magnet_loss, softmargin_triplet_loss
from chainer_reid._core.arrays import to_host
from tests import reference
from tests.functions.gradients import check_gradients
from tests.functions.original import assert_close, parametrize_cases, run_backward
from tests.strategies import KINDS


def compute_magnet_loss(features, labels):
    return magnet_loss(features, labels)[0]


parametrize_losses = pytest.mark.parametrize(
    "loss", [softmargin_triplet_loss, batch_hard_triplet_loss, compute_magnet_loss]
)


def compute_loss_and_gradient(loss, features, labels, xp=np, **options):
    features = np.asarray(features, getattr(features, "dtype", np.float32))
    x = chainer.Variable(xp.asarray(features.reshape(len(features), -1)))
    y = loss(x, xp.asarray(np.int32(labels)), **options)
    run_backward(y, 1)
    assert y.dtype == x.grad.dtype == x.dtype
    return float(y.array), to_host(x.grad)


@parametrize_cases("softmargin_triplet_loss")
def test_softmargin_triplet_loss_recorded_cases_equal_original(xp, case):
    loss, gradient = compute_loss_and_gradient(
        softmargin_triplet_loss, case["features"], case["labels"], xp
    )
    assert loss == pytest.approx(case["loss"], abs=1e-6)
    assert_close(gradient, case["gfeatures"])


@parametrize_cases("magnet_loss")
def test_magnet_loss_recorded_cases_equal_original(xp, case):
    x = chainer.Variable(xp.asarray(case["features"]))
    outputs = magnet_loss(x, xp.asarray(case["labels"]), case["margin"], case.get("unique_labels"))
    for y, name in zip(outputs, ["loss", "class_means", "variance"]):
        assert_close(y, case[name])
    run_backward(outputs[0], 1)
    assert_close(x.grad, case["gfeatures"])


@pytest.mark.parametrize(
    "loss",
    [
        softmargin_triplet_loss,
        batch_hard_triplet_loss,
        compute_magnet_loss,
        magnet_loss,
        lambda x, t: magnet_loss(x, t, 0.5, [9, 7, -1, 7])[1:],
    ],
)
@pytest.mark.parametrize("labels", [[7, 7, 7, -1, -1, 3, 3, 4], [7] * 4, [7], [1, 2, 7]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-5)])
def test_losses_gradients_equal_numerical(real_xp, loss, labels, dtype, tolerance):
    features = np.random.default_rng(2).normal(size=(len(labels), 3)).astype(dtype)
    check_gradients(lambda x: loss(x, real_xp.asarray(labels)), [features], real_xp, tolerance)


@given(
    kind=st.sampled_from(sorted(KINDS)),
    sample_count=st.integers(1, 30),
    class_count=st.integers(1, 8),
    dtype=st.sampled_from("efd"),
    seed=st.integers(0, 999),
)
def test_losses_any_batch_gives_reference_value_and_finite_gradient(
    xp, kind, sample_count, class_count, dtype, seed
):
    random = np.random.default_rng(seed)
    features, labels = (
        KINDS[kind](random, (sample_count, 5)).astype(dtype),
        random.integers(class_count, size=sample_count),
    )
    squared, is_same_class = reference.distances(features, features), labels[:, None] == labels
    far, near = (
        np.where(is_same_class, squared, 0).max(axis=1),
        np.where(is_same_class, np.inf, squared).min(axis=1),
    )
    hinges = np.maximum(0.3 + np.sqrt(far) - np.sqrt(near), 0)[is_same_class.sum(axis=1) > 1]
    expected = {
        softmargin_triplet_loss: np.logaddexp(0, np.sqrt(far + 1e-5) - np.sqrt(near + 1e-5)).mean(),
        batch_hard_triplet_loss: hinges.mean() if len(hinges) else 0,
    }
    for loss in (*expected, compute_magnet_loss):
        with np.errstate(over="ignore"):  # the variance of far clusters is beyond float16
            value, gradient = compute_loss_and_gradient(loss, features, labels, xp)
        assert np.isfinite(value)
        assert np.isfinite(gradient).all()
        if loss in expected:
            assert value == pytest.approx(
                expected[loss], rel=1e-3 if dtype == "e" else 1e-6, abs=1e-7
            )


def test_batch_hard_triplet_loss_unbalanced_batch_gives_known_value(xp):
    assert compute_loss_and_gradient(
        batch_hard_triplet_loss, [0, 1, 4, 3, 7, 20], [1, 1, 1, 2, 2, 3], xp, margin=1
    )[0] == pytest.approx(2.8)
    loss, gradient = compute_loss_and_gradient(
        batch_hard_triplet_loss, [0, 1, 2], [1, 2, 3], xp, margin=1
    )
    assert loss == 0
    assert not gradient.any()
    loss, gradient = compute_loss_and_gradient(
        batch_hard_triplet_loss, [0, 0, 0.5, 0.5], [1, 1, 2, 2], xp, margin=1
    )
    assert (loss, gradient[:2].sum(), gradient[2:].sum()) == pytest.approx((0.5, 1, -1))


@parametrize_losses
def test_losses_one_class_gives_zero(loss):
    value, gradient = compute_loss_and_gradient(loss, [0, 1, 5], [4, 4, 4])
    assert value == 0
    assert not gradient.any()


@parametrize_losses
def test_losses_common_offset_leaves_value_and_gradient_unchanged(loss):
    near, far = (
        compute_loss_and_gradient(loss, np.float32([0, 1, 3, 4, 2]) + offset, [1, 1, 2, 2, 3])
        for offset in (0, 2**20)
    )
    assert far[0] == pytest.approx(near[0])
    assert_close(far[1], near[1])


def test_losses_inputs_that_original_miscomputed_are_correct():
    assert compute_loss_and_gradient(softmargin_triplet_loss, [4096, 4097, 4099], [1, 1, 2])[
        0
    ] == pytest.approx(0.189162, abs=1e-5)
    assert all(np.isfinite(y.array).all() for y in magnet_loss(np.float32([[0]]), np.int32([1])))
    loss, means, _ = magnet_loss(
        np.float32([[0], [1], [2], [3]]), np.int32([1, 2, 1, 2]), unique_labels=[1, 2, 3]
    )
    assert (loss.item(), means.array.tolist()) == (pytest.approx(0.6873382), [[1], [2], [0]])


@parametrize_losses
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_losses_non_finite_feature_gives_nan(loss, value):
    with np.errstate(invalid="ignore"):
        assert np.isnan(compute_loss_and_gradient(loss, [0, value, 2, 3], [1, 1, 2, 2])[0])


@parametrize_losses
@pytest.mark.parametrize(
    "inputs",
    [
        (np.ones(2), np.ones(2, int)),
        (np.array(1.0), np.array(1)),
        (np.eye(2), np.array(1)),
        (np.eye(2), np.ones(2)),
        (np.eye(2), np.ones(3, int)),
    ],
)
def test_losses_invalid_types_raise(loss, inputs):
    with pytest.raises(InvalidType):
        loss(*inputs)


@parametrize_losses
@pytest.mark.parametrize("scale", [1e-4, 100])
def test_losses_float16_gradient_is_equal_with_and_without_graph(loss, scale):
    x, labels = chainer.Variable(np.float16([[0], [3], [1], [4]]) * scale), np.int32([1, 1, 2, 2])
    plain, with_graph = (
        chainer.grad([loss(x, labels)], [x], enable_double_backprop=is_double_backprop)[0]
        for is_double_backprop in (0, 1)
    )
    assert plain.array.any()
    np.testing.assert_allclose(with_graph.array, plain.array, rtol=1e-2, atol=1e-6)
