"""``chainer-reid embed``."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chainer_reid.cli import images, options, output

DESCRIPTION = "Compute the embeddings of photos, for evaluate, search and cluster."
EXAMPLES = (
    "photos --model run --out embeddings.npz",
    "photos --model timm/resnet18.a1_in1k --out embeddings.npz",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the command's options."""
    text = f"unlabeled photos, {images.INPUT_HELP}"
    parser.add_argument("data", type=Path, metavar="IMAGES", help=text)
    parser.add_argument(
        "--model",
        required=True,
        help="a run's directory, or a ResNet's hub name or .safetensors file",
    )
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="of the resized images (default: the run's, or 256 128)",
    )
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="default: 32")
    options.add_device_options(parser)
    images.add_layout_options(parser)


def run_command(args: Namespace) -> str:
    """Embed the images, and return what was written."""
    import chainer_reid.compat.required  # noqa: F401
    from chainer_reid._training.embedding import embed_images
    from chainer_reid._training.recipe import validate_size
    from chainer_reid._training.runs import load_model
    from chainer_reid.cli import inputs
    from chainer_reid.io.image_sets import read_test_sets
    from chainer_reid.io.writing import check_output

    inputs.set_thread_count(args)
    sides = read_test_sets(args.data, args.layout, inputs.build_field_selection(args))
    check_output(args.out, [args.data])
    device, model = images.parse_device(args.device), load_model(args.model)
    model.size = validate_size(args.size or model.size)
    unreadable = embed_images(
        tuple(sides), model.to_device(device), args.out, batch_size=args.batch_size
    )
    image_count = sum(map(len, sides)) - len(unreadable)
    if unreadable:  # the exit status must show that the file has fewer images
        raise ValueError(
            f"wrote {image_count} embeddings to {args.out}, without the {len(unreadable)} "
            "unreadable images:\n" + "\n".join(map(output.format_value, unreadable))
        )
    if args.json:
        return json.dumps({"out": str(args.out), "image_count": image_count})
    prefixes = ["queries in ", "gallery in "] if len(sides) > 1 else [""]
    lines = [prefix + images.describe_dataset(side) for prefix, side in zip(prefixes, sides)]
    return "\n".join([*lines, f"wrote {image_count} embeddings to {args.out}"])
