"""Adds bounds checks to PTX."""
