"""Omniglot's two small archives as arrays. docs/training.md says where to get them."""

import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def crop_and_resize(drawing, side):
    """Crop a drawing around the centroid of its strokes."""
    points = np.argwhere(np.asarray(drawing))[:, ::-1]
    center, radius = points.mean(axis=0), 1.9 * np.sqrt(points.var(axis=0).sum())
    cropped = drawing.crop((*(center - radius), *(center + radius)))
    return cropped.resize((side, side), Image.Resampling.BILINEAR)


def read_omniglot(root, side):
    """Return the images, white on black, and the ids of small1, and of small2's other alphabets."""
    sets, seen_alphabets = [], set()
    for number in 1, 2:
        with zipfile.ZipFile(root / f"images_background_small{number}.zip") as archive:
            names = [
                name
                for name in sorted(map(Path, archive.namelist()))
                if name.match("[!.]*.png") and name.parts[-3] not in seen_alphabets
            ]
            drawings = (Image.open(archive.open(name.as_posix())).convert("L") for name in names)
            images = [crop_and_resize(ImageOps.invert(drawing), side) for drawing in drawings]
        ids = np.array([int(name.stem.split("_")[0]) for name in names])
        sets.append((np.array(images, np.float32)[:, None] / 255, ids))
        seen_alphabets = {name.parts[-3] for name in names}
    return sets


def list_dihedral_views(images, xp=np):
    """Return a batch in its eight rotations and reflections."""
    return [xp.rot90(side, k, (2, 3)) for side in (images, images[..., ::-1]) for k in range(4)]


def add_dihedral_classes(images, ids):
    """Make eight identities of each character."""
    view_ids = [8 * ids + view for view in range(8)]
    return np.concatenate(list_dihedral_views(images)), np.concatenate(view_ids)
