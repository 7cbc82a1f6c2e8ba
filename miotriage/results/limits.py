"""Sizes that the parent process and the workers must agree on."""

ALWAYS_FITS_BYTES = 256 << 20  # below this, querying the device's free memory costs more than the trial
DEFAULT_ALIGNMENT = 16  # of tensors, unless the target declares ALIGNMENT
