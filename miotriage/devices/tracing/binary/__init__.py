"""Traces the global accesses of prebuilt CUDA kernels, through NVIDIA's Sanitizer API."""
