"""One module per input syntax."""
