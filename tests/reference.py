"""Reference implementations of what the package computes: dense matrices, full sorts, float64."""

import numpy as np


def ordered_sum(terms):
    """Sum the last axis in the order that docs/engine.md defines."""
    vectorized_length = terms.shape[-1] // 16 * 16
    lanes = np.zeros((*terms.shape[:-1], 16))
    for start in range(0, vectorized_length, 16):
        lanes += terms[..., start : start + 16]
    for half in (8, 4, 2, 1):
        lanes = lanes[..., :half] + lanes[..., half:]
    total = lanes[..., 0]
    for k in range(vectorized_length, terms.shape[-1]):
        total = total + terms[..., k]
    return total


def distances(query, gallery, metric="sqeuclidean"):
    """The values that are ranked. For 'euclidean' these are the squares."""
    a, b = np.asarray(query, np.float64), np.asarray(gallery, np.float64)
    if metric == "inner_product":
        return np.array([-ordered_sum(row * b) for row in a])
    if metric != "cosine":
        return np.array([ordered_sum((row - b) ** 2) for row in a]).reshape(len(a), len(b))
    a, b = (np.ldexp(x, -np.frexp(abs(x).max(axis=1, keepdims=True))[1]) for x in (a, b))
    a, b = a[:, None], b[None]
    aa, ab, bb = ordered_sum(a * a), ordered_sum(a * b), ordered_sum(b * b)
    with np.errstate(all="ignore"):
        cosine = np.copysign(np.sqrt(np.minimum(ab * ab / (aa * bb), 1)), ab)
        perpendicular = a * bb[..., None] - b * ab[..., None]
        near = ordered_sum(perpendicular**2) / (aa * bb * bb) / (1 + cosine)
    return np.where(aa * bb == 0, 1, np.where(1 - cosine < 2.0**-12, near, 1 - cosine))


def pairs(
    query_ids,
    gallery_ids=None,
    query_cams=None,
    gallery_cams=None,
    ignore_label=-1,
    separate_cameras=False,
):
    """Return which pairs are not ignored, and which have equal ids."""
    is_leave_one_out = gallery_ids is None
    if is_leave_one_out:
        gallery_ids, gallery_cams = query_ids, query_cams
    query_ids, gallery_ids = np.asarray(query_ids)[:, None], np.asarray(gallery_ids)
    is_same_id = query_ids == gallery_ids
    is_included = (
        ~np.eye(len(is_same_id), dtype=bool)
        if is_leave_one_out
        else np.ones(is_same_id.shape, bool)
    )
    if ignore_label is not None:
        is_included &= (query_ids != ignore_label) & (gallery_ids != ignore_label)
    if query_cams is not None:
        is_included &= ~(
            (np.asarray(query_cams)[:, None] == gallery_cams) & (is_same_id | separate_cameras)
        )
    return is_included, is_same_id


def match_ranks(matrix, is_included, is_same_id, ties="worst"):
    """Return, for each query, the 1-based ranks of its matches."""
    ranks = []
    for row, is_row_included, is_match in zip(matrix, is_included, is_same_id):
        row, is_match = row[is_row_included], is_match[is_row_included]
        order = np.lexsort((is_match, row)) if ties == "worst" else np.argsort(row, kind="stable")
        ranks.append(np.flatnonzero(is_match[order]) + 1)
    return ranks


def scores(ranks):
    """Return each score's value for each query, NaN without a match."""

    def compute_query_scores(query_ranks):
        j = np.arange(1, len(query_ranks) + 1)
        previous_precisions = np.where(
            query_ranks == 1, 1, (j - 1) / np.maximum(query_ranks - 1, 1)
        )
        is_within_r = query_ranks <= len(query_ranks)
        return (
            query_ranks[0],
            np.mean(j / query_ranks),
            np.mean(j / query_ranks + previous_precisions) / 2,
            len(query_ranks) / query_ranks[-1],
            np.mean(j / query_ranks * is_within_r),
            np.mean(is_within_r),
        )

    table = np.array(
        [
            compute_query_scores(query_ranks) if len(query_ranks) else [np.nan] * 6
            for query_ranks in ranks
        ]
    )
    return dict(
        zip(["first_rank", "mAP", "mAP_trapezoid", "mINP", "map_at_r", "r_precision"], table.T)
    )


def assert_scores(result, ranks):
    expected = scores(ranks)
    first = expected.pop("first_rank")
    np.testing.assert_array_equal(result.first_rank, first)
    np.testing.assert_allclose(result.ap, expected["mAP"], rtol=1e-13)
    np.testing.assert_allclose(result.inp, expected["mINP"], rtol=1e-13)
    for name, values in expected.items():
        np.testing.assert_allclose(
            getattr(result, name), np.nanmean(values), rtol=1e-13, err_msg=name
        )
    first = first[~np.isnan(first)]
    assert result.n_valid == len(first)
    np.testing.assert_array_equal(result.cmc[:300], [np.mean(first <= k) for k in range(1, 301)])


def threshold(matrix, is_included, is_same_id, max_fpr):
    """Return the true positive rate, the false positive rate and the threshold."""
    positives, negatives = matrix[is_included & is_same_id], matrix[is_included & ~is_same_id]
    best = 0.0, 0.0, -np.inf
    for value in np.unique(positives):
        if np.mean(negatives <= value) <= max_fpr:
            best = np.mean(positives <= value), np.mean(negatives <= value), value
    return best


def single_shot_cmc(matrix, is_included, is_same_id, gallery_ids, ties, length):
    curves = []
    for row, is_row_included, is_match in zip(matrix, is_included, is_same_id):
        match_curves = []
        for match in np.flatnonzero(is_row_included & is_match):
            wins_tie = np.arange(len(row)) < match if ties == "index" else True
            is_before = (row < row[match]) | ((row == row[match]) & wins_tie)
            pmf = np.eye(1, length)[0]
            for identity in np.unique(gallery_ids[is_row_included & ~is_match]):
                fraction = is_before[is_row_included & (gallery_ids == identity)].mean()
                pmf = np.convolve(pmf, [1 - fraction, fraction])[:length]
            match_curves.append(pmf.cumsum())
        if match_curves:
            curves.append(np.mean(match_curves, axis=0))
    return np.mean(curves, axis=0)


def rerank(embeddings, metric, k1, k2, lambda_):
    """Return the re-ranked distances of all rows to all, with sets, as the paper defines them.

    Ties between neighbors go to the lower projection that docs/engine.md defines, and equal rows
    share the first one's vector.
    """
    embeddings = np.asarray(embeddings, np.float64)
    direction = np.float32(np.random.RandomState(0).uniform(-1, 1, embeddings.shape[1]))
    rows = embeddings[np.argsort(-ordered_sum(embeddings * direction))]
    first_copies = [(rows == row).all(axis=1).argmax() for row in embeddings]
    matrix, count = distances(rows, rows, metric), len(rows)
    scaled = matrix / np.where(matrix.max(axis=1) > 0, matrix.max(axis=1), 1)[:, None]
    order = np.argsort(matrix, axis=1, kind="stable")

    def find_reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    vectors = np.zeros((count, count))
    for i in range(count):
        reciprocal_set = find_reciprocal(i, k1)
        half_sets = [find_reciprocal(j, round(k1 / 2)) for j in reciprocal_set]
        members = sorted(
            reciprocal_set.union(
                *(half for half in half_sets if 3 * len(half & reciprocal_set) > 2 * len(half))
            )
        )
        vectors[i, members] = np.exp(-scaled[i, members]) / np.exp(-scaled[i, members]).sum()
    if k2 > 1:
        vectors = vectors[order[:, :k2]].mean(axis=1)
    intersections = np.array([np.minimum(vector, vectors).sum(axis=1) for vector in vectors])
    blended = (1 - lambda_) * (1 - intersections / (2 - intersections)) + lambda_ * scaled
    return blended[np.ix_(first_copies, first_copies)]
