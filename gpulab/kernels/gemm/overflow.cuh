// Infinity, NaN and overflow in float32 sums. Split operands and sums taken in parts both go wrong at the edge of the
// range: two parts of opposite sign overflow and leave NaN, or the wrong one wins. So an output that comes out
// non-finite, or nearly so, is computed again in float64 from the caller's operands. Every other output pays one
// addition.
#pragma once
#include "problem.cuh"

constexpr float NEAR_OVERFLOW = 3.4e38f;

__device__ inline float dot_in_float64(const Operand& xs, int x, const Operand& ys, int y) {
    constexpr int BATCH = 4;
    const Element *left = xs.data + x * xs.row_stride, *right = ys.data + y * ys.row_stride;
    double sum = 0;
#pragma unroll 1
    for (int left_over = xs.depth; left_over > 0 && !isnan(sum); left_over -= BATCH) {
        float a[BATCH] = {}, b[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; ++i, left += xs.k_stride, right += ys.k_stride)
            if (i < left_over) a[i] = float(*left), b[i] = float(*right);
#pragma unroll
        for (int i = 0; i < BATCH; ++i) sum = fma(double(a[i]), double(b[i]), sum);
    }
    return sum;
}

// Call on a thread's N sums before alpha and beta are applied. place(i) is the output (x, y) that sums[i] belongs to.
// Slices of K are left to reduce.cu, and float16 operands cannot overflow a float32 sum.
template <int N, class Place>
__device__ inline void recompute_overflows(float* sums, const Output& out, Place place) {
    if constexpr (FLOAT32 || BFLOAT16) {
        float magnitudes[4] = {};
#pragma unroll
        for (int i = 0; i < N; ++i) magnitudes[i % 4] = i < 4 ? fabsf(sums[i]) : magnitudes[i % 4] + fabsf(sums[i]);
        const float bound = (magnitudes[0] + magnitudes[1]) + (magnitudes[2] + magnitudes[3]);
        if (__builtin_expect(bound < NEAR_OVERFLOW, true) || out.partials) return;
#pragma unroll 1
        for (int i = 0; i < N; ++i) {  // The sums rotate, because registers cannot be indexed by i.
            float sum = sums[0];
            const int2 at = place(i);
            if (!(fabsf(sum) < NEAR_OVERFLOW) && out.holds(at.x, at.y))
                sum = dot_in_float64(out.whole_x, at.x, out.whole_y, at.y);
#pragma unroll
            for (int j = 1; j < N; ++j) sums[j - 1] = sums[j];
            sums[N - 1] = sum;
        }
    }
}

// Where a lane's sum number i lies, in a row of 16 x 8 tensor-core outputs that starts at (x, y).
__device__ inline int2 fragment_place(int x, int y, int i) {
    const int lane = threadIdx.x % 32;
    return {x + lane / 4 + i % 4 / 2 * 8, y + lane % 4 * 2 + i % 2 + i / 4 * 8};
}

template <int N>
__device__ inline void recompute_overflows(float (&sums)[N], const Output& out, int x, int y) {
    recompute_overflows<N>(sums, out, [&](int i) { return fragment_place(x, y, i); });
}
