"""The output of MIOpenDriver and ckProfiler."""
