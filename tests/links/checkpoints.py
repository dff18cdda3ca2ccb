"""A ResNet-18 checkpoint with PyTorch's tensor names and random values."""

import functools

import numpy as np


@functools.cache
def make_checkpoint():
    layers = [("conv1", "bn1", (64, 3, 7, 7))]
    for stage, (in_size, size) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, number in np.ndindex(2, 2):
            prefix, shape = (
                f"layer{stage}.{block}",
                (size, size if block + number else in_size, 3, 3),
            )
            layers.append((f"{prefix}.conv{number + 1}", f"{prefix}.bn{number + 1}", shape))
        if in_size != size:
            prefix = f"layer{stage}.0.downsample"
            layers.append((f"{prefix}.0", f"{prefix}.1", (size, in_size, 1, 1)))
    random = np.random.default_rng(0)
    tensors = {"fc.weight": np.zeros((1000, 512), "e"), "fc.bias": np.zeros(1000, "e")}
    for convolution, normalization, shape in layers:
        weights = random.standard_normal(shape, "f") / np.prod(shape[1:]) ** 0.5
        tensors[f"{convolution}.weight"] = weights.astype("e")
        tensors[f"{normalization}.num_batches_tracked"] = np.array(1)
        for name, low in {
            "weight": 0.5,
            "bias": -0.5,
            "running_mean": -0.5,
            "running_var": 1,
        }.items():
            tensors[f"{normalization}.{name}"] = random.uniform(low, low + 1, shape[0]).astype("f")
    return tensors
