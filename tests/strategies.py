"""Small splits that are hard to rank exactly, and engine settings that reach every path on them."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from chainer_reid import set_num_threads
from chainer_reid._core import tuning

KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "ties": lambda random, shape: random.integers(-2, 3, shape).astype(float),
    "codes": lambda random, shape: random.choice([-1.0, 1.0], shape),
    "collapsed": lambda random, shape: np.tile(random.normal(size=shape[1]), (shape[0], 1)),
    "duplicates": lambda random, shape: random.normal(size=(4, shape[1]))[
        random.integers(4, size=shape[0])
    ],
    "offset": lambda random, shape: 4096 + random.normal(size=shape),
    "far clusters": lambda random, shape: (
        random.choice([-999, 999], (shape[0], 1)) + random.normal(0, 0.01, shape)
    ),
    "near duplicates": lambda random, shape: (
        random.normal(size=(3, shape[1]))[random.integers(3, size=shape[0])]
        * random.normal(1, 2e-7, shape)
    ),
    "zero rows": lambda random, shape: (
        random.normal(size=shape) * random.integers(2, size=(shape[0], 1))
    ),
}
#: Powers of ten by which all rows, or each row on its own, may be scaled.
EXPONENTS = {np.float16: (-6, 0), np.float32: (-42, 33), np.float64: (-200, 140)}

LAYOUTS = {
    "C": lambda array: array,
    "Fortran": lambda array: array.T.copy().T,
    "strided": lambda array: array.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
}


@st.composite
def embeddings(draw, n):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    width = draw(st.sampled_from([1, 2, 3, 16, 19, 48, 130]))
    values = KINDS[draw(st.sampled_from(sorted(KINDS)))](random, (n, width))
    dtype = draw(st.sampled_from([np.float32, np.float32, np.float64, np.float16]))
    scaled = draw(st.sampled_from([None, None, None, (1, 1), (n, 1)]))
    if scaled:
        values = values * 10.0 ** random.integers(*EXPONENTS[dtype], scaled)
    return values.astype(dtype)


@dataclass
class Split:
    query: np.ndarray
    gallery: np.ndarray
    labels: dict  # the keyword arguments that evaluate and reference.pairs share
    layout: str

    def arrays(self, xp):
        sides = ["query"] if "gallery_ids" not in self.labels else ["query", "gallery"]
        return {side: LAYOUTS[self.layout](xp.asarray(getattr(self, side))) for side in sides}


@st.composite
def splits(draw, largest=150):
    alone = draw(st.booleans())
    query_count = draw(st.integers(2, min(largest, 70)) if alone else st.integers(1, 20))
    gallery_count = 0 if alone else draw(st.sampled_from([1, 5, 30, 64, largest]))
    values = draw(embeddings(query_count + gallery_count))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    ids = random.integers(-1, draw(st.sampled_from([2, 4, 12])), len(values))
    columns = {"ids": ids}
    if draw(st.booleans()):
        columns["cams"] = random.integers(3, size=len(values))
    labels = {f"query_{name}": column[:query_count] for name, column in columns.items()}
    if not alone:
        labels |= {f"gallery_{name}": column[query_count:] for name, column in columns.items()}
    labels["ignore_label"] = draw(st.sampled_from([-1, None]))
    labels["separate_cameras"] = "cams" in columns and draw(st.booleans())
    layout = draw(st.sampled_from(sorted(LAYOUTS)))
    return Split(values[:query_count], values if alone else values[query_count:], labels, layout)


_rows, _columns = st.sampled_from([3, 8, 512]), st.sampled_from([7, 70, 1024])
tuning_settings = st.fixed_dictionaries(
    {
        "threads": st.sampled_from([1, 2, 3, 8]),
        "TILE_ROWS": _rows,
        "TILE_COLUMNS": _columns,
        "DEVICE_TILE_ENTRIES": st.sampled_from([400, 1 << 27]),
        "DEVICE_BLOCK_ELEMENTS": st.sampled_from([1 << 11, 1 << 27]),
        "MAX_DEVICE_BUFFER_FRACTION": st.sampled_from([2**-22, 1 / 12, 1 / 12]),
        "DEVICE_TILE_COLUMNS": st.sampled_from([40, 1 << 17]),
        "MAX_QUERY_BLOCK_ROWS": st.sampled_from([5, 2048]),
        "MIN_QUERY_BLOCK_ROWS": st.sampled_from([2, 256]),
        "MAX_UNSCREENED_QUERIES": st.sampled_from([0, 0, 0, 1000]),
        "MAX_UNSCREENED_COST": st.just(0),
        "MIN_TASK_COST": st.just(1),
        "BATCH_COUNTERS": st.sampled_from([60, 1 << 20]),
        "CHUNK_ELEMENTS": st.sampled_from([1024, 1 << 20]),
        "MAX_CONVERTED_ELEMENTS": st.sampled_from([0, 1 << 24]),
        "SAMPLE_ROWS": st.sampled_from([2, 32]),
        "MAX_INSERTION_SORT_LENGTH": st.sampled_from([2, 128]),
        "PENDING_CANDIDATES_PER_NEIGHBOR": st.sampled_from([0, 2]),
        "MIN_INTEGER_DIMENSIONS": st.just(1),
        "MIN_INTEGER_QUERIES": st.sampled_from([1, 1, 1, 96]),
        "MIN_INTEGER_COST": st.just(0),
        "MIN_EXCHANGED_MATCHES": st.sampled_from([0, 0, 1 << 14]),
        "BRACKET_SIGMAS": st.sampled_from([0.0, 4.0]),
    }
)


@contextmanager
def override_tuning(threads=None, **constants):
    set_num_threads(threads)
    try:
        with ExitStack() as stack:
            for name, value in constants.items():  # an unknown name raises AttributeError
                stack.enter_context(mock.patch.object(tuning, name, value))
            yield
    finally:
        set_num_threads(None)


def make_clustered_split(query_count, gallery_count, width=32, id_count=40, noise=1.0, seed=0):
    """Return evaluate's four positional arguments."""
    random = np.random.default_rng(seed)
    ids = random.integers(id_count, size=query_count + gallery_count)
    values = random.normal(size=(id_count, width))[ids] + random.normal(0, noise, (len(ids), width))
    values = values.astype(np.float32)
    return values[:query_count], ids[:query_count], values[query_count:], ids[query_count:]
