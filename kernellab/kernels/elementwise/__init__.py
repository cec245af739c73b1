"""Elementwise fusion: NumPy code traced into a graph, and the graph cut into groups."""
