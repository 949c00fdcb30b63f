// Seeded operands for matrix products, and sampled rows of a product in float64.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "splitmix.cuh"

constexpr int FLOAT16 = 0, BFLOAT16 = 1;  // Any other type is float32.

// One thread fills one element with a hash of its index, scaled to (-1, 1).
__global__ void fill_uniform(void* values, long long count, int type, int seed) {
    const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const float value = int(random_bits(0, ((long long)seed << 40) + index + 1) >> 32) * 0x1p-31f;
    if (type == FLOAT16) static_cast<__half*>(values)[index] = __half(value);
    else if (type == BFLOAT16) static_cast<__nv_bfloat16*>(values)[index] = __nv_bfloat16(value);
    else static_cast<float*>(values)[index] = value;
}

template <typename Element>
__device__ double dot(const Element* a, long long a_step, const Element* b, long long b_step, int k) {
    double sum = 0;
#pragma unroll 8
    for (int i = 0; i < k; ++i) sum += double(float(a[i * a_step])) * float(b[i * b_step]);
    return sum;
}

// One thread works out one output of one sampled row. The grid's y spreads the samples from the first row to the last.
// Strides are in elements.
__global__ void exact_rows(const void* a, long long a_down, long long a_across, const void* b, long long b_down,
                           long long b_across, int m, int n, int k, int type, double* exact) {
    const long long column = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long row = gridDim.y > 1 ? blockIdx.y * (m - 1ll) / (gridDim.y - 1) : 0;
    if (column >= n) return;
    const long long i = row * a_down, j = column * b_across;
    exact[blockIdx.y * (long long)n + column] =
        type == FLOAT16    ? dot((const __half*)a + i, a_across, (const __half*)b + j, b_down, k)
        : type == BFLOAT16 ? dot((const __nv_bfloat16*)a + i, a_across, (const __nv_bfloat16*)b + j, b_down, k)
                           : dot((const float*)a + i, a_across, (const float*)b + j, b_down, k);
}
