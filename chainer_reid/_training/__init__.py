"""From photos to a trained model and its embeddings.

``recipe`` holds the settings, ``model`` the network and its loss, ``batches`` the augmented input,
and ``trainer`` joins them. ``runs`` is the directory on disk, ``train`` calls all of these, and
``embedding`` applies the result. This file and ``recipe`` import nothing heavy, for ``--help``.
"""
