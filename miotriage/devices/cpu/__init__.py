"""Runs CUDA and HIP source on the host."""
