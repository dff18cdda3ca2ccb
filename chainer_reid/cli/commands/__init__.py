"""One module per command.

Each has ``DESCRIPTION``, ``EXAMPLES``, ``add_options(parser)``, and ``run_command(args)``, which
returns the text to print. They import NumPy only inside functions, so that ``--help`` is fast.
"""

from chainer_reid.cli.commands import check, cluster, compare, embed, evaluate, search, train

COMMANDS = {
    "evaluate": evaluate,
    "search": search,
    "check": check,
    "compare": compare,
    "cluster": cluster,
    "train": train,
    "embed": embed,
}
