"""Utilities that contain no ranking logic. They import nothing else from the package."""
