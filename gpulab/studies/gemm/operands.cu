// The study's data and its referee: seeded uniform operands, and sampled rows of the product in float64.
#include <cuda_fp16.h>

#include "splitmix.cuh"

#if FLOAT32
using Element = float;
#else
using Element = __half;
#endif

// One thread fills one element with a hash of its index, scaled to (-1, 1).
__global__ void fill_uniform(Element* values, long long count) {
    const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] = Element(int(random_bits(0, index + 1) >> 32) * 0x1p-31f);
}

// One thread works out one output of one sampled row. The grid's y spreads the samples from the first row to the last.
__global__ void exact_rows(const Element* a, long long a_down, long long a_across, const Element* b, long long b_down,
                           long long b_across, int m, int n, int k, double* exact) {
    const long long column = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long row = gridDim.y > 1 ? blockIdx.y * (m - 1ll) / (gridDim.y - 1) : 0;
    if (column >= n) return;
    double sum = 0;
#pragma unroll 8
    for (int i = 0; i < k; ++i)
        sum += double(float(a[row * a_down + i * a_across])) * float(b[i * b_down + column * b_across]);
    exact[blockIdx.y * (long long)n + column] = sum;
}
