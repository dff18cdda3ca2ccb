"""From the protocol options to the protocols of one split."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import Any

from chainer_reid._core.labels import has_string_dtype
from chainer_reid.io import Split
from chainer_reid.io.fields import FieldUsage
from chainer_reid.io.relevance import read_relevance_lists
from chainer_reid.io.usage import remove_labels
from chainer_reid.protocols import SYSU, ClothesChanging, RandomGallery
from chainer_reid.protocols.builders import Protocol


def resolve_ignore_label(split: Split, args: Namespace) -> str | None:
    """Return ``--ignore-label``. As in a file, ``03`` means 3, unless an id is spelled so."""
    label = args.ignore_label
    if label is None or not label.removeprefix("-").isdecimal():
        return label
    id_sets = [ids for ids in (split.query_ids, split.gallery_ids) if ids is not None]
    is_stored = any(has_string_dtype(ids) and label in ids for ids in id_sets)
    return label if is_stored else str(int(label))


def apply_protocol_options(split: Split, args: Namespace) -> tuple[Split, dict[str, Any]]:
    """Return the split with only the labels that apply, and the options that classify its pairs."""
    protocols: list[Protocol] = [SYSU()] if args.sysu else []
    if args.ignore_equal:
        split = replace(split, key_name=args.ignore_equal)
    if args.clothes_mode == "general":
        split = remove_labels(split, "clothes", "--clothes-mode general")
    elif args.clothes_mode:
        split.require("query_clothes")
        clothes = split.query_clothes, split.gallery_clothes
        protocols.append(ClothesChanging(*clothes, mode=args.clothes_mode))
    if args.relevance:
        protocols.append(read_relevance_lists(args.relevance, split, args.difficulty))
        split = remove_labels(split, "ids", "replaced by --relevance")
        usage = FieldUsage(str(args.relevance), "lists", "relevance", args.difficulty or "")
        split = replace(
            split, usage=(*split.usage, usage), sources=(*split.sources, args.relevance)
        )
    elif args.difficulty:
        raise ValueError("--difficulty needs --relevance")
    trial_count, shot_count = (getattr(args, name, None) for name in ("trials", "shots"))
    if trial_count is not None:
        shot_count = 1 if shot_count is None else shot_count
        protocols.append(RandomGallery(trial_count, shot_count, args.seed))
    elif shot_count is not None:
        raise ValueError("--shots needs --trials")
    return split, {
        "protocol": protocols,
        "ignore_label": resolve_ignore_label(split, args),
        "separate_cameras": args.separate_cameras,
    }
