"""FastReID's evaluator and re-ranking, fetched from its wheel and built on first use."""

import functools
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

_CACHE_DIRECTORY = Path(__file__).parents[1] / "build" / "peers"


@functools.cache
def _import_fastreid():
    if not (_CACHE_DIRECTORY / "rerank.py").exists():
        download = [
            "download",
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
            "--dest",
            _CACHE_DIRECTORY,
        ]
        subprocess.run([sys.executable, "-m", "pip", *download, "fastreid==1.4.0"], check=True)
        with zipfile.ZipFile(next(_CACHE_DIRECTORY.glob("fastreid*.whl"))) as wheel:
            for name in "rank_cylib/rank_cy.pyx", "rerank.py":
                (_CACHE_DIRECTORY / Path(name).name).write_bytes(
                    wheel.read(f"fastreid/evaluation/{name}")
                )
    import pyximport

    pyximport.install(
        build_dir=str(_CACHE_DIRECTORY),
        setup_args={"include_dirs": np.get_include()},
        language_level=3,
    )
    sys.path.append(str(_CACHE_DIRECTORY))
    import rank_cy

    return rank_cy.evaluate_cy, runpy.run_path(str(_CACHE_DIRECTORY / "rerank.py"))["re_ranking"]


def compute_map(distances, split):
    """Return the mAP by FastReID's Cython evaluator."""
    labels = split.query_ids, split.gallery_ids, split.query_cams, split.gallery_cams
    return float(_import_fastreid()[0](distances, *labels, 50)[1].mean(dtype=np.float64))


def multiply(split):
    """The bare matrix product, in the narrowest dtype that BLAS has for these inputs."""
    dtype = np.promote_types(split.query.dtype, np.float32)
    return (-split.query.astype(dtype, copy=False)) @ split.gallery.astype(dtype, copy=False).T


def evaluate(split, equal_norms=True):
    """Rank by the product alone wherever the norms allow it: the baseline at its fastest."""
    distances = multiply(split)
    if not equal_norms:
        distances += np.einsum("ij,ij->i", split.gallery, split.gallery) / 2
    return compute_map(distances, split)


def rerank(split):
    def euclidean(a, b):
        return np.sqrt(np.maximum(2 - 2 * a @ b.T, 0))

    q, g = split.query, split.gallery
    return compute_map(
        _import_fastreid()[1](euclidean(q, g), euclidean(q, q), euclidean(g, g)), split
    )
