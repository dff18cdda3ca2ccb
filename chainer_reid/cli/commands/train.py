"""``chainer-reid train``."""

from __future__ import annotations

import atexit
import json
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chainer_reid._training.recipe import BACKBONES, SCHEDULES, Recipe
from chainer_reid.cli import images, options

if TYPE_CHECKING:
    from chainer_reid.datasets import ReIDDataset

DESCRIPTION = "Train a re-ID model on labeled photos. The default is the strong baseline."
EXAMPLES = ("photos --out run", "photos --out run --resume")

#: The help text and the argparse options of each field of ``Recipe``.
_RECIPE_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "backbone": ("the network", {"choices": BACKBONES}),
    "pretrained": (
        "its initial weights: a hub name, a .safetensors file, or none",
        {"type": lambda text: None if text.lower() == "none" else text, "metavar": "WEIGHTS"},
    ),
    "last_stride": ("of its last stage; 2 is faster", {"type": int, "choices": (1, 2)}),
    "size": ("of the resized images", {"type": int, "nargs": 2, "metavar": ("HEIGHT", "WIDTH")}),
    "iterations": ("the number of updates (default: 120 epochs)", {"type": int}),
    "validation_interval": ("in iterations (default: a twentieth of the run)", {"type": int}),
    "validation_fraction": ("the fraction of the identities to hold out", {"type": float}),
    "p": ("identities per batch", {"type": int}),
    "k": ("images per identity", {"type": int}),
    "learning_rate": ("Adam's highest rate", {"type": float}),
    "schedule": ("how the rate decays", {"choices": SCHEDULES}),
    "warmup": ("the fraction of the run in which the rate rises", {"type": float}),
    "weight_decay": ("the coefficient of the L2 penalty", {"type": float}),
    "flip": ("the probability of a horizontal reflection", {"type": float}),
    "padding": ("the largest translation, as a fraction of the height", {"type": float}),
    "warp": ("the strength of a random affine warp", {"type": float}),
    "erasing": ("the probability of random erasing", {"type": float}),
    "seed": ("of all random draws", {"type": int}),
}


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("data", type=Path, metavar="DATA", help=images.INPUT_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new directory")
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in --out, with its settings"
    )
    parser.add_argument(
        "--validation", type=Path, metavar="DATA", help="images to use instead of held-out ones"
    )
    parser.add_argument("--mpi", action="store_true", help="train on all ranks of mpiexec")
    options.add_device_options(parser)
    images.add_layout_options(parser)
    group = parser.add_argument_group("recipe")
    for name, (text, settings) in _RECIPE_OPTIONS.items():
        flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        if (default := getattr(Recipe, name)) is not None:
            text += (
                f" (default: {default:.3g})" if type(default) is float else f" (default: {default})"
            )
        metavar = {int: "N", float: "X"}.get(settings.get("type", str))
        group.add_argument(flag, default=SUPPRESS, help=text, **{"metavar": metavar, **settings})


def _build_recipe(args: Namespace) -> Recipe:
    from chainer_reid._training.runs import is_run_directory, read_recipe

    settings = {name: getattr(args, name) for name in _RECIPE_OPTIONS if name in args}
    if args.resume and not settings and not is_run_directory(args.out):
        raise ValueError(f"{args.out} holds no run to resume; repeat the command that began it")
    return replace(read_recipe(args.out, args.resume), **settings)


def _read_images(args: Namespace) -> tuple[ReIDDataset, Any]:
    from chainer_reid.cli import inputs
    from chainer_reid.io.image_sets import read_training_set, read_validation_set

    selection = inputs.build_field_selection(args)
    dataset = read_training_set(args.data, args.layout, selection)
    return dataset, args.validation and read_validation_set(args.validation, args.layout, selection)


@contextmanager
def _select_device(args: Namespace) -> Iterator[tuple[Any, int]]:
    """Yield the communicator or None, and this rank's device. A host's GPUs count up by rank."""
    if not args.mpi:
        yield None, images.parse_device(args.device)
        return
    import chainermn

    has_gpu = args.device.isdecimal()
    comm = chainermn.create_communicator("pure_nccl" if has_gpu else "naive")
    try:
        name = str(int(args.device) + comm.intra_rank) if has_gpu else args.device
        yield comm, images.parse_device(name)
    except BaseException:
        atexit.register(comm.mpi_comm.Abort, 1)  # after the message; other ranks may be waiting
        raise


def run_command(args: Namespace) -> str:
    """Train, and return the scores of the initial and of the best model."""
    import chainer_reid.compat.required  # noqa: F401
    from chainer_reid._training.snapshots import SCORE_KEY, find_best_entry
    from chainer_reid._training.train import train_model
    from chainer_reid.cli import inputs

    inputs.set_thread_count(args)
    recipe, (dataset, validation) = _build_recipe(args), _read_images(args)
    with _select_device(args) as (comm, device):
        if comm is None or comm.rank == 0:
            for part in filter(None, [dataset, validation]):
                print(images.describe_dataset(part), file=sys.stderr)
        log = train_model(
            dataset,
            args.out,
            recipe,
            validation=validation,
            device=device,
            comm=comm,
            resume=args.resume,
        )
    if (best := find_best_entry(log)) is None:  # not rank 0
        return ""
    if args.json:
        return json.dumps({"initial": log[0], "best": best})
    summary = (
        f"validation mAP {log[0][SCORE_KEY]:.4f} before training, and at best "
        f"{best[SCORE_KEY]:.4f}; {args.out} holds the model of iteration {best['iteration']}"
    )
    return summary if best["iteration"] else f"{summary}, since training did not improve it"
