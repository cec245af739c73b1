"""Concat and split: one set of kernels moves bytes between pieces and the joined array."""
