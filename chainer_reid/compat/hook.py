"""The import finder for Chainer's incompatible modules.

setup.py installs a copy of this file as ``_chainer_reid_hook``, which every Python process imports
at start-up. It must therefore import nothing that ``site`` has not loaded, until Chainer is used.
"""

import os
import sys

TYPE_CHECKING = False  # typing takes milliseconds to import
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class _ChainerPatchFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if not name.startswith(("chainer.", "chainermn.")):
            return None
        from chainer_reid.compat import patches

        return patches.find_spec(name, path)


def install_finder() -> None:
    """Register the finder once, unless ``CHAINER_REID_NO_COMPAT`` is set."""
    # Compare names, because the installed copy of this module defines its own class.
    finder_names = [type(finder).__name__ for finder in sys.meta_path]
    is_disabled = os.environ.get("CHAINER_REID_NO_COMPAT")
    if _ChainerPatchFinder.__name__ not in finder_names and not is_disabled:
        sys.meta_path.insert(0, _ChainerPatchFinder())
