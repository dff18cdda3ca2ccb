"""The parts of the composed losses that run on the mock of CuPy, which counts synchronizations."""

import numpy as np
import pytest

from chainer_reid._core.arrays import to_host
from chainer_reid.functions.loss import label_masks
from tests.functions.losses import LOSSES, make_batch
from tests.functions.original import assert_close

pytestmark = pytest.mark.parametrize("xp", ["emulated_gpu"], indirect=True)


def test_label_masks_on_gpu_mark_invalid_labels_without_synchronization(xp):
    labels = xp.asarray(np.int64([1, -1, 1, 0, 7]))
    indices, indicators = label_masks.encode_classes(labels, 2, -1, np.float32)
    one_hot = label_masks.encode_one_hot(indices, indicators, 2)
    is_positive, is_negative = label_masks.find_pairs(labels[:4], -1)
    assert xp.state.synchronization_count == 0
    assert_close(one_hot, [[0, 1], [0, 0], [0, 1], [1, 0], [np.nan, 0]])
    assert np.argwhere(to_host(is_positive)).tolist() == [[0, 2], [2, 0]]
    assert np.argwhere(to_host(is_negative)).tolist() == [[0, 3], [2, 3], [3, 0], [3, 2]]


def test_smoothed_cross_entropy_on_gpu_equals_cpu_without_synchronization(xp):
    loss, batch = LOSSES["smoothed_cross_entropy"], make_batch(3)
    actual = loss.compute_with_gradients(*map(xp.asarray, batch))
    assert xp.state.synchronization_count == 0
    for value, expected in zip(actual, loss.compute_with_gradients(*batch)):
        assert_close(value, expected)
