"""The CUDA back end: a float16 tensor-core product fills tiles, and no tile waits for the host."""
