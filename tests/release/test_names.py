"""The import paths in docs/api.md of 0.1.0."""

import importlib

import pytest

import chainer_reid

NAMES_BY_MODULE = {
    "chainer_reid": """
        evaluate evaluate_distances Result Threshold search KReciprocal bootstrap compare Interval
        check_split SplitCheck get_num_threads set_num_threads
    """,
    "chainer_reid.io": "load Split",
    "chainer_reid.datasets": """
        read_folder read_msmt17_list ReIDDataset parse_name split_by_identity split_by_camera
    """,
    "chainer_reid.iterators": "IdentitySampler",
    "chainer_reid.visualizations": "plot_cmc plot_distances plot_cameras plot_ranking write_report",
    "chainer_reid.functions": """
        pdist cosine_distance softmargin_triplet_loss batch_hard_triplet_loss magnet_loss
        huber_loss HuberLoss cmc mean_average_precision recognition_rate_at_k
        streaming_mean_cmc_at_k streaming_mean_average_precision streaming_mean_averge_precision
    """,
    "chainer_reid.links": "CosineSoftmax",
    "chainer_reid.extensions": "ReIDEvaluator embed",
}


@pytest.mark.parametrize("module_name", NAMES_BY_MODULE)
def test_released_names_are_importable_from_their_documented_paths(module_name):
    module = importlib.import_module(module_name)
    for name in NAMES_BY_MODULE[module_name].split():
        assert name in module.__all__
        assert callable(getattr(module, name))
        if module_name != "chainer_reid.visualizations":
            assert getattr(chainer_reid, name) is getattr(module, name)
