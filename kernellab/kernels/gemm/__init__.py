"""Matrix products: a ladder of our own kernels, and cuBLAS."""
