"""Fuzzing of problem shapes."""
