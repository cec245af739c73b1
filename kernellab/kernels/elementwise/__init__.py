"""Elementwise fusion: NumPy code is traced into a graph, whose groups become kernels."""
