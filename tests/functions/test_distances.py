import chainer
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType
from hypothesis import given, strategies as st

from chainer_reid import cosine_distance, pdist
from chainer_reid._core.arrays import to_host
from tests import reference
from tests.functions.gradients import check_gradients
from tests.functions.original import assert_close, parametrize_cases, run_backward
from tests.strategies import KINDS, LAYOUTS, embeddings

parametrize_distances = pytest.mark.parametrize("function", [pdist, cosine_distance])


def check_original(function, case, xp):
    inputs = {name: chainer.Variable(xp.asarray(case[name])) for name in "ab" if name in case}
    y = function(**inputs)
    assert y.dtype == np.float32
    assert_close(y, case["y"])
    if "gy" in case:
        run_backward(y, case["gy"])
        for name, x in inputs.items():
            assert_close(x.grad, case[f"g{name}"])


@parametrize_cases("pdist")
def test_pdist_recorded_cases_equal_original(xp, case):
    check_original(pdist, case, xp)


@parametrize_cases("cosine_distance")
def test_cosine_distance_recorded_cases_equal_original(xp, case):
    check_original(cosine_distance, case, xp)


@parametrize_distances
@pytest.mark.parametrize("shapes", [[(5, 4)], [(5, 4), (3, 4)], [(1, 20), (1, 20)], [(150, 3)]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-6)])
def test_distances_gradients_equal_numerical(real_xp, function, shapes, dtype, tolerance):
    random = np.random.default_rng(1)
    check_gradients(
        function, [random.normal(size=shape).astype(dtype) for shape in shapes], real_xp, tolerance
    )


@parametrize_distances
def test_distances_float16_or_shared_variable_gradients_equal_numerical(real_xp, function):
    x = np.random.default_rng(1).normal(size=(4, 6))
    check_gradients(function, [x.astype(np.float16)], real_xp, 5e-2)
    check_gradients(lambda a: function(a, a), [x], real_xp)


@given(values=embeddings(30), is_one_input=st.booleans(), layout=st.sampled_from(sorted(LAYOUTS)))
def test_distances_any_rows_are_within_tolerance(xp, values, is_one_input, layout):
    a, b = (values, values) if is_one_input else (values[:12], values[12:])
    inputs = [LAYOUTS[layout](xp.asarray(x)) for x in (a, b)[: 2 - is_one_input]]
    rtol = {"e": 1e-3, "f": 1e-4, "d": 1e-10}[values.dtype.char]
    with np.errstate(over="ignore"):
        expected = reference.distances(a, b).astype(values.dtype)
        squared, cosine = (
            to_host(function(*inputs).array) for function in (pdist, cosine_distance)
        )
    underflow = float(np.finfo(values.dtype).smallest_subnormal)
    if xp.__name__ == "cupy" and values.dtype == np.float32:
        underflow = values.shape[1] * float(np.finfo(np.float32).tiny)  # it flushes each term to 0
    np.testing.assert_allclose(squared, expected, rtol=rtol, atol=underflow)
    np.testing.assert_allclose(cosine, reference.distances(a, b, "cosine"), atol=rtol * 2)
    assert squared.dtype == cosine.dtype == values.dtype
    assert min(squared.min(), cosine.min()) >= 0
    if is_one_input:
        assert not squared.diagonal().any()
        np.testing.assert_array_equal(cosine.diagonal(), ~values.any(axis=1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dimension_count", [512, 2048])
def test_pdist_many_dimensions_is_within_tolerance(kind, dimension_count):
    x = KINDS[kind](np.random.default_rng(0), (60, dimension_count)).astype(np.float32)
    np.testing.assert_allclose(pdist(x).array, reference.distances(x, x), rtol=1e-4)


def test_distances_inputs_that_original_miscomputed_are_correct():
    assert pdist(np.float32([[4096]]), np.float32([[4097]])).item() == 1
    assert pdist(np.float32([[5.2]]), np.float32([[5.201]])).item() == pytest.approx(1e-6, rel=1e-3)
    assert pdist(np.float32([[89.8, 78.0, 94.7, 63.3]])).item() == 0
    for size in 1e-7, 1e20:
        assert cosine_distance(np.float32([[size, 0]]), np.float32([[1, 0]])).item() == 0


def test_pdist_common_offset_leaves_gradient_unchanged():
    steps = np.random.default_rng(0).integers(-9, 9, (8, 3)).astype(np.float32)
    near, far = (chainer.Variable(steps + offset) for offset in (0, 1e6))
    for x in near, far:
        run_backward(pdist(x), np.random.default_rng(1).normal(size=(8, 8)))
    assert_close(far.grad, near.grad, 1e-4)


@pytest.mark.parametrize("is_double_backprop", [False, True])
def test_cosine_distance_zero_row_gets_zero_gradient(is_double_backprop):
    x = chainer.Variable(np.float32([[0, 0], [1, 2], [3, 1]]))
    (gradient,) = chainer.grad(
        [chainer.functions.sum(cosine_distance(x))], [x], enable_double_backprop=is_double_backprop
    )
    assert gradient.array[0].tolist() == [0, 0]
    assert gradient.array[1:].all()


@parametrize_distances
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_distances_non_finite_row_leaves_other_rows_finite(function, value):
    y = function(np.float32([[1, 0], [value, 1], [0, 1]])).array
    assert np.isfinite(y).tolist() == [[True, False, True], [False] * 3, [True, False, True]]


@parametrize_distances
def test_distances_empty_set_gives_empty_matrix(function):
    empty, rows = np.ones((0, 3), np.float32), np.ones((2, 3), np.float32)
    assert [function(*x).shape for x in [(empty,), (empty, rows), (rows, empty)]] == [
        (0, 0),
        (0, 2),
        (2, 0),
    ]


@parametrize_distances
@pytest.mark.parametrize(
    "inputs",
    [
        [np.ones(3)],
        [np.eye(3), np.ones(3)],
        [np.ones((2, 3), int)],
        [np.ones((2, 3)), np.ones((2, 4))],
        [np.ones((2, 3)), np.ones((2, 3), np.float32)],
    ],
)
def test_distances_invalid_types_raise(function, inputs):
    with pytest.raises(InvalidType):
        function(*inputs)


@parametrize_distances
@pytest.mark.parametrize("is_double_backprop", [False, True])
@pytest.mark.parametrize("input_count", [1, 2])
@pytest.mark.parametrize("dimension_count", [64, 2048])
def test_distances_large_weights_on_equal_rows_leave_gradient_unchanged(
    real_xp, function, is_double_backprop, input_count, dimension_count
):
    rows = np.random.default_rng(0).normal(size=(24, dimension_count)).astype(np.float32)
    rows[1] = rows[0]

    def compute_gradient(excludes_equal_rows):
        xs = [chainer.Variable(real_xp.asarray(rows)) for _ in range(input_count)]
        y = function(*xs)
        gy = real_xp.where(y.array > 0, 1, 0 if excludes_equal_rows else 1e8).astype(np.float32)
        return chainer.grad(
            [y], xs, [chainer.Variable(gy)], enable_double_backprop=is_double_backprop
        )[-1]

    assert_close(
        compute_gradient(excludes_equal_rows=False),
        to_host(compute_gradient(excludes_equal_rows=True).array),
        1e-4,
    )


def test_pdist_distant_row_leaves_near_pair_gradient_accurate(xp):
    x = chainer.Variable(xp.asarray(np.float32([[0], [1e-3], [1e6]])))
    run_backward(pdist(x), np.float32([[0, 1, 0], [0, 0, 0], [0, 0, 0]]))
    np.testing.assert_allclose(to_host(x.grad).ravel(), [-2e-3, 2e-3, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "metric"), [(pdist, "sqeuclidean"), (cosine_distance, "cosine")]
)
def test_distances_several_row_blocks_equal_reference(xp, function, metric):
    x = np.random.default_rng(0).normal(size=(601, 20)).astype(np.float32)
    assert_close(function(xp.asarray(x)), reference.distances(x, x, metric))
