"""The CPU back end: a matrix product fills tiles in cache, and Numba kernels scan them."""
