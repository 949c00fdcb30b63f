// Squared distances from a block's points to TILE centres, by float32 differences and on any GPU. Both pass through
// shared memory DEPTH features at a time, so that global memory is read along rows while each thread owns EACH points.
#pragma once
#include "common.cuh"

constexpr int THREADS = 128, POINTS = EACH * THREADS;
static_assert(DEPTH % 4 == 0 && THREADS % DEPTH == 0);

// This thread's point number `i`, in the block that starts at `first`.
__device__ inline int own_point(int first, int i) { return first + i * THREADS + threadIdx.x; }

// Places past the last point or past `valid` centres repeat the last. `again` says that the call before had these
// points.
template <int TILE>
__device__ inline void squared_distances(float (&sums)[EACH][TILE], Points points, int first, const float* centres,
                                         int valid, bool again) {
    constexpr int PITCH = DEPTH % 8 ? DEPTH : DEPTH + 4;  // an odd number of 16-byte words, so no banks collide
    constexpr int ROWS = THREADS / DEPTH;
    __shared__ __align__(16) float of_points[POINTS][PITCH], of_centres[TILE][DEPTH];
    const int column = threadIdx.x % DEPTH, top = threadIdx.x / DEPTH;
#pragma unroll
    for (int i = 0; i < EACH * TILE; ++i) sums[i / TILE][i % TILE] = 0;
    float stretch[EACH], along[EACH][TILE] = {};
#pragma unroll
    for (int i = 0; i < EACH; ++i) stretch[i] = COSINE ? points.stretch(min(own_point(first, i), points.count - 1)) : 1;

    for (int start = 0; start < points.features; start += DEPTH) {
        const bool inside = start + column < points.features;
        const int feature = min(start + column, points.features - 1);
        __syncthreads();
        if (!again || points.features > DEPTH) {
#pragma unroll 32
            for (int i = 0; i < POINTS / ROWS; ++i) {
                const float value = value_at(points.row(min(first + i * ROWS + top, points.count - 1)) + feature);
                of_points[i * ROWS + top][column] = inside ? value : 0.f;
            }
        }
#pragma unroll
        for (int i = 0; i < ceil_div(TILE, ROWS); ++i) {
            const float value = centres[size_t(min(i * ROWS + top, valid - 1)) * points.features + feature];
            if (i * ROWS + top < TILE) of_centres[i * ROWS + top][column] = inside ? value : 0.f;
        }
        __syncthreads();

#pragma unroll 1
        for (int word = 0; word < DEPTH / 4; ++word) {
            float4 x[EACH];
#pragma unroll
            for (int i = 0; i < EACH; ++i) x[i] = reinterpret_cast<const float4*>(of_points[own_point(0, i)])[word];
#pragma unroll
            for (int j = 0; j < TILE; ++j) {
                const float4 c = reinterpret_cast<const float4*>(of_centres[j])[word];
#pragma unroll
                for (int i = 0; i < EACH; ++i) {
                    const float4 d = {fmaf(x[i].x, stretch[i], -c.x), fmaf(x[i].y, stretch[i], -c.y),
                                      fmaf(x[i].z, stretch[i], -c.z), fmaf(x[i].w, stretch[i], -c.w)};
                    sums[i][j] += fmaf(d.x, d.x, fmaf(d.y, d.y, fmaf(d.z, d.z, d.w * d.w)));
                    along[i][j] += fmaf(d.x, c.x, fmaf(d.y, c.y, fmaf(d.z, c.z, d.w * c.w)));
                }
            }
        }
    }
    if constexpr (COSINE) {
#pragma unroll
        for (int i = 0; i < EACH * TILE; ++i)
            sums[i / TILE][i % TILE] = across(sums[i / TILE][i % TILE], along[i / TILE][i % TILE]);
    }
}
