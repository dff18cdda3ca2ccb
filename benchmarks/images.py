"""ResNets, ``embed_images`` and a training step, against PyTorch with the same weights."""

from functools import partial

import numpy as np
from PIL import Image

import chainer_reid
from benchmarks.timing import BenchmarkCase, create_temporary_directory
from chainer_reid._core.threads import single_threaded_blas
from chainer_reid.links.model.weights import find_weights
from tests.links.torch_resnet import compute_torch_features

_SIZE = (256, 128)
_BATCH_SIZE = 32


def load_models(depth):
    """Return our model, and PyTorch's forward pass from images in [0, 1] to unit vectors."""
    import torch
    from safetensors.torch import load_file

    name = f"timm/resnet{depth}.a1_in1k"
    tensors = load_file(find_weights(name))

    def run_torch(images):
        with torch.inference_mode():
            x = torch.from_numpy(chainer_reid.transforms.normalize(images))
            x = x.contiguous(memory_format=torch.channels_last)  # its fastest order on the CPU
            return torch.nn.functional.normalize(compute_torch_features(tensors, x, 1)).numpy()

    return chainer_reid.load_model(name), run_torch


def build_forward_case(depth, batch_size):
    model, run_torch = load_models(depth)
    images = np.random.default_rng(0).random((batch_size, 3, *_SIZE), np.float32)
    batch = [(image, 0) for image in images]
    return BenchmarkCase(
        lambda: chainer_reid.embed([batch], model).embeddings, partial(run_torch, images)
    )


def build_files_case(depth):
    model, run_torch = load_models(depth)
    directory, random = create_temporary_directory(), np.random.default_rng(0)
    for index in range(2 * _BATCH_SIZE):
        Image.fromarray(random.integers(256, size=(128, 64, 3), dtype="B")).save(
            f"{directory}/{index}.jpg"
        )
    dataset = chainer_reid.read_folder(directory, _SIZE)

    def embed_files():
        chainer_reid.embed_images(dataset, model, f"{directory}/out.npz")
        return np.load(f"{directory}/out.npz")["embeddings"]

    def embed_files_with_torch():
        images = np.array([image for image, _ in dataset])
        return np.concatenate(list(map(run_torch, np.split(images, 2))))

    return BenchmarkCase(embed_files, embed_files_with_torch)


def build_training_case(depth, size):
    """One update of the strong baseline on 16 identities by 4 images."""
    import chainer
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    name, class_count = f"timm/resnet{depth}.a1_in1k", 751
    images = np.random.default_rng(0).random((64, 3, *size), np.float32)
    labels = np.arange(64) // 4
    model = chainer_reid.ReIDModel(chainer_reid.ResNet(depth, pretrained=name), class_count, size)
    optimizer = chainer.optimizers.Adam(3.5e-4).setup(model)
    optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(5e-4))

    tensors, feature_count = load_file(find_weights(name)), model.backbone.out_size
    neck = torch.nn.Sequential(
        torch.nn.BatchNorm1d(feature_count), torch.nn.Linear(feature_count, class_count, False)
    )
    parameters = [
        x.requires_grad_() for key, x in tensors.items() if key.endswith(("weight", "bias"))
    ]
    torch_optimizer = torch.optim.Adam([*parameters, *neck.parameters()], 3.5e-4, weight_decay=5e-4)

    def update_with_torch():
        x = torch.from_numpy(chainer_reid.transforms.normalize(images))
        h = compute_torch_features(
            tensors, x.contiguous(memory_format=torch.channels_last), 1, True
        )
        distances = torch.cdist(*[functional.normalize(h)] * 2)
        is_match = torch.from_numpy(labels[:, None] == labels)
        differences = (distances * is_match).amax(1) - (distances + 2 * is_match).amin(1)
        loss = functional.cross_entropy(neck(h), torch.from_numpy(labels), label_smoothing=0.1)
        torch_optimizer.zero_grad()
        (loss + (differences + 0.3).relu().mean()).backward()
        torch_optimizer.step()

    def update():
        with single_threaded_blas:  # as in train_model
            optimizer.update(model.compute_loss, images, labels)

    return BenchmarkCase(update, update_with_torch, tolerance=None)


CASES = {
    "images": {
        name: case
        for depth in (18, 50)
        for name, case in {
            f"ResNet-{depth}, 1 image": partial(build_forward_case, depth, 1),
            f"ResNet-{depth}, {_BATCH_SIZE} images": partial(
                build_forward_case, depth, _BATCH_SIZE
            ),
            f"ResNet-{depth}, embed_images, 64 files": partial(build_files_case, depth),
            f"ResNet-{depth}, a training step at 128 x 64": partial(
                build_training_case, depth, (128, 64)
            ),
        }.items()
    }
}
