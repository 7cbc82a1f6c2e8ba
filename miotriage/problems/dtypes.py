"""Element types."""

from typing import NamedTuple


class DType(NamedTuple):
    itemsize: int
    precision: int  # significant bits, the hidden one included; the unit roundoff is 2 ** -precision
    largest: float
    smallest_normal: float
    numpy_name: str  # as NumPy or ml_dtypes calls its storage
    integer: bool = False


# fp8 and bf8 are the OCP encodings, E4M3FN and E5M2. tf32 is stored as fp32 and multiplied with 11 bits.
DTYPES = {
    "fp32": DType(4, 24, 3.4028234663852886e38, 2.0**-126, "float32"),
    "tf32": DType(4, 11, 3.4011621342146535e38, 2.0**-126, "float32"),
    "fp16": DType(2, 11, 65504.0, 2.0**-14, "float16"),
    "bf16": DType(2, 8, 3.3895313892515355e38, 2.0**-126, "bfloat16"),
    "fp8": DType(1, 4, 448.0, 2.0**-6, "float8_e4m3fn"),
    "bf8": DType(1, 3, 57344.0, 2.0**-14, "float8_e5m2"),
    "int8": DType(1, 7, 127, 1, "int8", integer=True),
    "int32": DType(4, 31, 2**31 - 1, 1, "int32", integer=True),
}
