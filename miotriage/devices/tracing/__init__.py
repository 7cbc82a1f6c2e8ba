"""Instrumentation of compiled kernels."""
