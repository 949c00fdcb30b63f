// More planted causes and twins, on which no threshold was chosen.

#include "common.cuh"

// Colour to grey, from planes of n bytes: along rows, or down columns of an image 4,096 wide.
template <bool DOWN>
__device__ void grey(const float* x, float* y, int n) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(x);
    const int i = DOWN ? place() % 4096 * 4096 + place() / 4096 : place();
    y[i] = 0.3f * bytes[i] + 0.6f * bytes[n + i] + 0.1f * bytes[2 * n + i];
}
KERNEL(grey_down) { grey<true>(x, y, n); }
KERNEL(grey_along) { grey<false>(x, y, n); }

// Moves n particles, which have 16 fields each: as structures, or as one array for each field.
KERNEL(move_structures) {
    for (int k = 0; k < 3; ++k) y[place() * 16 + k] += 0.1f * x[place() * 16 + 3 + k];
}
KERNEL(move_arrays) {
    for (int k = 0; k < 3; ++k) y[k * n + place()] += 0.1f * x[(3 + k) * n + place()];
}

// A running maximum of 128 values, which lie n apart.
KERNEL(running_maximum) {
    const int first = n == 1 ? place() * 128 : place();
    float most = 0;
    for (int k = 0; k < 128; ++k) y[first + k * n] = most = fmaxf(most, x[first + k * n]);
}

// Each thread holds a query against a point of 16 features, whose rows are n long.
KERNEL(distances) {
    __shared__ float points[256 * 17];
    for (int k = 0; k < 16; ++k) points[threadIdx.x * n + k] = x[k * gridDim.x * 256 + place()];
    __syncthreads();
    float least = 1e9f;
    for (int other = 1; other < 32; ++other) {
        float total = 0;
        for (int k = 0; k < 16; ++k) total += fabsf(points[(threadIdx.x + other) % 256 * n + k] - k);
        least = fminf(least, total);
    }
    y[place()] = least;
}

KERNEL(column_filter) {
    extern __shared__ double wide[];
    const int i = threadIdx.x, j = threadIdx.y, at = blockIdx.x * 1024 + j * 32 + i;
    wide[j * n + i] = reinterpret_cast<const double*>(x)[at];
    __syncthreads();
    long long bits = 0;
    for (int k = 0; k < 7; ++k) bits ^= __double_as_longlong(wide[i * n + (j + k) % 32]);
    reinterpret_cast<long long*>(y)[at] = bits;
}

// Runs of n threads start from the same number.
KERNEL(hailstones) {
    unsigned value = 1 + unsigned(x[place() / n] * 1e5f), steps = 0;
    for (; value > 1 && steps < 400; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
    y[place()] = steps;
}

template <int KIND>
__device__ unsigned scrambled(unsigned bits) {
    for (int k = 0; k < 48; ++k) bits = (bits ^ bits >> (KIND + 7)) * (2 * KIND + 77777);
    return bits;
}
KERNEL(eight_kinds) {
    unsigned bits = __float_as_uint(x[place()]);
    switch (int(x[place() / n] * 8)) {
        case 0:
            bits = scrambled<0>(bits);
            break;
        case 1:
            bits = scrambled<1>(bits);
            break;
        case 2:
            bits = scrambled<2>(bits);
            break;
        case 3:
            bits = scrambled<3>(bits);
            break;
        case 4:
            bits = scrambled<4>(bits);
            break;
        case 5:
            bits = scrambled<5>(bits);
            break;
        case 6:
            bits = scrambled<6>(bits);
            break;
        default:
            bits = scrambled<7>(bits);
    }
    y[place()] = bits;
}

KERNEL(dot_by_atomics) { atomicAdd(reinterpret_cast<double*>(y), double(x[place()] * x[n + place()])); }

// n clusters gather their points' 4 features.
KERNEL(cluster_sums) {
    const float4 point = reinterpret_cast<const float4*>(x)[place()];
    float* sums = y + int(point.x * n) * 4;
    atomicAdd(sums, point.x), atomicAdd(sums + 1, point.y), atomicAdd(sums + 2, point.z), atomicAdd(sums + 3, point.w);
}

KERNEL(shared_weights) {
    __shared__ float totals[1024];
    for (int k = threadIdx.x; k < 1024; k += 256) totals[k] = 0;
    __syncthreads();
    for (int k = 0; k < 16; ++k) {
        const float v = x[blockIdx.x * 4096 + k * 256 + threadIdx.x];
        atomicAdd(totals + int(v * n), v);
    }
    __syncthreads();
    y[place()] = totals[threadIdx.x];
}

template <int UNROLL>
__device__ void small_product(const float* x, float* y) {
    const int count = gridDim.x * blockDim.x;
    float a[36];
#pragma unroll UNROLL
    for (int k = 0; k < 36; ++k) a[k] = x[k * count + place()];
#pragma unroll UNROLL
    for (int i = 0; i < 36; ++i) {
        float total = 0;
#pragma unroll UNROLL
        for (int k = 0; k < 6; ++k) total += a[i / 6 * 6 + k] * a[k * 6 + i % 6];
        y[i * count + place()] = total;
    }
}
KERNEL(squares_in_loops) { small_product<1>(x, y); }
KERNEL(squares_unrolled) { small_product<36>(x, y); }

__device__ void long_filter(const float* x, float* y, int n) {
    float taps[48];
#pragma unroll
    for (int k = 0; k < 48; ++k) taps[k] = x[place() + k];
    float v = 0;
#pragma unroll 1
    for (int step = 0; step < n; ++step) {
#pragma unroll
        for (int k = 0; k < 48; ++k) v = v * 0.5f + taps[k];
    }
    y[place()] = v;
}
KERNEL(__launch_bounds__(256, 8) filter_capped) { long_filter(x, y, n); }
KERNEL(filter_free) { long_filter(x, y, n); }

KERNEL(squashed) {
    for (int i = place(); i < n; i += gridDim.x * blockDim.x) y[i] = tanhf(x[i]) * expf(x[n + i]);
}

KERNEL(pointer_chase) {
    int at = place();
    for (int k = 0; k < 16; ++k) at = int(x[at] > 2) + (at + 65536) % n;
    y[place()] = at;
}

KERNEL(three_points) { y[place()] = x[place()] + x[(place() + 1) % n] + x[(place() + 2) % n]; }

template <typename Real>
__device__ float waves(float v, int n) {
    float total = 0;
    for (int k = 1; k <= n; ++k) total += cos(Real(3.14159265) * v * k) / k;
    return total;
}
KERNEL(long_waves) { y[place()] = waves<double>(x[place()], n); }
KERNEL(short_waves) { y[place()] = waves<float>(x[place()], n); }

template <typename Real>
__device__ float smoothed(const float* x) {
    float total = 0;
    for (int k = 0; k < 31; ++k) total += x[place() + k] * (Real(1) / (k + 3));
    return total;
}
KERNEL(long_weights) { y[place()] = smoothed<double>(x); }
KERNEL(short_weights) { y[place()] = smoothed<float>(x); }
