// Combining one value from each lane of a warp, in a fixed order. Every lane gets the result.
#pragma once

template <typename T>
__device__ T shuffled(T value, int distance) {
    return __shfl_xor_sync(~0u, value, distance);
}

__device__ inline __int128 shuffled(__int128 value, int distance) {
    const unsigned __int128 high = shuffled<unsigned long long>(value >> 64, distance);
    return high << 64 | shuffled<unsigned long long>(value, distance);
}

template <typename T, typename Combine>
__device__ T reduce_warp(T value, Combine combine) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value = combine(value, shuffled(value, distance));
    return value;
}

template <typename T>
__device__ T warp_sum(T value) {
    return reduce_warp(value, [](T a, T b) { return a + b; });
}
