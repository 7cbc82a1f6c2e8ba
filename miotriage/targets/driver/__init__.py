"""An outside MIOpenDriver or ckProfiler: how to call it, and what its output proves."""
