"""The run directory: journal, JSON documents, resume and merge."""
