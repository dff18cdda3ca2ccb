"""Speed and memory beside the best baselines. Run ``python -m benchmarks --help``."""
