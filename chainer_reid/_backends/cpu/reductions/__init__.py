"""The reductions over tiles: the loop of each, with its kernels in ``kernels``."""
