import chainer
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType
from hypothesis import given, strategies as st

import chainer_reid
from chainer_reid import (
    cmc,
    cosine_distance,
    mean_average_precision,
    pdist,
    recognition_rate_at_k,
    streaming_mean_average_precision,
    streaming_mean_cmc_at_k,
)
from tests import reference
from tests.functions.original import assert_close, parametrize_cases
from tests.strategies import override_tuning, splits, tuning_settings

NAMES = ["probe_x", "probe_y", "gallery_x", "gallery_y"]


def make_single_probe_batch(points, labels):
    return np.float32([[0]]), np.int32([1]), np.float32(points)[:, None], np.int32(labels)


@parametrize_cases("recognition_rate_at_k")
def test_recognition_rate_recorded_cases_equal_original(xp, case):
    y = recognition_rate_at_k(
        *(xp.asarray(case[name]) for name in NAMES), case["k"], case["measure"]
    )
    assert isinstance(y.array, xp.ndarray)
    assert y.dtype == np.float32
    assert_close(y, case["y"], 1e-6)


def check_stream(function, case, xp, names, **options):
    batches = [
        {name: xp.asarray(case[f"{name}_{i}"]) for name in names}
        for i in range(len(case["values"]))
    ]
    value, update = function(**batches[0], **options, measure=case["measure"])
    for _ in range(2):
        assert float(value().array) == 0
        for i, expected in enumerate(case["values"]):
            assert_close(update(**batches[i]) if i else update(), expected, 1e-6)
            assert_close(value(), expected, 1e-6)
        assert isinstance(value().array, xp.ndarray)
        value.reset()


@parametrize_cases("streaming_mean_cmc_at_k")
def test_streaming_cmc_recorded_cases_equal_original(xp, case):
    check_stream(streaming_mean_cmc_at_k, case, xp, NAMES, k=case["k"])


@parametrize_cases("streaming_mean_averge_precision")
def test_streaming_map_recorded_cases_equal_original(xp, case):
    check_stream(chainer_reid.streaming_mean_averge_precision, case, xp, [*NAMES, "good_mask"])


@given(
    split=splits(),
    settings=tuning_settings,
    has_mask=st.booleans(),
    metric=st.sampled_from(["sqeuclidean", "cosine", "given"]),
)
def test_metrics_any_split_equals_reference(xp, split, settings, has_mask, metric):
    ids = [split.labels[name] for name in ("query_ids", "gallery_ids") if name in split.labels]
    ignore_label = split.labels["ignore_label"]
    is_included, is_same_id = reference.pairs(*ids, ignore_label=ignore_label)
    mask = (
        np.random.default_rng(0).integers(2, size=is_included.shape)
        if has_mask
        else np.ones(is_included.shape)
    )
    matrix = reference.distances(split.query, split.gallery, metric)
    measure = {"sqeuclidean": pdist, "cosine": cosine_distance}.get(
        metric, lambda a, b: xp.asarray(matrix)
    )
    inputs = [
        x
        for rows, labels in zip(split.arrays(xp).values(), ids)
        for x in (rows, xp.asarray(labels))
    ]
    options = {"good_mask": xp.asarray(mask) if has_mask else None, "measure": measure}
    options["ignore_label"] = ignore_label
    ranks = [
        r
        for r in reference.match_ranks(matrix, is_included & (mask > 0), is_same_id, "index")
        if len(r)
    ]
    with override_tuning(**settings):
        curve, mean = cmc(*inputs, k=9, **options), mean_average_precision(*inputs, **options)
    assert_close(mean, reference.scores(ranks)["mAP"].mean() if ranks else np.nan, 1e-12)
    assert_close(
        curve, [np.mean([r[0] <= k for r in ranks] or np.nan) for k in range(1, 10)], 1e-12
    )


@pytest.mark.parametrize(
    ("points", "labels", "mask", "expected"),
    [
        ([1, 2, 3], [2, 1, 1], [0, 1, 1], 1),
        ([1, 2], [2, 1], [0, 1], 1),
        ([1, 2, 3], [1, 2, 1], [1, 1, 0], 1),
        ([1, 2, 3], [1, 2, 1], [0, 1, 1], 0.5),
        ([12, 11], [2, 1], None, 1),
    ],
)
def test_streaming_map_inputs_that_original_miscomputed_are_correct(points, labels, mask, expected):
    _, update = streaming_mean_average_precision(
        *make_single_probe_batch(points, labels), mask and np.float32([mask])
    )
    assert update().item() == expected


def test_recognition_rate_inputs_that_original_miscomputed_are_correct():
    for points in [12, 11], [2e-5, 1e-5]:
        assert recognition_rate_at_k(*make_single_probe_batch(points, [2, 1]), 1).item() == 1
    assert (
        recognition_rate_at_k(
            *make_single_probe_batch([90, 100], [2, 1]), 1, lambda a, b: -b.T
        ).item()
        == 1
    )
    assert recognition_rate_at_k(*make_single_probe_batch([1, 2], [1, 2]), 3).item() == 1
    for function in recognition_rate_at_k, streaming_mean_cmc_at_k, cmc:
        with pytest.raises(ValueError, match="k must be"):
            function(*make_single_probe_batch([1, 2], [1, 2]), 0)


def test_recognition_rate_several_matches_differs_from_cmc():
    batch = make_single_probe_batch([1, 2, 3], [1, 2, 1])
    assert [recognition_rate_at_k(*batch, k).item() for k in (1, 2, 3)] == [1, 0.5, 1]
    assert cmc(*batch, k=3).array.tolist() == [1, 1, 1]


def test_metrics_probe_without_match_is_excluded():
    _, _, *gallery = make_single_probe_batch([1, 2], [1, 2])
    probes = np.float32([[0], [0]]), np.int32([1, 9])
    assert_close(recognition_rate_at_k(*probes, *gallery, 1), [1, np.nan])
    _, update = streaming_mean_cmc_at_k(*probes, *gallery, 1)
    assert update(probe_y=np.int32([8, 9])).item() == 0
    assert update().item() == update(probe_y=np.int32([8, 9])).item() == 1
    assert update(probe_x=probes[0][:0], probe_y=probes[1][:0]).item() == 1


@pytest.mark.parametrize(
    "measure", [pdist, cosine_distance, lambda a, b: np.zeros((len(a), len(b)))]
)
@pytest.mark.parametrize("labels", [[1, 2], [3, 4]])
def test_stream_non_finite_batch_gives_nan_until_reset(measure, labels):
    diverged_batch = dict(zip(NAMES, make_single_probe_batch([1, np.inf], labels)))
    assert np.isnan(cmc(**diverged_batch, measure=measure).item())
    value, update = streaming_mean_average_precision(
        *make_single_probe_batch([1, 2], [1, 2]), measure=measure
    )
    assert np.isnan([update(**diverged_batch).item(), update().item(), value().item()]).all()
    value.reset()
    assert update().item() == 1


def test_stream_stale_mask_or_unknown_name_raises():
    batch = make_single_probe_batch([1, 2], [2, 1])
    value, update = streaming_mean_average_precision(*batch, np.float32([[0, 1]]))
    with pytest.raises(ValueError, match="good_mask"):
        update(probe_x=batch[0])
    with pytest.raises(TypeError, match="not probes"):
        update(probes=batch[0])
    assert value().item() == 0
    assert update(probe_x=batch[0], good_mask=None).item() == 0.5


def test_metrics_measure_using_chainer_gives_result_without_graph():
    x = chainer.Variable(np.float32([[[1, 0]], [[2, 0]], [[0, 1]], [[0, 2]]]))
    y = mean_average_precision(x, np.uint8([1, 1, 2, 2]), measure=lambda a, b: -a[:, 0] @ b[:, 0].T)
    assert (y.item(), y.creator) == (1, None)


@pytest.mark.parametrize(
    "change",
    [
        {"probe_x": np.ones(1)},
        {"probe_x": np.ones((1, 2))},
        {"probe_y": np.ones(1)},
        {"probe_y": np.array(1)},
        {"good_mask": np.array(1)},
        {"gallery_y": np.ones(3, int)},
        {"good_mask": np.ones((2, 1))},
        {"measure": lambda a, b: np.ones((2, 1))},
    ],
)
def test_metrics_invalid_types_raise(change):
    with pytest.raises(InvalidType):
        cmc(**dict(zip(NAMES, make_single_probe_batch([1, 2], [1, 2]))) | change)


def test_metrics_infinite_measure_on_ignored_pairs_is_accepted():
    def measure(a, b):
        return pdist(a, b).array + np.diag([np.inf] * 4)

    x, t = np.float32([[0], [1], [3], [9]]), np.int32([1, 1, 2, 2])
    for gallery in (), (x, t, ~np.eye(4, dtype=bool)):
        assert mean_average_precision(x, t, *gallery, measure=measure).item() == pytest.approx(
            5 / 6
        )


def test_cmc_no_match_in_debug_mode_gives_nan():
    with chainer.using_config("debug", True):
        assert np.isnan(cmc(np.eye(3, dtype=np.float32), np.int32([1, 2, 3])).array).all()
