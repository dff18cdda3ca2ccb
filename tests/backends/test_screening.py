"""The inequality ``lower <= exact <= upper``, in every precision and instruction set."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from llvmlite import ir

from chainer_reid import KReciprocal, evaluate, search
from chainer_reid._backends import get_backend
from chainer_reid._backends.cpu import embedding_tiles, precision
from chainer_reid._backends.cpu.kernels import integer_product
from chainer_reid._core.arrays import to_host
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import EmbeddingSource
from chainer_reid._retrieval.reranking import build_reranked_source
from tests import reference
from tests.strategies import embeddings, make_clustered_split, override_tuning

#: The layout of AVX-512 VNNI, with its two instructions written in portable LLVM IR.
EmulatedVnni = namedtuple(
    "EmulatedVnni", integer_product.Avx512Vnni._fields, defaults=integer_product.Avx512Vnni()
)
ALWAYS_SCREEN = {
    "MAX_UNSCREENED_QUERIES": 0,
    "MAX_UNSCREENED_COST": 0,
    "MIN_INTEGER_DIMENSIONS": 1,
    "MIN_INTEGER_QUERIES": 1,
    "MIN_INTEGER_COST": 0,
}
metrics = st.sampled_from(["sqeuclidean", "cosine", "inner_product"])


def emit_emulated_instruction(builder, name, total, item, query):
    group_size, int32 = {"vpdpbusd": 4, "vpdpwssd": 2}[name], ir.IntType(32)
    length = total.type.count * group_size
    narrow, wide = ir.VectorType(ir.IntType(32 // group_size), length), ir.VectorType(int32, length)
    extend_item = builder.zext if name == "vpdpbusd" else builder.sext
    products = builder.mul(
        extend_item(builder.bitcast(item, narrow), wide),
        builder.sext(builder.bitcast(query, narrow), wide),
    )
    for offset in range(group_size):
        lanes = ir.Constant(total.type, list(range(offset, length, group_size)))
        total = builder.add(total, builder.shuffle_vector(products, products, lanes))
    return total


def list_cpu_precisions():
    instruction_sets = [*integer_product.list_instruction_sets(), EmulatedVnni()]
    integers = [
        precision.Precision(t, 0.5, x) for x in instruction_sets for t in (np.int8, np.int16)
    ]
    return [precision.FLOAT32, *integers]


@pytest.fixture(
    params=list_cpu_precisions(),
    ids=lambda x: f"{x.dtype.__name__}-{type(x.instructions).__name__}",
)
def _single_precision(request, monkeypatch):
    monkeypatch.setattr(embedding_tiles, "list_precisions", lambda _: [request.param])
    if isinstance(request.param.instructions, EmulatedVnni):
        monkeypatch.setattr(integer_product, "emit_instruction", emit_emulated_instruction)


def compute_bounds(xp, query, gallery, metric, rerank=None):
    """Return the lower bounds, the scaled exact distances and the upper bounds."""
    readers = [ArrayReader("rows", xp.asarray(x)) for x in (query, gallery)]
    backend, source = (
        get_backend(query=readers[0].array),
        EmbeddingSource(*readers, METRICS[metric]),
    )
    exact = reference.distances(query, gallery, metric)
    with override_tuning(**ALWAYS_SCREEN), np.errstate(over="ignore"):
        if rerank:
            source = build_reranked_source(backend, source, rerank)
            pairs = np.indices(exact.shape, np.int64).reshape(2, -1)
            exact = to_host(backend.compute_pair_distances(source, *pairs)).reshape(exact.shape)
        lower, upper, scale = backend.compute_bounds(source)
        return to_host(lower), (exact * scale).astype(np.float32), to_host(upper)


def assert_bounds_hold(*arguments):
    lower, exact, upper = compute_bounds(*arguments)
    assert (lower <= exact).all()
    assert (exact <= upper).all()


@pytest.mark.usefixtures("_single_precision")
@given(values=embeddings(90), metric=metrics)
def test_cpu_bounds_contain_exact_distance(values, metric):
    assert_bounds_hold(np, values[:13], values[13:], metric)


@settings(max_examples=25)
@given(values=embeddings(40), metric=metrics, is_reranked=st.booleans())
def test_backend_bounds_contain_exact_distance(xp, values, metric, is_reranked):
    rerank = KReciprocal(5, 2) if is_reranked and metric != "inner_product" else None
    assert_bounds_hold(xp, values[:7], values[7:], metric, rerank)


def make_saturating_rows(dimension_count):
    """Return rows whose codes all have the largest magnitude, in every pattern of a word group."""
    k = np.arange(dimension_count)
    signs = [np.ones(dimension_count), *(1.0 - 2 * (k >> bit & 1) for bit in range(5))]
    rows = np.array([*signs, *(k % period == 0 for period in (2, 4, 16, dimension_count)), k < 2])
    return np.concatenate([rows, -rows]).astype(np.float32)


@pytest.mark.usefixtures("_single_precision")
@pytest.mark.parametrize("dimension_count", [2, 16, 61, 2048, 16_384])
@pytest.mark.parametrize("metric", ["sqeuclidean", "inner_product"])
def test_cpu_bounds_saturating_codes_contain_exact_distance(dimension_count, metric):
    rows = make_saturating_rows(dimension_count)
    assert_bounds_hold(np, rows, rows, metric)


@pytest.mark.parametrize("dimension_count", [61, 4096])
def test_backend_bounds_aligned_rounding_errors_contain_exact_distance(xp, dimension_count):
    # Every coordinate rounds the same way in float16, and every partial sum is truncated.
    rows = make_saturating_rows(dimension_count) * np.float32(1 + 0.99 * 2.0**-11)
    assert_bounds_hold(xp, rows, rows, "inner_product")


@pytest.mark.usefixtures("_single_precision")
def test_cpu_bounds_ordinary_rows_are_narrow():
    query, _, gallery, _ = make_clustered_split(20, 300, 256)
    lower, exact, upper = compute_bounds(np, query, gallery, "sqeuclidean")
    assert np.median((upper - lower) / exact) < 0.08


@pytest.mark.parametrize("instructions", integer_product._INSTRUCTION_SETS.items())
def test_instruction_assembles_for_its_processor(instructions):
    import llvmlite.binding as llvm

    if not llvm.get_process_triple().startswith("x86_64"):
        pytest.skip("needs an x86-64 LLVM target")
    feature, (lane_count, _, _, has_vnni) = instructions
    module, vector = ir.Module(), ir.VectorType(ir.IntType(32), lane_count)
    function = ir.Function(module, ir.FunctionType(vector, [vector] * 3), "step")
    builder, name = (
        ir.IRBuilder(function.append_basic_block()),
        "vpdpbusd" if has_vnni else "vpmaddubsw",
    )
    builder.ret(integer_product.emit_instruction(builder, name, *function.args[: 2 + has_vnni]))
    machine = llvm.Target.from_default_triple().create_target_machine("x86-64", feature)
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert name in assembly
    assert ("zmm" in assembly) == (lane_count == 16)
    assert ("{vex}" in assembly) == (feature == "+avxvnni")


@pytest.mark.skipif(not integer_product.list_instruction_sets(), reason="needs an integer product")
def test_precision_rises_only_for_queries_with_many_ambiguous_pairs(monkeypatch):
    query, query_ids, gallery, gallery_ids = make_clustered_split(600, 9000, 64, 300, noise=0.5)
    query_ids[::2] = np.roll(query_ids[::2], 1)  # their matches are now among the non-matches
    last_sizes, multiply = np.zeros(600, int), embedding_tiles._Multiplier.multiply

    def record_precision(self, rows, block, precision, gallery):
        last_sizes[rows] = np.dtype(precision.dtype).itemsize
        return multiply(self, rows, block, precision, gallery)

    monkeypatch.setattr(embedding_tiles._Multiplier, "multiply", record_precision)
    with override_tuning(1, MIN_INTEGER_DIMENSIONS=1, MIN_INTEGER_COST=0):
        evaluate(query, query_ids, gallery, gallery_ids)
    assert np.mean(last_sizes[1::2] == 1) > 0.95
    assert np.mean(last_sizes[::2] == 1) < 0.05


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_leave_one_out_computes_each_pair_once_and_equals_brute_force(
    monkeypatch, threads, is_rounded
):
    x, ids, _, _ = make_clustered_split(500, 0, 3 if is_rounded else 24, 170)
    x = x.round() if is_rounded else x
    entry_counts, multiply = [], embedding_tiles._Multiplier.multiply

    def count_entries(self, rows, block, *arguments):
        entry_counts.append(len(rows) * (block.stop - block.start))
        return multiply(self, rows, block, *arguments)

    monkeypatch.setattr(embedding_tiles._Multiplier, "multiply", count_entries)
    with override_tuning(threads, TILE_ROWS=18, TILE_COLUMNS=50, MIN_TASK_COST=1, **ALWAYS_SCREEN):
        result, indices = evaluate(x, ids, ties="index"), search(x, None, 9)[1]
    assert sum(entry_counts) < 2 * 0.56 * len(x) ** 2
    matrix = reference.distances(x, x)
    reference.assert_scores(result, reference.match_ranks(matrix, *reference.pairs(ids), "index"))
    np.fill_diagonal(matrix, np.inf)
    np.testing.assert_array_equal(indices, matrix.argsort(axis=1, kind="stable")[:, :9])
