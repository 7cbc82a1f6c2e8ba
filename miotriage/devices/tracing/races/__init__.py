"""Finds races, divergence and uninitialized shared reads in the event logs of a launch."""
