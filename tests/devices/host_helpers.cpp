// Host code without kernels: a second source file of host_code.cu, and by itself a shared library.
#include <stdint.h>

#include <cstdlib>
#include <stdexcept>

int count_blocks(int n, int block) { return (n + block - 1) / block; }

struct Pair {
    float factor;
    int32_t count;
};

namespace helpers {
static int total;
void add(int value) { total += value; }

double multiply(float first, float second) { return first * second; }
double multiply(Pair pair, const int& extra) { return pair.factor * pair.count + extra + total; }

template <class T, int FACTOR> T scale(T value) { return value * FACTOR; }
template int64_t scale<int64_t, 3>(int64_t);

void fail(bool exits) {
    if (exits) exit(3);
    throw std::out_of_range("no tile");
}
}  // namespace helpers

extern "C" int fill(float* values, int count, float value) {
    for (int index = 0; index < count; ++index) values[index] = value;
    return -count;
}
