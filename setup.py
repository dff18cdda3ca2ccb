"""Adds the start-up hook to wheels and editable installs. Metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK_MODULE = "_chainer_reid_hook"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel ignores build_lib, and includes the contents of install_lib.
        install = self.get_finalized_command("install")
        root = Path(install.install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        # A copy, so that start-up depends on neither the package nor the checkout's location.
        self.copy_file("chainer_reid/compat/hook.py", str(root / f"{HOOK_MODULE}.py"))
        # From Python 3.15, a .start file replaces the import line of its .pth file (PEP 829).
        (root / "chainer_reid_compat.start").write_text(f"{HOOK_MODULE}:install_finder\n")
        (root / "chainer_reid_compat.pth").write_text(
            f"import {HOOK_MODULE}; {HOOK_MODULE}.install_finder()\n"
        )


setup(cmdclass={"build_py": BuildWithHook})
