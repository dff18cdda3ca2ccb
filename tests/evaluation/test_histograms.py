import numpy as np
import pytest

from chainer_reid.io import Split
from tests.strategies import make_clustered_split


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "inner_product"])
@pytest.mark.parametrize(("side", "row_count"), [("query", 1), ("gallery", 1), ("gallery", 12)])
def test_histograms_rows_of_huge_norm_leave_most_bins_filled(side, row_count, metric):
    names = "query", "query_ids", "gallery", "gallery_ids"
    arrays = dict(zip(names, make_clustered_split(60, 300, id_count=10)))
    outliers = arrays[side][:row_count]
    outliers *= 1e6 / np.linalg.norm(outliers, axis=1, keepdims=True)
    histograms = Split(**arrays).analyse(metric=metric).histograms
    counts = histograms.matches + histograms.non_matches
    assert counts.sum() == 60 * 300
    assert np.count_nonzero(counts) > 50
