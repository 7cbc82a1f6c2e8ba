"""Compile, guard, launch, trace and time kernels on the CPU, CUDA and HIP."""
