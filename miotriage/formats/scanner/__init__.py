"""Splits arbitrary text into lines, commands and documents."""
