"""How MIOpenDriver's output names each direction, in its verification lines and in its timing lines."""

VERIFICATION_LABELS = {
    "fwd": "Forward Convolution",
    "bwd_data": "Backward Convolution Data",
    "bwd_weight": "Backward Convolution Weights",
    "bias": "Backward Convolution Bias",
    "gemm": "Forward GEMM",
}
TIMING_LABELS = {"fwd": "Forward", "bwd_data": "Backward Data", "bwd_weight": "Backward Weights"}
