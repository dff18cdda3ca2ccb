"""Search, re-ranking, pooling and clustering: everything that needs no labels.

``search`` and ``gallery_index`` call a back end's reductions. ``jaccard`` builds the sparse vectors
that ``reranking`` turns into a source of distances, and ``clustering`` into a graph.
"""
