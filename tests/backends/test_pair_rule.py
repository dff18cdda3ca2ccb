"""The general pair rule, in every reduction of both back ends, equals a dense reference."""

from typing import NamedTuple

import numpy as np
from hypothesis import given, strategies as st

from chainer_reid._backends import get_backend
from chainer_reid._backends.interface import NO_GROUPS, Groups
from chainer_reid._core import csr
from chainer_reid._core.arrays import to_host
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import EmbeddingSource, MatrixSource
from chainer_reid.protocols.pair_rule import (
    IGNORED,
    MATCH,
    NON_MATCH,
    IndexLists,
    PairRule,
    create_pair_rule,
)
from tests import reference
from tests.strategies import KINDS, override_tuning, tuning_settings


class RuleCase(NamedTuple):
    rule: PairRule
    classes: np.ndarray  #: (Q, G), from dense comparisons
    query: np.ndarray
    gallery: np.ndarray
    source_kind: str

    def build_inputs(self, xp):
        """Return the back end, the source, and the dense distances."""
        is_matrix = self.source_kind == "matrix"
        metric = "sqeuclidean" if is_matrix else self.source_kind
        distances = reference.distances(self.query, self.gallery, metric)
        query, gallery = (ArrayReader("x", xp.asarray(x)) for x in (self.query, self.gallery))
        source = EmbeddingSource(query, gallery, METRICS[metric])
        if is_matrix:
            source = MatrixSource(ArrayReader("distances", xp.asarray(distances)))
        backend = get_backend(query=query.array)
        backend.validate_source(source)
        return backend, source, distances


def convert_to_lists(is_listed):
    offsets = csr.compute_offsets(is_listed.sum(axis=1))
    return IndexLists(offsets[:-1], offsets[1:], np.nonzero(is_listed)[1].astype(np.int64))


@st.composite
def draw_rule_case(draw, allows_mask=True):
    # One seed chooses everything, so that even the first few examples combine the rule's parts.
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = int(random.choice([1, 5, 13])), int(random.choice([1, 9, 70, 150]))

    def generate_key(value_count):
        stride = int(random.choice([1, -(2**40)]))
        return tuple(random.integers(value_count, size=size) * stride for size in shape)

    def compare_keys(keys):
        return sum((query[:, None] == gallery for query, gallery in keys), np.zeros(shape)) > 0

    def generate_flags(probability):
        return random.random(shape) < probability if random.integers(2) else None

    ids, is_positive = generate_key(random.choice([2, 6])), generate_flags(0.3)
    is_listed, mask = generate_flags(0.2), generate_flags(0.8) if allows_mask else None
    match_keys, non_match_keys = (
        [generate_key(4) for _ in range(random.integers(3))] for _ in range(2)
    )
    if is_positive is not None:
        ids = np.zeros(shape[0], np.int64), np.ones(shape[1], np.int64)
    lists = (None if x is None else convert_to_lists(x) for x in (is_positive, is_listed))
    rule = create_pair_rule(ids, match_keys, non_match_keys, *lists, mask)
    is_positive = compare_keys([ids]) if is_positive is None else is_positive
    classes = np.where(is_positive, MATCH, NON_MATCH)
    classes[np.where(is_positive, compare_keys(match_keys), compare_keys(non_match_keys))] = IGNORED
    if is_listed is not None:
        classes[is_listed] = IGNORED
    if mask is not None:
        classes[~mask] = IGNORED
    kind = random.choice(["normal", "ties", "duplicates", "far clusters"])
    rows = KINDS[kind](random, (sum(shape), random.choice([2, 19]))).astype(np.float32)
    source_kind = str(random.choice(["sqeuclidean", "cosine", "inner_product", "matrix"]))
    return RuleCase(rule, classes, rows[: shape[0]], rows[shape[0] :], source_kind)


def sort_selected(distances, is_selected):
    indices = np.flatnonzero(is_selected)
    return indices[distances[indices].argsort(kind="stable")]


@given(case=draw_rule_case())
def test_classify_pairs_any_rule_equals_dense_reference(case):
    pairs = np.indices(case.classes.shape, np.int64).reshape(2, -1)
    np.testing.assert_array_equal(case.rule.classify_pairs(*pairs), case.classes.ravel())


@given(case=draw_rule_case(allows_mask=False))
def test_rule_non_match_count_equals_dense_reference(case):
    assert case.rule.count_non_matches() == (case.classes == NON_MATCH).sum()


@given(case=draw_rule_case(), settings=tuning_settings, group_count=st.sampled_from([1, 3, 40]))
def test_matches_and_bin_counts_any_rule_equal_dense_reference(xp, case, settings, group_count):
    query_count, gallery_count = case.classes.shape
    query_indices = np.flatnonzero(np.arange(query_count) % 4 != 1).astype(np.int64)
    group_indices = np.arange(gallery_count, dtype=np.int64) % group_count
    groups = Groups(group_indices, group_count, is_first_bin_only=group_count == 40)
    groups = groups if group_count > 1 else NO_GROUPS
    with override_tuning(**settings):
        backend, source, distances = case.build_inputs(xp)
        edges = backend.sort_matches(source, case.rule, query_indices)
        has_match = (case.classes[query_indices] == MATCH).any(axis=1)
        np.testing.assert_array_equal(edges.compact().query_indices, query_indices[has_match])
        if not has_match.any():
            return
        counts_by_index, worst_counts = (
            backend.count_non_matches(source, case.rule, x, groups)
            for x in (edges, edges._replace(gallery_indices=None))
        )
    starts, stops, edge_distances, edge_indices = map(to_host, edges[1:])
    for position, bins in enumerate(map(slice, starts, stops)):
        query_index = edges.query_indices[position]
        row, classes = distances[query_index], case.classes[query_index]
        matches = sort_selected(row, classes == MATCH)
        np.testing.assert_array_equal(edge_indices[bins], matches)
        np.testing.assert_array_equal(edge_distances[bins], row[matches])
        membership = np.eye(group_count, dtype=int)[group_indices] * (classes == NON_MATCH)[:, None]
        is_lower_index = np.arange(gallery_count) < matches[:, None]
        for counts, precedes_tie in (counts_by_index, is_lower_index), (worst_counts, True):
            is_before = (row < row[matches, None]) | ((row == row[matches, None]) & precedes_tie)
            expected = is_before @ membership
            if groups.is_first_bin_only:
                flags = counts.first_bin_flags[position]
                np.testing.assert_array_equal(flags, expected[:1].any(axis=0))
                expected = expected.sum(axis=1, keepdims=True)
            np.testing.assert_array_equal(counts.bin_counts[bins].cumsum(axis=0), expected)


@given(case=draw_rule_case(), settings=tuning_settings, k=st.sampled_from([1, 4, 150]))
def test_select_top_k_any_rule_equals_dense_reference(xp, case, settings, k):
    k = min(k, len(case.gallery))
    with override_tuning(**settings):
        backend, source, distances = case.build_inputs(xp)
        neighbors = backend.select_top_k(source, case.rule, k)
    masked = np.where(case.classes == IGNORED, np.inf, distances)
    order = masked.argsort(axis=1, kind="stable")[:, :k]
    expected = np.take_along_axis(masked, order, axis=1)
    np.testing.assert_array_equal(to_host(neighbors.distances), expected)
    np.testing.assert_array_equal(
        to_host(neighbors.gallery_indices), np.where(expected < np.inf, order, -1)
    )


@given(case=draw_rule_case(), settings=tuning_settings)
def test_select_within_radius_any_rule_equals_dense_reference(xp, case, settings):
    with override_tuning(**settings):
        backend, source, distances = case.build_inputs(xp)
        attained_radius = np.sort(distances, axis=None)[distances.size // 3]
        for radius in float(attained_radius), float(distances.min()) - 1, np.inf:
            lists = backend.select_within_radius(source, case.rule, radius)
            is_selected = (distances <= radius) & (case.classes != IGNORED)
            indices = np.concatenate(list(map(sort_selected, distances, is_selected)))
            expected = (
                csr.compute_offsets(is_selected.sum(axis=1)),
                distances[np.nonzero(is_selected)[0], indices],
                indices,
            )
            for actual_array, expected_array in zip(lists, expected):
                np.testing.assert_array_equal(to_host(actual_array), expected_array)
