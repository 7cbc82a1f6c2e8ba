"""Fits a rule to failing and passing problems, and draws problems on which to test it."""
