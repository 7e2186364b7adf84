"""The CPU back end: Numba kernels on packed weights."""
