"""Calls a user's host code, and serves its launches and allocations. Nothing here is specific to a device."""
