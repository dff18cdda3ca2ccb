"""The ``chainer-reid`` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from chainer_reid.cli.parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        arguments: The command line without the program's name. The default is ``sys.argv[1:]``.

    Returns:
        The exit status: 0, or 1 after an error message on stderr.

    Raises:
        SystemExit: For ``--help``, ``--version`` or an invalid option.
    """
    args = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the output has labels and file names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(args.run_command(args), flush=True)
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError as error:
        message = f"out of memory. {error}"
    except (ValueError, ImportError) as error:
        message = str(error)
    print(f"chainer-reid: error: {message}", file=sys.stderr)
    return 1
