"""A finding's text and files."""
