"""Targets that are a directory with a `target.py`."""
