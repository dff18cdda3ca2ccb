"""``chainer-reid check``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace

from chainer_reid.cli import options, output

DESCRIPTION = "Find errors in a split from its labels."
EXAMPLES = ("--query-ids query.txt --gallery-ids gallery.txt --train-ids train.txt",)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    train_help = "the training set's ids, to find those shared with the split"
    labels = options.select_files("query_ids", "gallery_ids", "query_cams", "gallery_cams")
    options.add_input_options(parser, labels | {"train_ids": train_help})
    options.add_ignore_label_option(parser)


def run_command(args: Namespace) -> str:
    """Check the labels, and return the findings."""
    from chainer_reid._evaluation.split_check import check_split
    from chainer_reid.cli import inputs
    from chainer_reid.cli.protocols import resolve_ignore_label
    from chainer_reid.io.usage import remove_labels

    (split,) = inputs.read_splits(args)
    split = remove_labels(split, "clothes", "not checked")
    findings = check_split(
        **split.labels()._asdict(),
        train_ids=split.train_ids,
        ignore_label=resolve_ignore_label(split, args),
    )
    if split.query_rows is not None:
        findings = replace(
            findings,
            absent_queries=split.query_rows[findings.absent_queries].tolist(),
            same_camera_queries=split.query_rows[findings.same_camera_queries].tolist(),
        )
    if args.json:
        return output.format_json(asdict(findings) | {"ok": findings.ok}, split)
    return output.append_usage(str(findings), split)
