"""The run directory: its configuration file, its lock, and the model that it holds."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import filelock

from chainer_reid._training.model import ReIDModel, build_model
from chainer_reid._training.progress import LOG_NAME, check_no_trained_model
from chainer_reid._training.recipe import Recipe
from chainer_reid._training.snapshots import BEST_MODEL_NAME, SNAPSHOT_NAME, load_snapshot
from chainer_reid.io.writing import TEMPORARY_SUFFIX, atomic_text
from chainer_reid.links.model.resnet import infer_depth
from chainer_reid.links.model.weights import find_weights

FORMAT_VERSION = 1
CONFIG_NAME = "config.json"
_LOCK_NAME = ".lock"


@dataclass(frozen=True)
class RunConfig:
    """Everything that a run's result depends on."""

    recipe: Recipe
    class_count: int
    process_count: int
    data_digest: str  #: of the images' file names and labels, so the data may move


def is_run_directory(directory: Path) -> bool:
    """A model from the hub has a config.json too, beside its weights."""
    has_other_model = (
        any(directory.glob("*.safetensors")) and not (directory / BEST_MODEL_NAME).exists()
    )
    return (directory / CONFIG_NAME).exists() and not has_other_model


def is_run_file(path: Path) -> bool:
    """Return whether ``path`` is the model or the snapshot of a run."""
    return path.name in (BEST_MODEL_NAME, SNAPSHOT_NAME) and path.with_name(LOG_NAME).exists()


def read_config(directory: Path) -> RunConfig:
    path = directory / CONFIG_NAME
    try:
        values = json.loads(path.read_bytes())
        version = int(values.pop("format_version"))
        if version == FORMAT_VERSION:
            recipe = Recipe(**{name: values["recipe"][name] for name in asdict(Recipe())})
            return RunConfig(**{**values, "recipe": recipe})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not the configuration of a run: {cause}") from None
    raise ValueError(
        f"{path} has format version {version!r}, but this release reads version {FORMAT_VERSION}; "
        "upgrade chainer_reid"
    )


def write_config(directory: Path, config: RunConfig) -> None:
    with atomic_text(directory / CONFIG_NAME) as file:
        json.dump({"format_version": FORMAT_VERSION, **asdict(config)}, file, indent=4)


def _list_temporary_files(directory: Path) -> list[Path]:
    return list(directory.glob(f".{'[0-9a-f]' * 32}{TEMPORARY_SUFFIX}"))


def check_directory(directory: Path, config: RunConfig, resume: bool) -> None:
    """Raise a ValueError unless the run may write into ``directory``."""
    if not is_run_directory(directory):
        contents = set(directory.iterdir()) if directory.exists() else set()
        if contents - {directory / _LOCK_NAME, *_list_temporary_files(directory)}:
            raise ValueError(f"{directory} is not empty, and holds no run; choose another --out")
        return
    if not resume:
        raise ValueError(f"{directory} holds a run; pass --resume to continue it, or another --out")
    if not (directory / SNAPSHOT_NAME).exists():
        check_no_trained_model(directory)
    elif not (directory / BEST_MODEL_NAME).exists():
        raise ValueError(
            f"the run in {directory} has lost its {BEST_MODEL_NAME}; restore that file"
        )
    stored = read_config(directory)
    requested = asdict(config.recipe) | {"process_count": config.process_count}
    for name, value in (asdict(stored.recipe) | {"process_count": stored.process_count}).items():
        if name != "iterations" and requested[name] != value:
            raise ValueError(
                f"the run in {directory} has {name}={value!r}, so it cannot resume with "
                f"{requested[name]!r}; choose another --out"
            )
    if config.data_digest != stored.data_digest:
        raise ValueError(
            f"the run in {directory} has other training or validation images or labels; restore "
            "them, repeat its --validation, --layout and --field, or choose another --out"
        )


def read_recipe(directory: Path, resume: bool) -> Recipe:
    """Return the recipe of the run to resume, or else the default one."""
    return read_config(directory).recipe if resume and is_run_directory(directory) else Recipe()


@contextmanager
def acquire_lock(path: Path, activity: str) -> Iterator[None]:
    """Hold a lock that the system releases if the process is killed."""
    try:
        lock = filelock.FileLock(path).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"another process is {activity}") from None
    with lock:
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers, and delete the temporary files of a killed one."""
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory / _LOCK_NAME, f"training in {directory}"):
        for path in _list_temporary_files(directory):
            path.unlink()
        yield


def load_model(source: str | os.PathLike[str]) -> ReIDModel:
    """Load the best model of a run, or a pretrained ResNet as training would start from it.

    Args:
        source: A directory of :func:`train_model`, or any ``pretrained`` of :class:`ResNet`.

    Returns:
        The model, on the CPU. Call it in test mode, as :func:`embed` and :func:`embed_images` do.

    Raises:
        ValueError: If the files are invalid, or the run has not saved a model yet.
        OSError: If they cannot be downloaded or opened.

    >>> from PIL import Image
    >>> from chainer_reid import ReIDDataset, train_model
    >>> Image.new("L", (16, 16)).save("black.png")
    >>> recipe = Recipe("resnet18", pretrained=None, size=(16, 8), iterations=1, k=1)
    >>> log = train_model(ReIDDataset(["black.png"] * 8, list("aabbccdd")), "run", recipe)
    >>> load_model("run").size
    (16, 8)
    """
    directory = Path(source)
    if is_run_file(directory):
        raise ValueError(f"pass the run's directory, {directory.parent}, instead of {source}")
    if not is_run_directory(directory):
        path = find_weights(source)
        return build_model(Recipe(f"resnet{infer_depth(path)}", str(path)), class_count=1)
    config = read_config(directory)
    if not (directory / BEST_MODEL_NAME).exists():
        raise ValueError(
            f"the run in {directory} has no {BEST_MODEL_NAME}; resume it, or restore it"
        )
    model = build_model(replace(config.recipe, pretrained=None), config.class_count)
    load_snapshot(directory / BEST_MODEL_NAME, model)
    return model
