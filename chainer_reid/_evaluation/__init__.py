"""From users' arrays to a ``Result``.

``inputs`` validates them, ``match_ranks`` asks a back end for the rank of every match, ``scores``
turns ranks into each query's scores, and ``aggregation`` averages those.
"""
