"""``chainer-reid search``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_reid.cli import options, output

if TYPE_CHECKING:
    import numpy as np

    from chainer_reid.io import Split

DESCRIPTION = "List each query's nearest gallery items."
EXAMPLES = ("--query q.npy --gallery g.npy -k 5", "pytorch_result.mat --apply-protocol")

_PAIR_OPTIONS = (
    "separate_cameras",
    "clothes_mode",
    "sysu",
    "ignore_equal",
    "relevance",
    "difficulty",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    options.add_input_options(parser, options.select_files("query", "gallery", *options.LABELS))
    parser.add_argument("-k", type=int, default=10, help="items per query (default: 10)")
    parser.add_argument("--csv", type=Path, metavar="OUT", help="write the table to a file")
    options.add_distance_options(parser)
    group = parser.add_argument_group("protocol")
    group.add_argument(
        "--apply-protocol",
        action="store_true",
        help="omit the pairs that evaluate ignores; the options below need it",
    )
    options.add_pair_options(group)


def run_command(args: Namespace) -> str:
    """Search the gallery, and return the neighbors or the name of the file that has them."""
    import numpy as np

    from chainer_reid.cli import inputs
    from chainer_reid.io.writing import write_csv

    inputs.set_thread_count(args)
    split, distances, indices = _search_gallery(args)
    is_found = indices >= 0
    side = "gallery" if split.has_gallery else "query"
    if args.csv or not args.json:
        query_indices, positions = np.nonzero(is_found)
        columns = {
            **output.describe_items(split, "query", query_indices, "query"),
            "rank": (positions + 1).tolist(),
            **output.describe_items(split, side, indices[is_found], "gallery"),
            "distance": distances[is_found].tolist(),
        }
    if args.csv:
        write_csv(args.csv, columns, split.sources)
    if args.json:
        matrices = {"distances": distances, "indices": split.get_file_rows(side, indices)}
        values = {
            name: [row[flags].tolist() for row, flags in zip(matrix, is_found)]
            for name, matrix in matrices.items()
        }
        if split.query_rows is not None:
            values["query_rows"] = split.query_rows.tolist()
        return output.format_json(values, split)
    query_count, k = indices.shape
    if args.csv:
        count = k if is_found.all() else f"up to {k}"
        text = f"wrote {count} items for each of {query_count} queries to {args.csv}"
    elif split.query_image_directory or split.gallery_image_directory:
        text = _format_ranked_lists(columns, split, side)
    else:
        text = output.format_table(columns)
    return output.append_usage(text, split)


def _format_ranked_lists(columns: dict[str, list[object]], split: Split, gallery_side: str) -> str:
    """Return the table with each query named once, and paths relative to their directories."""
    from chainer_reid.io.image_paths import strip_directory

    titles, table = [], {"query": [], "rank": columns["rank"]}
    for prefix, side in ("query", "query"), ("gallery", gallery_side):
        directory = getattr(split, f"{side}_image_directory")
        names = columns.get(f"{prefix}_name", columns[prefix])
        table[prefix] = [strip_directory(str(name), directory) for name in names]
        titles += [f"{prefix} images: {output.format_value(directory)}"] if directory else []
    table["query"] = [
        name if rank == 1 else "" for name, rank in zip(table["query"], table["rank"])
    ]
    table["distance"] = columns["distance"]
    has_query_ids = any(str(label) != "-1" for label in columns.get("query_id", ()))
    if has_query_ids and "gallery_id" in columns:
        pairs = zip(columns["query_id"], columns["gallery_id"])
        table["same id"] = ["yes" if first == second else "" for first, second in pairs]
    elif "gallery_id" in columns:
        table["id"] = columns["gallery_id"]
    return "\n".join([*titles, "", output.format_table(table)])


def _search_gallery(args: Namespace) -> tuple[Split, np.ndarray, np.ndarray]:
    from chainer_reid._core.arrays import to_host
    from chainer_reid._retrieval.search import search
    from chainer_reid.cli import embeddings, inputs, protocols
    from chainer_reid.io.usage import remove_fields, remove_labels

    search_options = inputs.build_evaluation_options(args)
    has_pair_options = any(getattr(args, name) for name in _PAIR_OPTIONS)
    if not args.apply_protocol and (has_pair_options or args.ignore_label != "-1"):
        raise ValueError("the protocol options need --apply-protocol")
    (split,) = inputs.read_splits(args, needs_labels=args.apply_protocol)
    split = remove_fields(split, ["distances"], "search needs embeddings")
    split.require("query", *(() if split.gallery_ids is None else ("gallery",)))
    if args.apply_protocol:
        split, pair_options = protocols.apply_protocol_options(split, args)
        split = embeddings.prepare_matrices(split, args, pair_options["ignore_label"])
        return split, *split.search(args.k, **search_options, **pair_options)
    split = remove_labels(split, "clothes", "without --apply-protocol")
    split = embeddings.prepare_matrices(split, args, ignore_label=None)
    distances, indices = search(split.query, split.gallery, args.k, **search_options)
    return split, to_host(distances), to_host(indices)
