"""The checks of a trial: one module each, and a row in `registry`."""
