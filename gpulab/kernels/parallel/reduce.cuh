// Combines one value from every thread of a grid, as a tree, within one launch: lanes by shuffles, warps through
// shared memory, and blocks by whichever of them finishes last. The tree's shape depends on the grid alone, so a
// floating-point result is the same on every run.
#pragma once

#include <type_traits>

#include "counters.cuh"
#include "shuffles.cuh"

struct Reduction {
    void* partials;     // 16 bytes a block
    unsigned* arrived;  // zero before the launch, and again after it
    void* result;       // mapped host memory, which spares the host a copy
};

// Through L2, for what other SMs wrote.
template <typename T>
__device__ T load_coherent(const T* address) {
    const auto bits = __ldcg(reinterpret_cast<const std::conditional_t<sizeof(T) == 16, uint4, uint2>*>(address));
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Zero must be the identity of `combine`.
template <typename T, typename Combine>
__device__ T reduce_block(T value, Combine combine) {
    static_assert(THREADS % 32 == 0);
    __shared__ T of_warp[THREADS / 32];
    const int lane = threadIdx.x % 32;
    value = reduce_warp(value, combine);
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return reduce_warp(lane < THREADS / 32 ? of_warp[lane] : T{0}, combine);
}

template <typename T, typename Combine>
__device__ void reduce_grid(T value, Combine combine, Reduction reduction) {
    value = reduce_block(value, combine);
    if (gridDim.x > 1) {
        auto* partials = static_cast<T*>(reduction.partials);
        if (threadIdx.x == 0) partials[blockIdx.x] = value;
        if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(reduction.arrived))) return;
        value = 0;
#pragma unroll 4
        for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS)
            value = combine(value, load_coherent(partials + block));
        value = reduce_block(value, combine);
    }
    if (threadIdx.x == 0) *static_cast<T*>(reduction.result) = value;
}
