"""Sampling and statistics of device times, without a device."""
