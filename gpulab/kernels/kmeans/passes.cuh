// How a pass over the data shares out the points. A few lanes read each row together.
#pragma once
#include "common.cuh"

constexpr int THREADS = 256;

// Keeps the point with the greatest key. The two share a word, so the winner is the same in any order. A contest has
// many such slots, so that its points do not queue for one address.
__device__ inline void compete(unsigned long long* winner, unsigned key, int point) {
    const unsigned long long entry = static_cast<unsigned long long>(key) << 32 | unsigned(point);
    if (entry > __ldcg(winner)) atomicMax(winner, entry);
}

// The winner of one of `contests` that take turns in the slots. Call with the whole block.
__device__ inline unsigned long long winner_of(const unsigned long long* winners, int slots, int contest,
                                               int contests) {
    unsigned long long best = 0;
    for (int slot = contest + threadIdx.x * contests; slot < slots; slot += THREADS * contests)
        best = max(best, winners[slot]);
    return reduce_block(best, [](auto a, auto b) { return max(a, b); });
}

// Calls visit(point, group, wanted) with whole warps. Lane groups past the end repeat the last point, and are not
// `wanted`.
template <class Visit>
__device__ inline void for_each_point(Points points, Visit visit) {
    const LaneGroup group(points.features);
    const int groups = THREADS / group.size;
    for (int first = blockIdx.x * groups; first < points.count; first += gridDim.x * groups) {
        const int point = first + threadIdx.x / group.size;
        visit(min(point, points.count - 1), group, point < points.count);
    }
}

// Call with the whole block.
__device__ inline void copy_point(Points points, int point, float* centre) {
    for (int feature = threadIdx.x; feature < points.features; feature += THREADS)
        centre[feature] = value_at(points.row(point) + feature) * points.stretch(point);
}
