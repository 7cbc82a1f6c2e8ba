"""Test data, the reference and the error bound."""
