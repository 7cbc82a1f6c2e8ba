"""Code shared by the CUDA and HIP devices."""
