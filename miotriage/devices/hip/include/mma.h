#error "nvcuda::wmma is for NVIDIA GPUs; test MIOTRIAGE_HIP around it"
