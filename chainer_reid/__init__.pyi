# The top-level exports. Type checkers read this file, and so does __init__.py at run time.
# ruff: noqa: F403
from chainer_reid._core.threads import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from chainer_reid._evaluation.accumulator import EmbeddingAccumulator as EmbeddingAccumulator
from chainer_reid._evaluation.bootstrap import (
    Interval as Interval,
    bootstrap as bootstrap,
    compare as compare,
)
from chainer_reid._evaluation.evaluate import (
    evaluate as evaluate,
    evaluate_distances as evaluate_distances,
)
from chainer_reid._evaluation.result import (
    OpenSetPoint as OpenSetPoint,
    Result as Result,
    RocCurve as RocCurve,
    Threshold as Threshold,
)
from chainer_reid._evaluation.split_check import (
    SplitCheck as SplitCheck,
    check_split as check_split,
)
from chainer_reid._retrieval.clustering import (
    cluster_embeddings as cluster_embeddings,
    compute_jaccard_graph as compute_jaccard_graph,
)
from chainer_reid._retrieval.gallery_index import GalleryIndex as GalleryIndex
from chainer_reid._retrieval.pooling import (
    expand_queries as expand_queries,
    pool_embeddings as pool_embeddings,
)
from chainer_reid._retrieval.reranking import KReciprocal as KReciprocal
from chainer_reid._retrieval.search import search as search
from chainer_reid._training.embedding import embed_images as embed_images
from chainer_reid._training.holdout import hold_out_identities as hold_out_identities
from chainer_reid._training.model import ReIDModel as ReIDModel
from chainer_reid._training.recipe import Recipe as Recipe
from chainer_reid._training.runs import load_model as load_model
from chainer_reid._training.snapshots import load_snapshot as load_snapshot
from chainer_reid._training.train import train_model as train_model
from chainer_reid._training.trainer import build_trainer as build_trainer
from chainer_reid.datasets import *
from chainer_reid.extensions import *
from chainer_reid.functions import *
from chainer_reid.io import *
from chainer_reid.iterators import *
from chainer_reid.links import *

__version__: str
