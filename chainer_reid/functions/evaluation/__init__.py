"""Ranking metrics of a batch. They have no gradient."""
