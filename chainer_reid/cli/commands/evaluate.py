"""``chainer-reid evaluate``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_reid.cli import options, output

if TYPE_CHECKING:
    from chainer_reid._evaluation.result import Result
    from chainer_reid.io import Split

DESCRIPTION = "Score a split: CMC, mAP and more. A single set is ranked leave-one-out."
EXAMPLES = (
    "pytorch_result.mat --report report.html",
    "--query q.npy --query-ids q.txt --gallery g.npy --gallery-ids g.txt",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    options.add_input_options(parser, options.MATRICES | options.LABELS)
    options.add_distance_options(parser)
    options.add_protocol_options(parser)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--ranks", type=int, nargs="+", default=[1, 5, 10], metavar="K", help="default: 1 5 10"
    )
    group.add_argument(
        "--fpr",
        type=float,
        nargs="+",
        metavar="RATE",
        help="find thresholds for these false positive rates",
    )
    group.add_argument(
        "--fpir",
        type=float,
        nargs="+",
        metavar="RATE",
        help="open set: find the DIR at these false positive identification rates",
    )
    group.add_argument(
        "--eer", dest="roc", action="store_true", help="add the ROC curve's equal error rate"
    )
    group.add_argument(
        "--intervals", action="store_true", help="add 95 %% intervals for mAP and rank-1"
    )
    group.add_argument("--csv", type=Path, metavar="OUT", help="write each query's scores")
    options.add_result_options(group)


def run_command(args: Namespace) -> str:
    """Score the split, write the requested files, and return the scores."""
    from chainer_reid._core.validation import validate_positive_integer
    from chainer_reid._evaluation.bootstrap import bootstrap
    from chainer_reid.cli import embeddings, inputs, protocols

    ranks = [validate_positive_integer("each of --ranks", rank) for rank in args.ranks]
    inputs.set_thread_count(args)
    evaluation_options = inputs.build_evaluation_options(args)
    split, pair_options = protocols.apply_protocol_options(inputs.read_splits(args)[0], args)
    split = embeddings.prepare_matrices(split, args, pair_options["ignore_label"])
    if args.report:
        from chainer_reid.visualizations import write_report  # matplotlib is slow to import

        analysis = split.analyse(**evaluation_options, **pair_options)
        result = embeddings.describe_expansion(analysis.result, args)
        analysis = analysis._replace(result=result)
        count = write_report(args.report, split, analysis, args.images, seed=args.seed)
        output.warn_of_missing_images(split, args.images, count)
    else:
        result = split.evaluate(**evaluation_options, **pair_options)
        result = embeddings.describe_expansion(result, args)
    if args.csv:
        _write_query_scores(args.csv, split, result)
    intervals = bootstrap(result, seed=args.seed) if args.intervals else {}
    if args.json:
        values = result.summary(ranks) | result.to_dict()
        if intervals:
            values["intervals"] = {name: interval._asdict() for name, interval in intervals.items()}
        return output.format_json(values, split)
    lines = [
        f"95 % interval for {output.SCORE_LABELS[name]}: {low:.4f} to {high:.4f}"
        for name, (_, low, high) in intervals.items()
    ]
    return output.append_usage("\n".join([result.table(ranks), *lines]), split)


def _write_query_scores(path: Path, split: Split, result: Result) -> None:
    import numpy as np

    from chainer_reid.io.writing import write_csv

    first_ranks = [int(rank) if rank.is_integer() else rank for rank in result.first_rank.tolist()]
    scores = {"ap": result.ap.tolist(), "inp": result.inp.tolist(), "first_rank": first_ranks}
    queries = output.describe_items(split, "query", np.arange(len(result.ap)), "query")
    write_csv(path, queries | scores, split.sources)
