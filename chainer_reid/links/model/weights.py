"""Pretrained weights in safetensors files, under PyTorch's names."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

import chainer
import numpy as np

from chainer_reid.io.formats.safetensors import parse_safetensors

_HUB_FILE_NAME = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".npz")
#: The classifier, counters that the forward pass does not use, and the file's metadata.
_SKIPPED_KEY = re.compile(r"fc\.(weight|bias)|.*\.num_batches_tracked|@.*")
_TORCH_NAMES = {
    "W": "weight",
    "gamma": "weight",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
}
_MAX_LISTED_KEYS = 3


def find_weights(source: str | os.PathLike[str]) -> Path:
    """Return the file of a path or of a hub name, which is downloaded to the hub's cache once."""
    path = Path(source)
    is_hub_name = isinstance(source, str) and _HUB_NAME.fullmatch(source)
    if path.exists() or path.suffix in _WEIGHT_SUFFIXES or not is_hub_name:
        path = path / _HUB_FILE_NAME if path.is_dir() else path
        if not path.exists():
            raise FileNotFoundError(
                f"{path} does not exist; expected a .safetensors file, or a hub name such as "
                "timm/resnet18.a1_in1k"
            )
        if path.suffix in _WEIGHT_SUFFIXES[1:]:
            raise ValueError(
                f"{path} is not a .safetensors file; convert its state dictionary with "
                "safetensors.torch.save_file"
            )
        return path
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(str(source), _HUB_FILE_NAME))
    except Exception as error:  # the types depend on the hub client's version and HTTP library
        raise OSError(
            f"there is no file or directory {source}, and its {_HUB_FILE_NAME} cannot be "
            f"downloaded from the Hugging Face Hub: {error}"
        ) from error


def _describe_keys(description: str, keys: Collection[str]) -> str:
    listed = ", ".join(sorted(keys)[:_MAX_LISTED_KEYS]) + ", ..." * (len(keys) > _MAX_LISTED_KEYS)
    return f"{len(keys)} {description} ({listed})" if keys else ""


def load_pretrained_weights(
    model: chainer.Chain, source: str | os.PathLike[str], model_name: str
) -> None:
    """Copy a checkpoint into a model on the host. Every tensor of either must have its match."""
    targets = {
        f"{path[1:].replace('/', '.')}.{torch_name}": chainer.as_array(getattr(link, name))
        for path, link in model.namedlinks()
        for name, torch_name in _TORCH_NAMES.items()
        if hasattr(link, name)
    }
    readers = parse_safetensors(find_weights(source))
    keys = {key for key in readers if not _SKIPPED_KEY.fullmatch(key)}
    differences = (
        _describe_keys("missing tensors", targets.keys() - keys),
        _describe_keys("unexpected tensors", keys - targets.keys()),
    )
    if any(differences):
        raise ValueError(
            f"{source} is not a {model_name}: it has {' and '.join(filter(None, differences))}; "
            "check the depth (--backbone)"
        )
    for key, target in targets.items():
        tensor = readers[key]()
        if tensor.shape != target.shape:
            raise ValueError(
                f"{source} is not a {model_name}: {key} has shape {tensor.shape}, "
                f"not {target.shape}"
            )
        if not np.isfinite(tensor).all():
            raise ValueError(f"{source} has NaN or an infinity in {key}")
        target[...] = tensor
