import numpy as np
import pytest
from hypothesis import given, strategies as st

from chainer_reid import transforms

RANDOM_TRANSFORMS = [
    transforms.random_flip,
    transforms.random_crop,
    transforms.random_affine,
    transforms.random_erasing,
]
SEEDS = st.integers(0, 2**32)


def make_image(shape=(3, 24, 12), dtype=np.float32):
    return np.random.default_rng(0).uniform(0.6, 1, shape).astype(dtype)


@pytest.mark.parametrize("transform", RANDOM_TRANSFORMS)
@given(
    seed=SEEDS,
    shape=st.tuples(st.sampled_from([1, 3]), st.integers(1, 20), st.integers(1, 20)),
    dtype=st.sampled_from("efd"),
)
def test_transform_is_seeded_and_keeps_input_shape_and_dtype(transform, seed, shape, dtype):
    image = make_image(shape, dtype)
    first, second = (transform(image, np.random.default_rng(seed)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(image, make_image(shape, dtype))
    assert (first.shape, first.dtype) == (shape, image.dtype)
    assert 0 <= first.min() <= first.max() <= 1


@pytest.mark.parametrize("transform", RANDOM_TRANSFORMS)
@pytest.mark.parametrize("image", [np.zeros((3, 4, 4), np.uint8), np.zeros((4, 4))])
def test_transform_invalid_image_raises(transform, image):
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        transform(image, np.random.default_rng(0))


@pytest.mark.parametrize("transform", [transforms.random_flip, transforms.random_erasing])
def test_transform_is_applied_with_its_probability(transform):
    image, random = make_image(), np.random.default_rng(0)
    changes = [(transform(image, random, 0.3) != image).any() for _ in range(2000)]
    assert np.mean(changes) == pytest.approx(0.3, abs=0.03)
    with pytest.raises(ValueError, match="probability"):
        transform(image, random, 50)


def test_random_crop_reaches_every_translation():
    image, random = np.pad(np.ones((1, 1, 1)), [(0, 0), (2, 2), (2, 2)]), np.random.default_rng(0)
    positions = {transforms.random_crop(image, random, 2).argmax() for _ in range(400)}
    assert positions == set(range(25))


@given(seed=SEEDS)
def test_random_erasing_fills_one_rectangle_of_the_published_size(seed):
    image = make_image((3, 256, 128))
    erased = transforms.random_erasing(image, np.random.default_rng(seed), 1)
    rows, columns = np.nonzero((erased != image).all(axis=0))
    height, width = np.ptp(rows) + 1, np.ptp(columns) + 1
    assert height * width == len(rows)
    assert 0.019 < len(rows) / image[0].size < 0.41
    assert 0.28 < height / width < 3.5
    np.testing.assert_allclose(erased[:, rows[0], columns[0]], [0.485, 0.456, 0.406], 1e-6)


def test_random_affine_moves_pixels_with_the_stated_deviations():
    coordinates, random = np.indices((41, 21)).astype(float), np.random.default_rng(0)
    sources = np.array([transforms.random_affine(coordinates, random) for _ in range(1000)])
    centers = sources[:, :, 20, 10]
    np.testing.assert_allclose(centers.mean(axis=0), [20, 10], atol=0.2)
    np.testing.assert_allclose(centers.std(axis=0), [0.05 * 41, 0.05 * 21], 0.1)
    steps = sources[:, :, 21, 10] - centers
    np.testing.assert_allclose(
        [steps.mean(axis=0), steps.std(axis=0)], [[1, 0], [0.1] * 2], 0, 0.01
    )


def test_normalize_batch_matches_formula(real_xp):
    images = make_image((2, 3, 4, 5))
    expected = (images.transpose(0, 2, 3, 1) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    actual = transforms.normalize(real_xp.asarray(images))
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual.transpose(0, 2, 3, 1).tolist(), expected, 1e-5)
    with pytest.raises(ValueError, match="uint8"):
        transforms.normalize(images.astype(np.uint8))
