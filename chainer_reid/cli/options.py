"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path

from chainer_reid._distances.metrics import METRICS

MATRICES = {
    "query": "embeddings of the queries, or of the one set",
    "gallery": "embeddings of the gallery",
    "distances": "a matrix of distances, queries by gallery",
}
LABELS = {
    "query_ids": "labels, or a list of image names, which gives the cameras too",
    "gallery_ids": "the same for the gallery",
    "query_cams": "the queries' cameras",
    "gallery_cams": "the gallery's cameras",
    "query_clothes": "the queries' clothes, which select the clothes-changing protocol",
    "gallery_clothes": "the gallery's clothes",
}
_MAIN_FILE_HELP = "one file with everything (.mat, .npz, .pt, .parquet, ...), or a directory"


def _parse_field(text: str) -> tuple[str, str]:
    role, _, name = text.partition("=")
    if not (role and name):
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME, such as query_cams=view: {text!r}")
    return role, name


def _parse_label(text: str) -> str | None:
    return None if text.lower() == "none" else text


def select_files(*names: str) -> dict[str, str]:
    """Return these entries of ``MATRICES`` and ``LABELS``."""
    return {name: (MATRICES | LABELS)[name] for name in names}


def add_input_options(
    parser: argparse.ArgumentParser, files: dict[str, str], has_several_models: bool = False
) -> None:
    """Add the main file, an option for each of ``files``, and the options that select fields."""
    nargs = "*" if has_several_models else "?"
    parser.add_argument("file", nargs=nargs, type=Path, metavar="FILE", help=_MAIN_FILE_HELP)
    group = parser.add_argument_group(
        "separate files (in any format, or directories of .npy shards)"
    )
    for name, text in files.items():
        flags = [f"--{name.replace('_', '-')}"] + [f"--{name[6:]}"] * name.startswith("query_")
        if has_several_models and name in MATRICES:
            text += ", from each model"
            group.add_argument(*flags, nargs="+", type=Path, metavar="FILE", help=text)
        else:
            group.add_argument(*flags, type=Path, metavar="FILE", help=text)
    add_field_options(parser)


def add_field_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--field`` and ``--ignore-field``."""
    group = parser.add_argument_group("fields (both can be repeated)")
    group.add_argument(
        "--field",
        type=_parse_field,
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="give a key or column a role, as in query_cams=view",
    )
    group.add_argument(
        "--ignore-field",
        action="append",
        default=[],
        metavar="NAME",
        help="leave a key or column unused",
    )


def add_ignore_label_option(group: argparse._ActionsContainer) -> None:
    """Add ``--ignore-label``."""
    text = "the id of junk items, or none (default: -1)"
    group.add_argument("--ignore-label", type=_parse_label, default="-1", metavar="ID", help=text)


def add_distance_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for the metric, re-ranking and the device."""
    group = parser.add_argument_group("distance")
    group.add_argument("--metric", choices=list(METRICS), help="default: sqeuclidean")
    group.add_argument("--rerank", action="store_true", help="re-rank by k-reciprocal neighbors")
    group.add_argument("--k1", type=int, help="for --rerank (default: 20)")
    group.add_argument("--k2", type=int, help="for --rerank (default: 6)")
    group.add_argument(
        "--lambda", dest="lambda_", type=float, metavar="WEIGHT", help="for --rerank (default: 0.3)"
    )
    group.add_argument(
        "--variant",
        choices=["zhong", "torchreid", "fastreid"],
        help="for --rerank: whose formula to use (default: zhong)",
    )
    group.add_argument(
        "--expand-queries",
        type=int,
        nargs="?",
        const=5,
        metavar="K",
        help="average each embedding with its K nearest (default: 5)",
    )
    group.add_argument("--expansion-alpha", type=float, metavar="EXPONENT", help="default: 3")
    group.add_argument("--expansion-iterations", type=int, metavar="N", help="default: 1")
    add_device_options(group)


def add_device_options(group: argparse._ActionsContainer) -> None:
    """Add ``--threads`` and ``--device``."""
    group.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    group.add_argument("--device", default="cpu", help="cpu (the default), or a GPU's index")


def add_pair_options(group: argparse._ActionsContainer) -> None:
    """Add the options that decide which pairs are matches, and which are ignored."""
    add_ignore_label_option(group)
    group.add_argument(
        "--separate-cameras", action="store_true", help="ignore every item from the query's camera"
    )
    group.add_argument(
        "--clothes-mode",
        choices=["changed", "same", "general"],
        help="which clothes a match must have (default: changed, if the input has clothes)",
    )
    group.add_argument(
        "--sysu", action="store_true", help="SYSU-MM01's camera rule and CMC over identities"
    )
    group.add_argument(
        "--ignore-equal", metavar="NAME", help="ignore pairs that are equal in this key or column"
    )
    group.add_argument(
        "--relevance", type=Path, metavar="JSON", help="lists of matches, instead of ids"
    )
    group.add_argument(
        "--difficulty",
        choices=["easy", "medium", "hard"],
        help="for --relevance with the lists of revisited Oxford or Paris",
    )


def add_protocol_options(parser: argparse.ArgumentParser) -> None:
    """Add the pair options, and those that decide how rankings are scored."""
    group = parser.add_argument_group("protocol")
    add_pair_options(group)
    group.add_argument(
        "--ties",
        choices=["worst", "index", "expected"],
        default="worst",
        help="a tied match goes last (the default), by gallery order, or the mean over all orders",
    )
    group.add_argument(
        "--single-gallery-shot",
        action="store_true",
        help="CMC with one gallery item of each id, as on CUHK03",
    )
    group.add_argument(
        "--trials",
        type=int,
        metavar="N",
        help="the mean over N random galleries, as on SYSU-MM01 and VehicleID",
    )
    group.add_argument(
        "--shots", type=int, metavar="N", help="for --trials: items per id and camera (default: 1)"
    )
    group.add_argument("--seed", type=int, default=0, help="of all random draws (default: 0)")


def add_result_options(group: argparse._ActionsContainer) -> None:
    """Add the options for further scores and for the HTML page."""
    group.add_argument(
        "--score",
        dest="scores",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="further scores, such as map@100, ndcg@10 or mrr",
    )
    group.add_argument("--report", type=Path, metavar="OUT", help="write an HTML page with plots")
    group.add_argument(
        "--images",
        type=Path,
        metavar="DIRECTORY",
        help="where the report finds the images (default: the input's image_directory)",
    )
