// What every k-means kernel shares. structs.py mirrors the structs.
#pragma once
#include "points.cuh"
#include "rounding.cuh"
#include "shuffles.cuh"

__device__ inline float infinity() { return __int_as_float(0x7f800000); }  // NVRTC has no math.h

// Labels are short where a row is so short that they would outweigh it.
using Label = std::conditional_t<SHORT_LABELS, short, int>;

// For the cosine, the unit sphere on which the centres must lie. The kernels see a unit vector u as (u - offset) x
// scale. For the Euclidean distance `scale` is 0.
struct Sphere {
    const double* offset;  // null where it is 0
    double scale;

    __device__ double shift(int feature) const { return offset ? offset[feature] : 0; }
    __device__ double outward(double seen, int feature) const { return seen / scale + shift(feature); }
    __device__ float inward(double unit, int feature) const { return (unit - shift(feature)) * scale; }
};

// Each cluster's sum of points, in 64-bit fixed point. Integers add up the same in any order, and a point that leaves
// takes out exactly what it put in. So a fit repeats bit for bit, and only the points that moved need be read.
//
// Where outliers or heavy weights would leave the other points too few bits, a sum has further digits. Each holds what
// the one before rounded away, times DIGIT_BASE.
constexpr double DIGIT_BASE = 0x1p30;  // so that 2^31 points cannot overflow a digit

struct Sums {
    long long* totals;     // [digits][copies][clusters][features + 1]; a row ends with the cluster's weight
    const float* scales;   // for each of a row's places, the power of two that keeps its first digit under 2^62
    int clusters, copies;  // few clusters get several copies, so that atomic adds do not queue for one address
    int digits;
};

enum Stop { RUNNING, CONVERGED, EMPTY_CLUSTER, SETTLED, REFUSED };  // SETTLED: no centre moved at all

constexpr float EMPTY = -1;  // in place of a centre's shift

// Iterations are queued in batches. Once `stop` is set, the kernels that remain return at once.
struct Progress {
    int stop, iterations;
    unsigned arrived;
};

// The sum of the values of this lane and those before it. Call with the whole warp.
__device__ inline int sum_to_lane(int value) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value += earlier;
    }
    return value;
}

// In a fixed order. Every thread gets the result.
template <class T, class Combine>
__device__ inline T reduce_block(T value, Combine combine) {
    __shared__ T of_warp[32];
    value = reduce_warp(value, combine);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warp[warp]);
    return value;
}

__device__ inline double block_sum(double value) {
    return reduce_block(value, [](double a, double b) { return a + b; });
}
