"""A ResNet's forward pass in PyTorch's operators, with the structure of its tensors' names."""


def compute_torch_features(tensors, x, last_stride, is_training=False):
    from torch.nn import functional

    def apply_layer(h, convolution, normalization, stride):
        weights = tensors[f"{convolution}.weight"]
        h = functional.conv2d(h, weights, stride=stride, padding=weights.shape[2] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        arguments = (tensors[f"{normalization}.{name}"] for name in names)
        return functional.batch_norm(h, *arguments, training=is_training)

    h = functional.max_pool2d(apply_layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in sorted({key[:8] for key in tensors if key.startswith("layer")}):
        stride = {"layer2.0": 2, "layer3.0": 2, "layer4.0": last_stride}.get(block, 1)
        strides = [1, stride, 1] if f"{block}.conv3.weight" in tensors else [stride, 1]
        residual = h
        if f"{block}.downsample.0.weight" in tensors:
            residual = apply_layer(h, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for number, step in enumerate(strides, 1):
            h = apply_layer(h, f"{block}.conv{number}", f"{block}.bn{number}", step)
            h = (h.add_(residual) if number == len(strides) else h).relu_()
    return h.mean((2, 3))
