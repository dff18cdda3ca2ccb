"""The parser of the command line."""

from __future__ import annotations

import argparse

from chainer_reid import __version__
from chainer_reid.cli.commands import COMMANDS


def build_parser() -> argparse.ArgumentParser:
    """Return a parser whose result has ``run_command``, the function of the chosen command."""
    parser = argparse.ArgumentParser(
        "chainer-reid",
        description="Train re-identification models, and score, search and cluster embeddings.",
        epilog="example:\n  chainer-reid evaluate pytorch_result.mat",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"chainer-reid {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        examples = "".join(f"\n  chainer-reid {name} {example}" for example in module.EXAMPLES)
        subparser = subparsers.add_parser(
            name,
            help=module.DESCRIPTION,
            description=module.DESCRIPTION,
            epilog=f"example:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.add_argument("--json", action="store_true", help="print JSON instead of a table")
        subparser.set_defaults(run_command=module.run_command)
        module.add_options(subparser)
    return parser
