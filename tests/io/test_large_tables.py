"""Tables that are large enough for pandas to parse their chunks on several threads."""

from pathlib import Path

import numpy as np
import pytest

from chainer_reid import load

ROW_COUNT, DIMENSION_COUNT = 9000, 64
HEADER = ",".join(["id", *(f"f{index}" for index in range(DIMENSION_COUNT))])


@pytest.fixture(scope="module")
def table():
    values = np.random.default_rng(0).standard_normal((ROW_COUNT, DIMENSION_COUNT))
    rows = [",".join(map(repr, [index // 4, *row])) for index, row in enumerate(values.tolist())]
    return values, rows


def load_lines(lines, newline="\n"):
    Path("table.csv").write_bytes(newline.join(lines).encode())
    return load("table.csv")


@pytest.mark.parametrize(
    ("header", "newline"),
    [
        (HEADER, "\n"),
        ("\ufeff" + HEADER, "\r\n"),
        (HEADER, "\r"),
        (HEADER.replace("id", '"id"'), "\n"),
    ],
    ids=["plain", "bom_and_crlf", "cr", "quoted"],
)
def test_load_gives_exact_values_in_row_order(table, header, newline):
    values, rows = table
    split = load_lines([header, *rows], newline)
    np.testing.assert_array_equal(split.query, values)
    np.testing.assert_array_equal(split.query_ids, np.arange(ROW_COUNT) // 4)


@pytest.mark.parametrize("suffix", ["x", ",1.5"])
def test_load_damaged_last_row_raises_with_line_number(table, suffix):
    rows = table[1]
    with pytest.raises(ValueError, match=f"line {ROW_COUNT + 1}"):
        load_lines([HEADER, *rows[:-1], rows[-1] + suffix])
