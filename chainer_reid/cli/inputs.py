"""From parsed options to splits and the library's options."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from chainer_reid._core.threads import set_num_threads
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid._retrieval.reranking import KReciprocal
from chainer_reid.cli.options import LABELS, MATRICES
from chainer_reid.io import Split
from chainer_reid.io.assembly import build_split
from chainer_reid.io.formats.npz import allow_mapping
from chainer_reid.io.loading import read_files
from chainer_reid.io.selection import FieldSelection
from chainer_reid.io.writing import check_output

_OPTIONS = ("metric", "ties", "single_gallery_shot", "scores", "fpr", "fpir", "roc")


def build_field_selection(args: Namespace) -> FieldSelection:
    """Return the roles that the options give to keys and columns."""
    fields: dict[str, list[str]] = {}
    for role, name in args.field:
        fields.setdefault(role, []).append(name)
    if getattr(args, "ignore_equal", None):
        fields.setdefault("keys", []).append(args.ignore_equal)
    return FieldSelection(fields, args.ignore_field)


@allow_mapping()
def read_splits(args: Namespace, needs_labels: bool = True) -> list[Split]:
    """Read one split per model, on the host. A matrix option may have one file per model."""
    paths = {name: getattr(args, name, None) for name in ("file", *MATRICES, *LABELS, "train_ids")}
    if not any(paths.values()):
        raise ValueError(f"no input was given; see chainer-reid {args.command} --help")
    images = getattr(args, "images", None)
    if images and not (args.report and images.is_dir()):
        raise ValueError(f"--images must be a directory, and needs --report; it is {images}")
    model_count = max(len(value) if isinstance(value, list) else 1 for value in paths.values())
    selection = build_field_selection(args)
    models = [
        read_files({name: _get_path(value, index) for name, value in paths.items()}, selection)
        for index in range(model_count)
    ]
    selection.check_all_matched()
    ignore_label = getattr(args, "ignore_label", None)
    splits = [build_split(files, ignore_label, needs_labels) for files in models]
    outputs = [path for name in ("csv", "report") if (path := getattr(args, name, None))]
    sources = [source for split in splits for source in split.sources]
    sources += filter(None, [getattr(args, "relevance", None)])
    for path in outputs:  # before the computation, not after it
        check_output(path, sources)
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("--csv and --report name one file")
    return splits


def _get_path(value: Path | list[Path] | None, model_index: int) -> Path | None:
    if isinstance(value, list):
        return value[model_index] if value else None
    return value


def set_thread_count(args: Namespace) -> None:
    """Apply ``--threads``."""
    if args.threads is not None:
        set_num_threads(validate_positive_integer("--threads", args.threads))


def build_evaluation_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of ``evaluate`` or ``search`` that depend on no input."""
    options = {name: getattr(args, name) for name in _OPTIONS if name in args}
    if args.metric is None:
        del options["metric"]
    reranking = {
        name: value
        for name in ("k1", "k2", "lambda_", "variant")
        if (value := getattr(args, name)) is not None
    }
    if reranking and not args.rerank:
        raise ValueError("--k1, --k2, --lambda and --variant need --rerank")
    return options | ({"rerank": KReciprocal(**reranking)} if args.rerank else {})
