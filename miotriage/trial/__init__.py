"""Everything that runs inside a worker process."""
