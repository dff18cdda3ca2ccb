"""Import this before Chainer, so that a missing Chainer is an error that says how to install it."""

import importlib.util

INSTALL_COMMAND = (
    'pip install "setuptools>=77,<81" && pip install --no-build-isolation ".[chainer]"'
)

if importlib.util.find_spec("chainer") is None:
    raise ModuleNotFoundError(
        "this part of chainer_reid needs Chainer. In a checkout of chainer_reid, run\n\n"
        f"    {INSTALL_COMMAND}\n\n"
        'Anywhere else, replace ".[chainer]" with chainer==7.8.1 huggingface_hub safetensors.',
        name="chainer",
    )
