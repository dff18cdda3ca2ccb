"""A complete training run."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import chainer

from chainer_reid._core.mpi import Communicator
from chainer_reid._core.threads import single_threaded_blas
from chainer_reid._training import runs
from chainer_reid._training.decoding import check_images
from chainer_reid._training.holdout import hold_out_identities, prepare_validation
from chainer_reid._training.model import build_model
from chainer_reid._training.recipe import Recipe
from chainer_reid._training.snapshots import SNAPSHOT_NAME, load_snapshot
from chainer_reid._training.trainer import build_trainer
from chainer_reid.datasets import ReIDDataset
from chainer_reid.datasets.image_dataset import check_dataset


def _compute_digest(datasets: Sequence[ReIDDataset]) -> str:
    columns = [
        [
            list(map(os.path.basename, dataset.paths)),
            *(None if x is None else x.tolist() for x in (dataset.ids, dataset.cams)),
        ]
        for dataset in datasets
    ]
    return hashlib.sha256(json.dumps(columns).encode()).hexdigest()


def _split_images(
    dataset: ReIDDataset, validation: ReIDDataset | None, recipe: Recipe
) -> tuple[ReIDDataset, ReIDDataset]:
    check_dataset("dataset", dataset)
    dataset = replace(dataset, size=recipe.size)
    if validation is None:
        return hold_out_identities(dataset, recipe.validation_fraction, seed=recipe.seed)
    check_dataset("validation", validation)
    if dataset.identity_count < 2:
        raise ValueError(f"training needs 2 identities, not {dataset.identity_count}")
    training_paths = set(map(os.path.abspath, dataset.paths))
    if shared := training_paths.intersection(map(os.path.abspath, validation.paths)):
        raise ValueError(
            f"{len(shared)} validation images are training images, such as {min(shared)}"
        )
    return dataset, prepare_validation(replace(validation, size=recipe.size))


def train_model(
    dataset: ReIDDataset,
    out: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    validation: ReIDDataset | None = None,
    device: chainer.backend.Device | int | str = -1,
    comm: Any = None,
    resume: bool = False,
) -> list[dict[str, float]]:
    """Train a :class:`ReIDModel`, as ``chainer-reid train`` does.

    The initial model is validated first, so the best model is never worse than it. A run that was
    killed at any moment resumes to the same result. :func:`load_model` reads the best model.

    Args:
        dataset: Labeled images. The recipe's ``size`` replaces theirs.
        out: The run's directory, which must be new or empty unless it is resumed.
        recipe: The settings. None is the default recipe, or that of the resumed run. Only
            ``iterations`` may differ from the latter, which rescales the remaining schedule.
        validation: Other images, normally of other identities, to rank leave-one-out. The default
            is to call :func:`hold_out_identities`.
        device: -1 for the CPU, or a GPU's index.
        comm: A ChainerMN communicator, whose ranks share the file system.
        resume: Whether to continue the run in ``out``, if it has one.

    Returns:
        One dictionary per validation, with ``'iteration'``, ``'reid/mAP'`` and, after the first,
        ``'main/loss'``. The list is empty on MPI ranks other than 0.

    Raises:
        ValueError: If there are too few identities, an image is unreadable, or ``out`` holds other
            files, another run, or a run in progress.
        OSError: If the pretrained weights cannot be downloaded, or ``out`` cannot be written.

    >>> from PIL import Image
    >>> paths = [f"{index}.png" for index in range(8)]
    >>> for index, path in enumerate(paths):
    ...     Image.new("L", (16, 16), 30 * index).save(path)
    >>> recipe = Recipe("resnet18", pretrained=None, size=(16, 16), iterations=1)
    >>> log = train_model(ReIDDataset(paths, list("aabbccdd")), "run", recipe)
    >>> [entry["iteration"] for entry in log]
    [0, 1]
    """
    directory, device = Path(out), chainer.get_device(device)
    process_rank, process_count = (0, 1) if comm is None else (comm.rank, comm.size)
    collective = nullcontext if comm is None else Communicator(comm).propagate_errors
    with ExitStack() as stack, chainer.using_device(device):
        # Every check precedes the first write, on all ranks.
        with collective():
            recipe = recipe or runs.read_recipe(directory, resume)
            dataset, validation = _split_images(dataset, validation, recipe)
            digest = _compute_digest([dataset, validation])
            config = runs.RunConfig(recipe, dataset.identity_count, process_count, digest)
            runs.check_directory(directory, config, resume)
            has_snapshot = (directory / SNAPSHOT_NAME).exists()
            initial_recipe = replace(recipe, pretrained=None) if has_snapshot else recipe
            model = build_model(initial_recipe, config.class_count)
            model.backbone.rescale_filters()
            model.to_device(device)
            if not has_snapshot:
                check_images([*dataset.paths, *validation.paths][process_rank::process_count])
        trainer = build_trainer(model, dataset, validation, recipe, directory, comm=comm)
        with collective():
            if process_rank == 0:
                stack.enter_context(runs.lock_directory(directory))
                runs.check_directory(directory, config, resume)  # another run may have begun
            if has_snapshot:
                load_snapshot(directory / SNAPSHOT_NAME, trainer)
            iteration, iteration_count = trainer.updater.iteration, trainer.stop_trigger.period
            if iteration > iteration_count:
                raise ValueError(
                    f"the run in {directory} is at iteration {iteration}, past the requested "
                    f"{iteration_count}"
                )
            if process_rank == 0:
                runs.write_config(directory, config)
                print(
                    f"training on {len(dataset)} images of {config.class_count} identities, "
                    f"validating on {len(validation)} of {validation.identity_count}; "
                    f"iterations {iteration} to {iteration_count}",
                    file=sys.stderr,
                )
        # Idle BLAS threads would spin on the cores that the convolutions use.
        with chainer.using_config("cudnn_deterministic", True), single_threaded_blas:
            trainer.run(show_loop_exception_msg=False)
    return trainer.get_extension("LogReport").log if process_rank == 0 else []
