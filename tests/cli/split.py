"""The split that the commands are tested on."""

import numpy as np

from tests.strategies import make_clustered_split

ARRAYS = dict(
    zip(["query", "query_ids", "gallery", "gallery_ids"], make_clustered_split(60, 200, noise=2))
)
ARRAYS |= {"query_cams": np.arange(60) % 2, "gallery_cams": np.arange(200) % 3}
