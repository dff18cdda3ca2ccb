"""Dense references, written from the published definitions, and the recorded outputs."""

import functools
import math
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parents[2]

seeds = st.integers(0, 2**32 - 1)


@functools.cache
def load_recorded():
    with np.load(ROOT / "tests" / "data" / "protocol_values.npz") as archive:
        return dict(archive)


def load_recorded_split(prefix, xp, kinds=("ids", "cams")):
    values, split = load_recorded(), {}
    for side in "query", "gallery":
        split[side] = xp.asarray(values[f"{prefix}_{side}"])
        split |= {f"{side}_{kind}": values[f"{prefix}_{side}_{kind}"] for kind in kinds}
    return split


def make_tied_split(random, query_count=12, gallery_count=40, id_count=5):
    """Return evaluate's arguments, with small integers as coordinates and -1 among the ids."""
    split = {}
    for side, count in ("query", query_count), ("gallery", gallery_count):
        split[side] = random.integers(-3, 4, (count, 3)).astype(np.float32)
        split[f"{side}_ids"] = random.integers(-1, id_count, count)
        split[f"{side}_cams"] = random.integers(1, 7, count)
    return split


def move_to_device(split, xp):
    return {k: xp.asarray(v) if k in ("query", "gallery") else v for k, v in split.items()}


def compute_distances(split):
    query, gallery = split["query"], split.get("gallery", split["query"])
    return np.square(query[:, None].astype(float) - gallery).sum(axis=2)


def compare_labels(split, kind):
    query = split[f"query_{kind}"]
    return query[:, None] == split.get(f"gallery_{kind}", query)


def classify_pairs(split):
    """Return which pairs have one id, and which are kept by the camera rule and ignore_label."""
    is_positive, query_ids = compare_labels(split, "ids"), split["query_ids"]
    is_kept = (query_ids != -1)[:, None] & (split.get("gallery_ids", query_ids) != -1)
    if "query_cams" in split:
        is_kept &= ~(is_positive & compare_labels(split, "cams"))
    if "gallery" not in split:
        np.fill_diagonal(is_kept, False)
    return is_positive, is_kept


def sort_gallery(distances, is_positive, is_kept):
    """Return each query's kept items in order, with a match after the non-matches that tie."""
    return [
        np.array(sorted(np.flatnonzero(kept), key=lambda j: (row[j], positive[j])), int)
        for row, positive, kept in zip(distances, is_positive, is_kept)
    ]


def list_match_ranks(distances, is_positive, is_kept):
    orders = sort_gallery(distances, is_positive, is_kept)
    return [(np.flatnonzero(row[order]) + 1).tolist() for row, order in zip(is_positive, orders)]


def compute_scores(ranks, k):
    """Return every score of one query."""
    count, precisions = len(ranks), [j / rank for j, rank in enumerate(ranks, 1)]
    previous = [j / (rank - 1) if rank > 1 else 1 for j, rank in enumerate(ranks)]

    def count_hits(cutoff):
        return sum(rank <= cutoff for rank in ranks)

    def sum_gains(values):
        return sum(1 / math.log2(1 + rank) for rank in values if rank <= k)

    hit_count, last_rank = count_hits(k), min(k, ranks[-1])
    return {
        "mAP": sum(precisions) / count,
        "mAP_trapezoid": (sum(precisions) + sum(previous)) / (2 * count),
        "mINP": count / ranks[-1],
        "map_at_r": sum(precisions[: count_hits(count)]) / count,
        "r_precision": count_hits(count) / count,
        f"map@{k}": sum(precisions[:hit_count]) / min(count, k),
        f"map_cut@{k}": sum(precisions[:hit_count]) / count,
        f"map_hits@{k}": sum(precisions[:hit_count]) / max(hit_count, 1),
        f"precision@{k}": hit_count / k,
        f"mp@{k}": count_hits(last_rank) / last_rank,
        f"hit_rate@{k}": float(hit_count > 0),
        f"recall_fraction@{k}": hit_count / count,
        f"recognition_rate@{k}": hit_count / min(count, k),
        f"ndcg@{k}": sum_gains(ranks) / sum_gains(range(1, count + 1)),
        "mrr": 1 / ranks[0],
    }
