"""Numba kernels. Unsigned indices avoid the test for negative ones."""
