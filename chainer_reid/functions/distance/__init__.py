"""Differentiable distance matrices."""
