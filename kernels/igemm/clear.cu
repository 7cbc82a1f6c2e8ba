// Zeroes a tensor that is aligned to 16 bytes, a vector to each thread.
extern "C" __global__ void clear(unsigned long long nbytes, unsigned char* tensor) {
    struct alignas(16) Zeros {
        unsigned words[4];
    };
    const unsigned long long first = ((unsigned long long)blockIdx.x * blockDim.x + threadIdx.x) * sizeof(Zeros);
    if (first + sizeof(Zeros) <= nbytes) {
        *reinterpret_cast<Zeros*>(tensor + first) = Zeros{};
    } else {
        for (unsigned long long i = first; i < nbytes; ++i) tensor[i] = 0;
    }
}
