"""The part of ``pkg_resources`` that ``chainer.testing.with_requires`` uses."""

from importlib import metadata

from packaging.requirements import Requirement


class ResolutionError(Exception):
    """A requirement is not met."""


class WorkingSet:
    """The installed distributions."""

    def require(self, *requirements: str) -> None:
        """Raise ``ResolutionError`` unless each specifier, such as ``numpy>=1.9``, is met."""
        for requirement in map(Requirement, requirements):
            try:
                version = metadata.version(requirement.name)
            except metadata.PackageNotFoundError:
                raise ResolutionError(requirement) from None
            if not requirement.specifier.contains(version, prereleases=True):
                raise ResolutionError(requirement)
