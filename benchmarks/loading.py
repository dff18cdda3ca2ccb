"""Loading a table of embeddings, against ``pandas.read_csv``."""

from functools import partial

import numpy as np
import pandas

import chainer_reid
from benchmarks.timing import BenchmarkCase, create_temporary_directory


def build_table_case(row_count, dimension_count, dtype):
    path = f"{create_temporary_directory()}/embeddings.csv"
    values = np.random.default_rng(0).standard_normal((row_count, dimension_count), dtype)
    indices = np.arange(row_count)
    paths = [f"images/{index}.jpg" for index in indices]
    labels = pandas.DataFrame({"path": paths, "id": indices // 8, "cam": indices % 6})
    labels.join(pandas.DataFrame(values).add_prefix("f")).to_csv(path, index=False)
    return BenchmarkCase(
        lambda: chainer_reid.load(path).query.shape,
        lambda: pandas.read_csv(path).iloc[:, labels.shape[1] :].shape,
    )


CASES = {
    "loading a table": {
        "20,000 x 512, float32": partial(build_table_case, 20_000, 512, np.float32),
        "2,500 x 2,048, float64": partial(build_table_case, 2_500, 2_048, np.float64),
    }
}
