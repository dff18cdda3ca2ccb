"""Definitions of the distances, as data. Nothing here calls a kernel.

``metrics`` must not import NumPy, because the command line reads it for ``--help``.
"""
