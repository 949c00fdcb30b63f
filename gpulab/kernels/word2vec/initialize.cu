// A thread draws one element of the input vectors, from gensim's range. The padding at a row's end is zero, and
// training leaves it so.
#include "random.cuh"

__global__ void initialize(float* rows, unsigned long long elements, unsigned vector_size, unsigned stride, Key key) {
    const unsigned long long i = blockIdx.x * 1ull * blockDim.x + threadIdx.x;
    if (i >= elements) return;
    const float between_minus_one_and_one = static_cast<int>(random_bits(key, i)) * 0x1p-31f;
    rows[i] = i % stride < vector_size ? between_minus_one_and_one / vector_size : 0;
}
