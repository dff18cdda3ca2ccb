from dataclasses import replace

import numpy as np
import pytest

from chainer_reid import bootstrap, compare, evaluate
from tests.strategies import make_clustered_split


def draw_two_models(random, id_count):
    """Score two models on new identities, some of whom are harder than others for both."""
    ids = np.repeat(np.arange(id_count), 8)
    centers = random.normal(size=(id_count, 8))[ids]
    noise = random.uniform(0.2, 1, id_count)[ids, None] * random.normal(size=(2, len(ids), 8))
    is_query = np.arange(len(ids)) % 8 < 3
    models = centers + noise[0], centers + 0.8 * noise[0] + 0.3 * noise[1]
    return [evaluate(x[is_query], ids[is_query], x[~is_query], ids[~is_query]) for x in models]


@pytest.mark.parametrize(("id_count", "min_coverage"), [(20, 0.9), (100, 0.93)])
def test_bootstrap_95_percent_intervals_have_nominal_coverage(id_count, min_coverage):
    random = np.random.default_rng(id_count)
    intervals = []
    for _ in range(1000):
        first, second = draw_two_models(random, id_count)
        outputs = bootstrap(first, n_resamples=500), compare(first, second, n_resamples=500)
        intervals.append([interval for output in outputs for interval in output.values()])
    values, lower_bounds, upper_bounds = np.moveaxis(intervals, 2, 0)
    coverage = np.mean(
        (lower_bounds <= values.mean(axis=0)) & (values.mean(axis=0) <= upper_bounds), axis=0
    )
    print(id_count, "identities:", coverage)  # the table in docs/evaluation.md
    assert ((coverage > min_coverage) & (coverage < 0.98)).all(), coverage


def test_bootstrap_fixed_seed_gives_same_interval_around_score():
    result = evaluate(*make_clustered_split(200, 60, noise=2))
    assert result.n_skipped
    assert bootstrap(result) == bootstrap(result) != bootstrap(result, seed=1)
    assert bootstrap(result)["mAP"].value == pytest.approx(result.mAP)
    assert bootstrap(result)["rank1"].value == pytest.approx(result.cmc[0])
    assert compare(result, result)["mAP"] == (0, 0, 0)


def test_compare_different_queries_raises():
    result = evaluate(*make_clustered_split(50, 400))
    with pytest.raises(ValueError, match="same queries"):
        compare(result, evaluate(*make_clustered_split(50, 400, seed=1)))
    with pytest.raises(ValueError, match="skip different queries"):
        compare(result, replace(result, ap=np.r_[np.nan, result.ap[1:]]))


def test_bootstrap_invalid_arguments_raise():
    with pytest.raises(ValueError, match="at least 2 identities"):
        bootstrap(evaluate(np.eye(3), [1, 1, 2]))
    with pytest.raises(ValueError, match="confidence"):
        bootstrap(evaluate(*make_clustered_split(50, 400)), confidence=95)
