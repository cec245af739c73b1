"""CUDA and OpenCL behind one protocol."""
