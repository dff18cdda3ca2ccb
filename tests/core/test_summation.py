import math

import numpy as np
from hypothesis import given, strategies as st

from chainer_reid._core.summation import sum_exactly

GENERATORS = {
    "uniform": lambda random, size: random.random(size),
    "all exponents": lambda random, size: np.ldexp(
        random.random(size), -random.integers(1075, size=size)
    ),
    "subnormal": lambda random, size: random.random(size) * 1e-310,
    "near one": lambda random, size: 1 - random.integers(3, size=size) * 2.0**-53,
    "reciprocals": lambda random, size: 1 / random.integers(1, 50, size),
    "rounding ties": lambda random, size: random.choice([0, 1, 2.0**-45, 2.0**-200], size),
    "zeros": lambda random, size: np.zeros(size),
}


@given(
    size=st.sampled_from([0, 1, 999, 1000, 1023, 1024, 4097, 20_000]),
    seed=st.integers(0, 2**32),
)
def test_sum_exactly_any_order_equals_fsum(size, seed):
    random = np.random.default_rng(seed)
    for name, generate in GENERATORS.items():
        values = generate(random, size)
        expected, original = math.fsum(values.tolist()), values.copy()
        assert sum_exactly(values) == sum_exactly(np.sort(values)) == expected, name
        np.testing.assert_array_equal(values, original)
