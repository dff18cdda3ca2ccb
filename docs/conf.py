"""Sphinx settings for `make docs`.

The source directory is the repository's root, so relative links are the same as on a Git host.
"""

import sys
from pathlib import Path

import chainer_reid

sys.path.insert(0, str(Path(__file__).parents[1]))

project = "chainer_reid"
release = chainer_reid.__version__

extensions = [
    "docs.generation",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*.md"]

myst_heading_anchors = 4

autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # Args and Returns give the types, with their shapes
autosummary_generate = False
napoleon_attr_annotations = False
napoleon_use_ivar = True
napoleon_use_rtype = False  # the text before a colon under Returns is often not a type

# A reference must resolve, unless its target is in another library.
nitpicky = True
nitpick_ignore_regex = [
    ("py:exc", r".*"),
    ("py:mod", r"chainer_reid"),
    ("py:class", r"bool|bytes|dict|float|int|list|str|tuple"),
    (r"py:.*", r"(chainer|chainermn|cupy|matplotlib|numpy|scipy|sklearn|torch)\..*"),
]

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False
toc_object_entries_show_parents = "hide"
