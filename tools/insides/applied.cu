// Everyday algorithms with one planted cause each, and their fixed twins.

#include "common.cuh"

// With SWAPPED, neighbouring threads take neighbouring rows.
template <bool SWAPPED>
__device__ int2 cell() {
    const int across = blockIdx.x * blockDim.x + threadIdx.x, down = blockIdx.y * blockDim.y + threadIdx.y;
    return SWAPPED ? int2{down, across} : int2{across, down};
}

__device__ void blur(const float* x, float* y, int n, int2 at) {
    const int i = at.y * n + at.x;
    if (at.x && at.y && at.x < n - 1 && at.y < n - 1) y[i] = (x[i - 1] + x[i + 1] + x[i - n] + x[i + n]) / 4;
}
KERNEL(blur_by_columns) { blur(x, y, n, cell<true>()); }
KERNEL(blur_by_rows) { blur(x, y, n, cell<false>()); }

__device__ void product(const float* x, float* y, int n, int2 at) {
    float total = 0;
    for (int k = 0; k < n; ++k) total += x[at.y * n + k] * x[n * n + k * n + at.x];
    y[at.y * n + at.x] = total;
}
KERNEL(product_by_columns) { product(x, y, n, cell<true>()); }
KERNEL(product_by_rows) { product(x, y, n, cell<false>()); }

KERNEL(own_chunks) {
    for (int k = 0; k < n; ++k) y[place() * n + k] = 2 * x[place() * n + k];
}

// n is odd, so every value is taken once.
KERNEL(gather) { y[place()] = x[unsigned(place()) * n % (gridDim.x * blockDim.x)]; }
KERNEL(scatter) { y[unsigned(place()) * n % (gridDim.x * blockDim.x)] = x[place()]; }

KERNEL(row_per_thread) {
    float total = 0;
    for (int k = 0; k < n; ++k) total += x[place() * n + k] * x[k];
    y[place()] = total;
}
KERNEL(row_per_warp) {
    float total = 0;
    for (int k = threadIdx.x % 32; k < n; k += 32) total += x[place() / 32 * n + k] * x[k];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x % 32 == 0) y[place() / 32] = total;
}

template <int WIDTH>
__device__ void tiled_product(const float* x, float* y, int n) {
    __shared__ float a[32][32], b[32][WIDTH];
    const int i = threadIdx.x, j = threadIdx.y;
    float total = 0;
    for (int start = 0; start < n; start += 32) {
        a[j][i] = x[(blockIdx.y * 32 + j) * n + start + i];
        b[j][i] = x[(blockIdx.x * 32 + j) * n + start + i];
        __syncthreads();
        for (int k = 0; k < 32; ++k) total += a[j][k] * b[i][k];
        __syncthreads();
    }
    y[(blockIdx.y * 32 + j) * n + blockIdx.x * 32 + i] = total;
}
KERNEL(gram) { tiled_product<32>(x, y, n); }
KERNEL(gram_padded) { tiled_product<33>(x, y, n); }

template <bool STRIDED>
__device__ void tree_sum(const float* x, float* y) {
    __shared__ float part[2048];
    const int i = threadIdx.x;
    for (int k = 0; k < 8; ++k) part[k * 256 + i] = x[blockIdx.x * 2048 + k * 256 + i];
    for (int count = 1024, step = 1; count; count /= 2, step *= 2) {
        __syncthreads();
        for (int k = i; k < count; k += 256) {
            if (STRIDED) part[2 * step * k] += part[2 * step * k + step];
            if (!STRIDED) part[k] += part[k + count];
        }
    }
    if (i == 0) y[blockIdx.x] = part[0];
}
KERNEL(tree_strided) { tree_sum<true>(x, y); }
KERNEL(tree_packed) { tree_sum<false>(x, y); }

// Each thread scans 32 values of its own, in a row of n.
KERNEL(own_rows) {
    extern __shared__ float rows[];
    volatile float* row = rows + threadIdx.x * n;
    for (int k = 0; k < 32; ++k) row[k] = x[k * gridDim.x * blockDim.x + place()];
    for (int k = 1; k < 32; ++k) row[k] = row[k] + row[k - 1];
    for (int k = 0; k < 32; ++k) y[k * gridDim.x * blockDim.x + place()] = row[k];
}

KERNEL(two_ways) {
    float v = x[place()];
    if (threadIdx.x / n % 2) {
        for (int k = 0; k < 64; ++k) v = sinf(v) + 0.5f;
    } else {
        for (int k = 0; k < 64; ++k) v = expf(-v) + sqrtf(v);
    }
    y[place()] = v;
}

// Runs of n threads have the same number of steps, and long runs are rare.
KERNEL(long_tail) {
    const float luck = x[place() / n];
    float v = x[place()];
    for (int k = 0; k < int(luck * luck * luck * luck * 1024); ++k) v = v * v - 0.5f;
    y[place()] = v;
}

KERNEL(first_lane_sums) {
    if (threadIdx.x % 32) return;
    float total = 0;
    for (int k = 0; k < n; ++k) total += sinf(x[place() / 32] * k);
    y[place() / 32] = total;
}
KERNEL(all_lanes_sum) {
    float total = 0;
    for (int k = threadIdx.x % 32; k < n; k += 32) total += sinf(x[place() / 32] * k);
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x % 32 == 0) y[place() / 32] = total;
}

KERNEL(bins) { atomicAdd(reinterpret_cast<int*>(y) + int(x[place()] * n), 1); }
KERNEL(weighted_bins) { atomicAdd(y + int(x[place()] * n), x[place()]); }

// A block takes 8,192 values.
KERNEL(bins_by_blocks) {
    extern __shared__ int counts[];
    for (int k = threadIdx.x; k < n; k += 256) counts[k] = 0;
    __syncthreads();
    for (int k = 0; k < 32; ++k) atomicAdd(counts + int(x[blockIdx.x * 8192 + k * 256 + threadIdx.x] * n), 1);
    __syncthreads();
    for (int k = threadIdx.x; k < n; k += 256) atomicAdd(reinterpret_cast<int*>(y) + k, counts[k]);
}

// Runs of n values add up to one sum.
KERNEL(segment_sums) { atomicAdd(y + place() / n, x[place()]); }
KERNEL(segment_sums_by_warps) {
    float total = x[place()];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x % 32 == 0) atomicAdd(y + place() / n, total);
}

KERNEL(sum_by_swaps) {
    int *total = reinterpret_cast<int*>(y) + blockIdx.x % n * 32, seen = *total, guess;
    do {
        guess = seen;
        seen = atomicCAS(total, guess, guess + int(x[place()] * 100) + 1);
    } while (seen != guess);
}

// Each thread adds to one of n totals in shared memory.
KERNEL(shared_totals) {
    __shared__ int totals[256];
    totals[threadIdx.x] = 0;
    __syncthreads();
    for (int k = 0; k < 32; ++k) {
        atomicAdd(totals + threadIdx.x % n, int(100 * x[blockIdx.x * 8192 + k * 256 + threadIdx.x]));
    }
    __syncthreads();
    y[place()] = totals[threadIdx.x];
}

KERNEL(own_counts) {
    int counts[16] = {};
    for (int k = 0; k < n; ++k) ++counts[int(x[k * gridDim.x * blockDim.x + place()] * 16)];
    for (int k = 0; k < 16; ++k) y[k * gridDim.x * blockDim.x + place()] = counts[k];
}
KERNEL(own_counts_shared) {
    __shared__ int counts[16][256];
    for (int k = 0; k < 16; ++k) counts[k][threadIdx.x] = 0;
    for (int k = 0; k < n; ++k) ++counts[int(x[k * gridDim.x * blockDim.x + place()] * 16)][threadIdx.x];
    for (int k = 0; k < 16; ++k) y[k * gridDim.x * blockDim.x + place()] = counts[k][threadIdx.x];
}

template <int UNROLL>
__device__ float median(const float* x) {
    float held[25];
#pragma unroll UNROLL
    for (int k = 0; k < 25; ++k) held[k] = x[place() + k];
#pragma unroll UNROLL
    for (int i = 0; i < 13; ++i) {
#pragma unroll UNROLL
        for (int j = 1; j < 25; ++j) {
            if (j <= i) continue;
            const float low = fminf(held[i], held[j]);
            held[j] = fmaxf(held[i], held[j]), held[i] = low;
        }
    }
    return held[12];
}
KERNEL(median_in_loops) { y[place()] = median<1>(x); }
KERNEL(median_unrolled) { y[place()] = median<25>(x); }

template <int COUNT>
__device__ void moments(const float* x, float* y, int n) {
    float sums[COUNT] = {};
    for (int i = 0; i < n; ++i) {
        const float v = x[i * gridDim.x * blockDim.x + place()];
#pragma unroll
        for (int k = 0; k < COUNT; ++k) sums[k] = sums[k] * v + k;
    }
    float total = 0;
#pragma unroll
    for (int k = 0; k < COUNT; ++k) total += sums[k];
    y[place()] = total;
}
KERNEL(__launch_bounds__(256, 4) moments_capped) { moments<80>(x, y, n); }
KERNEL(moments_free) { moments<80>(x, y, n); }

// A chain of dependent steps, for each of n values.
KERNEL(chains) {
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) {
        float v = x[i];
        for (int k = 0; k < 256; ++k) v = v * v - 0.5f;
        y[i] = v;
    }
}

template <typename Real>
__device__ float pull(const float* x, int n) {
    const float here = x[place()];
    float total = 0;
    for (int k = 0; k < n; ++k) {
        const float gap = x[k] - here;
        total += gap / sqrt(gap * gap + Real(0.01));
    }
    return total;
}
KERNEL(long_pull) { y[place()] = pull<double>(x, n); }
KERNEL(short_pull) { y[place()] = pull<float>(x, n); }

KERNEL(long_gelu) {
    const float v = x[place()];
    y[place()] = 0.5 * v * (1 + tanh(0.79788456 * (v + 0.044715 * pow(v, 3.0))));
}
KERNEL(short_gelu) {
    const float v = x[place()];
    y[place()] = 0.5f * v * (1 + tanhf(0.79788456f * (v + 0.044715f * v * v * v)));
}

template <typename Real>
__device__ float orbit(Real v, int n) {
    for (int k = 0; k < n; ++k) v = v * v - Real(0.5);
    return v;
}
KERNEL(long_orbit) { y[place()] = orbit<double>(x[place()], n); }
KERNEL(short_orbit) { y[place()] = orbit<float>(x[place()], n); }

KERNEL(table_look_ups) { y[place()] = x[unsigned(place()) * 2654435761u % n]; }
