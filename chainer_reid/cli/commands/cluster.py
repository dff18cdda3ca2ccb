"""``chainer-reid cluster``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_reid.cli import options, output

if TYPE_CHECKING:
    import numpy as np

    from chainer_reid.io import Split

DESCRIPTION = "Group embeddings into identities, by DBSCAN on their Jaccard distances."
EXAMPLES = ("embeddings.npz --csv clusters.csv",)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    options.add_input_options(parser, options.select_files("query", "gallery", "query_ids"))
    parser.add_argument("--csv", type=Path, metavar="OUT", help="write each item's cluster")
    group = parser.add_argument_group("clustering")
    group.add_argument(
        "--eps", type=float, default=0.6, help="the largest distance of neighbors (default: 0.6)"
    )
    group.add_argument(
        "--min-samples",
        type=int,
        default=4,
        metavar="N",
        help="the neighbors of a core point, itself included (default: 4)",
    )
    group.add_argument("--k1", type=int, default=30, help="default: 30")
    group.add_argument("--k2", type=int, default=6, help="default: 6")
    options.add_device_options(group)


def run_command(args: Namespace) -> str:
    """Cluster the queries and the gallery together, and return the clusters or their count."""
    import numpy as np

    from chainer_reid._core.validation import as_embeddings
    from chainer_reid._retrieval.clustering import cluster_embeddings
    from chainer_reid.cli import inputs
    from chainer_reid.cli.embeddings import move_to_device
    from chainer_reid.io.usage import remove_fields
    from chainer_reid.io.writing import write_csv

    inputs.set_thread_count(args)
    (split,) = inputs.read_splits(args, needs_labels=False)
    split = remove_fields(split, ["distances"], "cluster needs embeddings")
    split.require("query")
    matrix, indices = split.query, {"query": np.arange(len(split.query))}
    if split.gallery is not None:
        query, gallery = as_embeddings(split.query, split.gallery)
        indices["gallery"] = np.arange(len(gallery))
        if split.image_keys is not None:  # an image on both sides counts once
            indices["gallery"] = np.flatnonzero(~np.isin(*reversed(split.image_keys)))
        matrix = np.concatenate([query, gallery[indices["gallery"]]])
    labels = cluster_embeddings(
        move_to_device(matrix, args.device), args.eps, args.min_samples, k1=args.k1, k2=args.k2
    )
    columns = _describe_rows(split, indices) | {"cluster": labels.tolist()}
    cluster_count, outlier_count = int(labels.max()) + 1, int((labels < 0).sum())
    if args.csv:
        write_csv(args.csv, columns, split.sources)
    if args.json:
        counts = {"cluster_count": cluster_count, "outlier_count": outlier_count}
        return output.format_json(counts | columns, split)
    summary = (
        f"{len(labels)} items: {cluster_count} clusters, {outlier_count} outliers (cluster -1)"
    )
    table = f"wrote {args.csv}" if args.csv else output.format_table(columns)
    return output.append_usage(f"{table}\n{summary}", split)


def _describe_rows(split: Split, indices: dict[str, np.ndarray]) -> dict[str, list[object]]:
    sides = [output.describe_items(split, side, rows, "item") for side, rows in indices.items()]
    if len(sides) == 1:
        return sides[0]
    query, gallery = sides
    columns = {name: query[name] + gallery[name] for name in query if name in gallery}
    return {"side": [side for side, rows in indices.items() for _ in rows], **columns}
