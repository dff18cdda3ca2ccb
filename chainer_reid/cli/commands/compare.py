"""``chainer-reid compare``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from chainer_reid.cli import options, output

if TYPE_CHECKING:
    from chainer_reid._evaluation.bootstrap import Interval
    from chainer_reid._evaluation.result import Result
    from chainer_reid.io import Split

DESCRIPTION = "Test whether other models are better than the first on one split."
EXAMPLES = (
    "old.npz new.npz",
    "--query old.npy new.npy --query-ids ids.txt",
    "a.npz b.npz c.npz --report models.html",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    options.add_input_options(parser, options.MATRICES | options.LABELS, has_several_models=True)
    options.add_distance_options(parser)
    options.add_protocol_options(parser)
    group = parser.add_argument_group("output")
    group.add_argument("--confidence", type=float, default=0.95, help="default: 0.95")
    options.add_result_options(group)


def run_command(args: Namespace) -> str:
    """Score every model, and return the differences from the first with confidence intervals."""
    from chainer_reid._evaluation.bootstrap import compare
    from chainer_reid.cli import embeddings, inputs, protocols
    from chainer_reid.io.alignment import align_split

    names = _get_model_names(args)
    inputs.set_thread_count(args)
    evaluation_options = inputs.build_evaluation_options(args)
    reference, *others = inputs.read_splits(args)
    splits, results = [], []
    for split in reference, *(align_split(other, reference) for other in others):
        split, pair_options = protocols.apply_protocol_options(split, args)
        splits.append(split)
        split = embeddings.prepare_matrices(split, args, pair_options["ignore_label"])
        result = split.evaluate(**evaluation_options, **pair_options)
        results.append(embeddings.describe_expansion(result, args))
    first = results[0]
    differences = [
        compare(first, result, confidence=args.confidence, seed=args.seed) for result in results[1:]
    ]
    if args.report:
        _write_report(args, splits, dict(zip(names, results)))
    if args.json:
        scores = [result.summary() for result in results]
        intervals = [{name: x._asdict() for name, x in entry.items()} for entry in differences]
        values = {"first": scores[0], "second": scores[1], "difference": intervals[0]}
        return output.format_json(values | {"scores": scores, "differences": intervals}, *splits)
    tables = []
    for name, result, difference in zip(names[1:], results[1:], differences):
        title = f"first: {names[0]}, second: {name}\n" if len(names) > 2 else ""
        tables.append(title + _format_comparison(first, result, difference, args.confidence))
    return output.append_usage("\n\n".join(tables), *splits)


def _get_model_names(args: Namespace) -> list[str]:
    """Return the path that tells each model from the others, or else its number too."""
    lists = [paths for name in ("file", *options.MATRICES) if (paths := getattr(args, name))]
    counts = sorted({len(paths) for paths in lists}) or [0]
    if len(counts) > 1 or counts[0] < 2:
        raise ValueError(
            "compare takes two files or more, one for each model and equally many for each "
            f"option, not {' and '.join(map(str, counts))}"
        )
    paths = max(reversed(lists), key=lambda paths: len(set(paths)))
    names = [output.format_value(path) for path in paths]
    is_unique = len(set(names)) == len(names)
    return names if is_unique else [f"{name} ({number})" for number, name in enumerate(names, 1)]


def _write_report(args: Namespace, splits: list[Split], results: dict[str, Result]) -> None:
    from chainer_reid.visualizations import write_comparison_report  # matplotlib is slow to import

    split = replace(splits[0], usage=tuple(entry for x in splits for entry in x.usage))
    count = write_comparison_report(
        args.report, split, results, args.images, confidence=args.confidence, seed=args.seed
    )
    baseline, *others = results.values()
    if any((result.ap != baseline.ap)[baseline.ap >= 0].any() for result in others):
        output.warn_of_missing_images(split, args.images, count)  # only changed queries are shown


def _format_comparison(
    first: Result, second: Result, differences: dict[str, Interval], confidence: float
) -> str:
    intervals = differences.values()
    columns = {
        "": [output.SCORE_LABELS[name] for name in differences],
        "first": [f"{first.summary()[name]:.4f}" for name in differences],
        "second": [f"{second.summary()[name]:.4f}" for name in differences],
        "difference": [f"{interval.value:+.4f}" for interval in intervals],
        f"{100 * confidence:g} % interval": [
            f"{low:+.4f} to {high:+.4f}" for _, low, high in intervals
        ],
        "better": [
            "second" if low > 0 else "first" if high < 0 else "unclear"
            for _, low, high in intervals
        ],
    }
    for name, value in first.scores.items():  # these have no per-query values to resample
        cells = [
            f"{value:.4f}",
            f"{second.scores[name]:.4f}",
            f"{second.scores[name] - value:+.4f}",
        ]
        for column, cell in zip(columns.values(), [name, *cells, "", ""]):
            column.append(cell)
    protocols = " and ".join(dict.fromkeys([first.protocol, second.protocol]))
    return f"{output.format_table(columns)}\n{protocols}; {first.n_valid} queries"
