// Small kernels with one planted cause each, and their fixed twins.

#include "common.cuh"

__global__ void fill(float* x) {
    unsigned bits = place() * 2654435761u;
    bits = (bits ^ bits >> 15) * 2246822519u;
    x[place()] = ((bits ^ bits >> 13) >> 8) / 16777216.f;
}

KERNEL(twice) {
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) y[i] = 2 * x[i];
}

KERNEL(add_to) { y[place()] += x[place()]; }

KERNEL(wide_copy) { reinterpret_cast<float4*>(y)[place()] = reinterpret_cast<const float4*>(x)[place()]; }

KERNEL(one_field) { y[place()] = x[place() * n]; }

KERNEL(transpose) {
    const int column = blockIdx.x * 32 + threadIdx.x;
    for (int k = 0; k < 32; k += 8) {
        const int row = blockIdx.y * 32 + threadIdx.y + k;
        y[column * n + row] = x[row * n + column];
    }
}

template <int WIDTH>
__device__ void through_tile(const float* x, float* y, int n) {
    __shared__ float tile[32][WIDTH];
    const int left = blockIdx.x * 32, top = blockIdx.y * 32, i = threadIdx.x, j = threadIdx.y;
    for (int k = 0; k < 32; k += 8) tile[j + k][i] = x[(top + j + k) * n + left + i];
    __syncthreads();
    for (int k = 0; k < 32; k += 8) y[(left + j + k) * n + top + i] = tile[i][j + k];
}
KERNEL(transpose_tiled) { through_tile<32>(x, y, n); }
KERNEL(transpose_padded) { through_tile<33>(x, y, n); }

// Each thread adds 256 values, which are n apart: 1 along a row, or all threads' count down a column.
KERNEL(sums) {
    const float* first = x + (n == 1 ? place() * 256 : place());
    float total = 0;
    for (int k = 0; k < 256; ++k) total += first[k * n];
    y[place()] = total;
}

KERNEL(look_up) {
    __shared__ float table[1024];
    for (int k = threadIdx.x; k < 1024; k += blockDim.x) table[k] = x[k];
    __syncthreads();
    float total = 0;
    for (int k = 0; k < 256; ++k) total += table[threadIdx.x % 32 * n + k];
    y[place()] = total;
}

// Runs of n threads take the same branch.
KERNEL(branches) {
    float v = x[place()];
    switch (threadIdx.x / n % 4) {
        case 0:
            for (int k = 0; k < 256; ++k) v = v * 0.5f + 0.25f;
            break;
        case 1:
            for (int k = 0; k < 256; ++k) v = v * v - 0.5f;
            break;
        case 2:
            for (int k = 0; k < 256; ++k) v = 0.3f - v * fabsf(v);
            break;
        default:
            for (int k = 0; k < 256; ++k) v = v * v + v;
    }
    y[place()] = v;
}

// One run of n threads in eight has a long loop.
KERNEL(ragged) {
    float v = x[place()];
    const int steps = place() / n % 8 ? 16 : 2048;
    for (int k = 0; k < steps; ++k) v = v * v - 0.5f;
    y[place()] = v;
}

KERNEL(sum_by_atomics) { atomicAdd(y, x[place()]); }

KERNEL(sum_by_shared_atomics) {
    __shared__ float total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&total, x[i]);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(y, total);
}

KERNEL(sum_by_warps) {
    float total = 0;
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) total += x[i];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x % 32 == 0) atomicAdd(y + blockIdx.x * 8, total);
}

KERNEL(histogram) { atomicAdd(reinterpret_cast<int*>(y) + int(x[place()] * 256), 1); }

KERNEL(histogram_by_blocks) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) atomicAdd(bins + int(x[i] * 256), 1);
    __syncthreads();
    atomicAdd(reinterpret_cast<int*>(y) + threadIdx.x, bins[threadIdx.x]);
}

template <int COUNT>
__device__ float mixed(float v, int rounds, int shift) {
    float held[COUNT];
#pragma unroll
    for (int k = 0; k < COUNT; ++k) held[k] = v + k;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
        for (int k = 0; k < COUNT; ++k) held[k] = held[k] * 0.25f + held[(k + shift) % COUNT];
    }
    float total = 0;
#pragma unroll
    for (int k = 0; k < COUNT; ++k) total += held[k];
    return total;
}
KERNEL(indexed_array) { y[place()] = mixed<32>(x[place()], n, n / 8); }
KERNEL(unrolled_array) { y[place()] = mixed<32>(x[place()], n, 1); }
KERNEL(__launch_bounds__(1024, 2) capped_registers) { y[place()] = mixed<64>(x[place()], n, 1); }
KERNEL(free_registers) { y[place()] = mixed<64>(x[place()], n, 1); }

template <typename Constant>
__device__ float decayed(float v, int n) {
    for (int k = 0; k < n; ++k) v = v * Constant(0.999) + Constant(0.001);
    return v;
}
KERNEL(long_constants) { y[place()] = decayed<double>(x[place()], n); }
KERNEL(short_constants) { y[place()] = decayed<float>(x[place()], n); }

template <typename Real>
__device__ float series(Real v, int n) {
    Real total = 0;
    for (int k = 0; k < n; ++k) total += exp(-v * k);
    return total;
}
KERNEL(long_series) { y[place()] = series<double>(x[place()], n); }
KERNEL(short_series) { y[place()] = series<float>(x[place()], n); }
