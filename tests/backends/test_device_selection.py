"""Arrays on GPU 1 are processed there while GPU 0 is current. The mock checks each access."""

import chainer
import numpy as np
import pytest

import chainer_reid
from chainer_reid import KReciprocal, evaluate, evaluate_distances, search
from chainer_reid.io import Split
from tests.functions.original import assert_close
from tests.strategies import make_clustered_split

pytestmark = pytest.mark.parametrize("xp", ["emulated_gpu"], indirect=True)

QUERY, QUERY_IDS, GALLERY, GALLERY_IDS = make_clustered_split(12, 40, 6, id_count=4, noise=2)


def send_to_second_gpu(xp, *arrays):
    with xp.cuda.Device(1):
        return [xp.asarray(array) for array in arrays]


@pytest.mark.parametrize("has_host_query", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"fpr": 0.1, "single_gallery_shot": True}, {"rerank": KReciprocal(5, 2)}]
)
def test_evaluate_arrays_on_second_gpu_equals_cpu(xp, options, has_host_query):
    query, *others = send_to_second_gpu(xp, QUERY, QUERY_IDS, GALLERY, GALLERY_IDS)
    actual = evaluate(QUERY if has_host_query else query, *others, **options)
    assert xp.state.launches
    assert actual.to_dict() == evaluate(QUERY, QUERY_IDS, GALLERY, GALLERY_IDS, **options).to_dict()
    assert xp.cuda.Device().id == 0


def test_evaluate_distances_matrix_on_second_gpu_equals_cpu(xp):
    matrix = QUERY @ GALLERY.T
    actual = evaluate_distances(*send_to_second_gpu(xp, matrix), QUERY_IDS, GALLERY_IDS)
    assert actual.to_dict() == evaluate_distances(matrix, QUERY_IDS, GALLERY_IDS).to_dict()


def test_search_arrays_on_second_gpu_returns_arrays_there(xp):
    actual = search(*send_to_second_gpu(xp, QUERY, GALLERY), 3, metric="euclidean")
    for array, expected in zip(actual, search(QUERY, GALLERY, 3, metric="euclidean")):
        assert array.device.id == 1
        np.testing.assert_array_equal(array.get(), expected)


def test_analyse_arrays_on_second_gpu_equals_cpu(xp):
    actual, expected = (
        Split(query=query, query_ids=QUERY_IDS, gallery=gallery, gallery_ids=GALLERY_IDS).analyse()
        for query, gallery in (send_to_second_gpu(xp, QUERY, GALLERY), (QUERY, GALLERY))
    )
    assert actual.worst == expected.worst
    np.testing.assert_array_equal(actual.histograms.non_matches, expected.histograms.non_matches)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: chainer_reid.pdist(x),
        lambda x, t: chainer_reid.cosine_distance(x),
        lambda x, t: chainer_reid.huber_loss(x, x, 1),
        chainer_reid.batch_hard_triplet_loss,
        lambda x, t: chainer_reid.magnet_loss(x, t, unique_labels=[0, 1])[0],
        chainer_reid.mean_average_precision,
    ],
)
def test_function_batch_on_second_gpu_returns_arrays_there(xp, function):
    features, labels = send_to_second_gpu(xp, QUERY, QUERY_IDS)
    x = chainer.Variable(features)
    y = function(x, labels)
    assert y.array.device.id == 1
    assert_close(y, function(QUERY, QUERY_IDS).array, 1e-4)
    if y.creator is not None:
        (y.grad,) = send_to_second_gpu(xp, np.ones(y.shape, y.dtype))
        y.backward()
        assert x.grad.device.id == 1


@pytest.mark.parametrize(
    "function", [chainer_reid.softmargin_triplet_loss, chainer_reid.magnet_loss]
)
def test_loss_labels_on_another_gpu_raises(xp, function):
    with pytest.raises(ValueError, match="features is on GPU 0 and labels is on GPU 1"):
        function(xp.asarray(QUERY), *send_to_second_gpu(xp, QUERY_IDS))
