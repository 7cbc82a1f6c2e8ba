"""Typed results and their JSON."""
