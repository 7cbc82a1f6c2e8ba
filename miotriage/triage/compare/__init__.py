"""Compares two versions of a target."""
