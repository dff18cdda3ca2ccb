import numpy as np
import pytest
from PIL import ExifTags, Image

from chainer_reid import ReIDDataset

GRAY_LEVELS = np.uint16([[7000, 60000]])


def read_example(path, size=None):
    return ReIDDataset(np.array([str(path)]), np.array([1]), np.array([1]), size)[0][0]


@pytest.mark.parametrize("size", [None, (3, 2)])
@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GRAY_LEVELS),
        ("a.tif", GRAY_LEVELS),
        ("a.tif", GRAY_LEVELS.astype(">u2")),
        ("a.pgm", GRAY_LEVELS.astype(np.int32)),
        ("a.tif", np.float32(GRAY_LEVELS / 65535)),
    ],
)
def test_image_high_bit_depth_is_scaled(tmp_path, name, pixels, size):
    Image.fromarray(pixels).save(tmp_path / name)
    image = read_example(tmp_path / name, size)
    assert (image.dtype, image.shape) == (np.float32, (3, *(size or (1, 2))))
    np.testing.assert_allclose(image[:, 0], [[0.107, 0.916]] * 3, atol=5e-4)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_image_undefined_range_raises(tmp_path, dtype):
    Image.fromarray(GRAY_LEVELS.astype(dtype)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a\.tif.*from 7000 to 60000"):
        read_example(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "rotation_count"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_image_exif_orientation_is_applied(tmp_path, name, orientation, rotation_count):
    upright = np.kron([[0, 80], [160, 240]], np.ones((16, 8))).astype(np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(upright, rotation_count)).convert("RGB")
    stored.save(tmp_path / name, exif=exif)
    np.testing.assert_allclose(read_example(tmp_path / name)[0], upright / 255, atol=0.1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5])
def test_image_truncated_file_raises_with_its_name(tmp_path, name, fraction):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1")).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cannot read the image .*{name}"):
        read_example(path)


def test_image_missing_file_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.jpg"):
        read_example(tmp_path / "a.jpg")


def test_dataset_unequal_lengths_raise():
    with pytest.raises(ValueError, match="ids has 2 entries but paths has 1"):
        ReIDDataset(np.array(["a.jpg"]), np.array([1, 2]), np.array([1]))
