// Test data from a hash. Zeros and constants switch fewer transistors, so the GPU would clock higher than on real data.
#pragma once

__device__ inline unsigned random_bits(unsigned seed) {
    seed = (seed + 1) * 0x9e3779b9u;
    seed = (seed ^ (seed >> 16)) * 0x85ebca6bu;
    seed = (seed ^ (seed >> 13)) * 0xc2b2ae35u;
    return seed ^ (seed >> 16);
}

// Uniform between -1 and 1.
__device__ inline float random_float(unsigned seed) { return static_cast<int>(random_bits(seed)) * 0x1p-31f; }

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
