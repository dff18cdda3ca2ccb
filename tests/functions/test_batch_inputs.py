"""Ignored labels, pooled features and a gallery that contains the probes, in every function."""

import chainer
import numpy as np
import pytest

import chainer_reid
from chainer_reid import (
    batch_hard_triplet_loss,
    cmc,
    cosine_distance,
    evaluate,
    magnet_loss,
    mean_average_precision,
    pdist,
    recognition_rate_at_k,
    softmargin_triplet_loss,
)
from chainer_reid._core.arrays import to_host
from tests.functions.original import assert_close, run_backward

FEATURES = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
LABELS = np.arange(24, dtype=np.int32) // 2 % 4 - 1


def split_batch(x, t):
    return x[::2], t[::2], x[1::2], t[1::2]


def compute_mean_rate(x, t, **options):
    rates = recognition_rate_at_k(*split_batch(x, t), 2, **options).array
    return chainer.Variable(np.array(np.nanmean(to_host(rates))))


LOSSES = {
    "batch_hard_triplet_loss": batch_hard_triplet_loss,
    "softmargin_triplet_loss": softmargin_triplet_loss,
    "magnet_loss": lambda x, t, **options: magnet_loss(x, t, **options)[0],
}
FUNCTIONS = LOSSES | {
    "cmc": lambda x, t, **options: cmc(x, t, k=4, **options),
    "mean_average_precision": mean_average_precision,
    "recognition_rate_at_k": compute_mean_rate,
    "streaming_mean_cmc_at_k": lambda x, t, **options: chainer_reid.streaming_mean_cmc_at_k(
        *split_batch(x, t), 2, **options
    )[1](),
    "streaming_mean_average_precision": lambda x, t, **options: (
        chainer_reid.streaming_mean_average_precision(*split_batch(x, t), **options)[1]()
    ),
}


@pytest.mark.parametrize("ignore_label", [-1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_ignore_label_equals_removing_samples(xp, name, ignore_label):
    function, is_included = FUNCTIONS[name], ignore_label != LABELS
    actual = function(xp.asarray(FEATURES), xp.asarray(LABELS), ignore_label=ignore_label)
    expected = function(FEATURES[is_included], LABELS[is_included], ignore_label=None)
    assert_close(actual, expected.array)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_default_ignores_minus_one_except_in_originals(name):
    ignored, included = (FUNCTIONS[name](FEATURES, LABELS, ignore_label=x) for x in (-1, None))
    is_original = name not in ("batch_hard_triplet_loss", "cmc", "mean_average_precision")
    assert (ignored.array != included.array).any()
    assert_close(FUNCTIONS[name](FEATURES, LABELS), (included if is_original else ignored).array, 0)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_ignored_samples_get_zero_gradient(xp, name):
    x, included = chainer.Variable(xp.asarray(FEATURES)), chainer.Variable(FEATURES[LABELS >= 0])
    run_backward(LOSSES[name](x, xp.asarray(LABELS), ignore_label=-1), 1)
    run_backward(LOSSES[name](included, LABELS[LABELS >= 0]), 1)
    assert not to_host(x.grad)[LABELS < 0].any()
    assert_close(to_host(x.grad)[LABELS >= 0], included.grad)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_unsigned_labels_never_equal_minus_one(xp, name):
    labels = LABELS.astype(np.uint8)
    actual = FUNCTIONS[name](xp.asarray(FEATURES), xp.asarray(labels), ignore_label=-1)
    assert_close(actual, FUNCTIONS[name](FEATURES, LABELS, ignore_label=None).array)


@pytest.mark.parametrize("ignore_label", ["junk", 0.5, [-1]])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_non_integer_ignore_label_raises(name, ignore_label):
    with pytest.raises(ValueError, match="ignore_label must be an integer"):
        FUNCTIONS[name](FEATURES, LABELS, ignore_label=ignore_label)


def test_functions_only_ignored_samples_give_zero_loss_and_nan_score(xp):
    batch = xp.asarray(FEATURES), xp.asarray(np.full(24, -1))
    for loss in batch_hard_triplet_loss, softmargin_triplet_loss:
        assert_close(loss(*batch, ignore_label=-1), 0.0)
    for gallery in (), batch:
        assert_close(mean_average_precision(*batch, *gallery), np.nan)


def test_magnet_loss_only_ignored_samples_raises():
    with pytest.raises(ValueError, match="only ignore_label"):
        magnet_loss(FEATURES, np.full(24, -1), ignore_label=-1)


@pytest.mark.parametrize(
    "function",
    [*FUNCTIONS.values(), lambda x, t: pdist(x), lambda x, t: cosine_distance(x[:3], x)],
    ids=[*FUNCTIONS, "pdist", "cosine_distance"],
)
def test_function_pooled_features_equal_flat_features(function):
    flat, pooled = chainer.Variable(FEATURES), chainer.Variable(FEATURES[:, :, None, None])
    expected, actual = function(flat, LABELS), function(pooled, LABELS)
    assert_close(actual, expected.array, 0)
    if expected.creator is not None:
        for y in expected, actual:
            run_backward(y, np.ones(y.shape))
        assert_close(pooled.grad, flat.grad[:, :, None, None], 0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_unpooled_feature_maps_raise(name):
    with pytest.raises(chainer.utils.type_check.InvalidType, match="ndim == 2"):
        FUNCTIONS[name](FEATURES.reshape(24, 2, 2, 1), LABELS)


@pytest.mark.parametrize("measure", [pdist, lambda a, b: pdist(a, b).array])
@pytest.mark.parametrize("order", [np.arange(24), np.arange(24)[::-1]], ids=["same", "reversed"])
def test_batch_scores_gallery_equal_to_probes_are_leave_one_out(xp, measure, order):
    arrays = [xp.asarray(x) for x in (FEATURES, LABELS, FEATURES[order], LABELS[order])]
    expected = evaluate(FEATURES, LABELS)
    assert expected.cmc[0] < 1
    assert_close(cmc(*arrays, k=5, measure=measure), expected.cmc[:5], 1e-12)
    assert_close(mean_average_precision(*arrays, measure=measure), expected.mAP, 1e-12)


def test_originals_gallery_equal_to_probes_rank_each_probe_first():
    arrays = FEATURES, LABELS, FEATURES, LABELS
    assert recognition_rate_at_k(*arrays, 1).array.all()
    assert chainer_reid.streaming_mean_cmc_at_k(*arrays, 1)[1]().item() == 1
    streamed = chainer_reid.streaming_mean_average_precision(*split_batch(FEATURES, LABELS)[:2] * 2)
    assert streamed[1]().item() > mean_average_precision(FEATURES[::2], LABELS[::2]).item() + 0.2
