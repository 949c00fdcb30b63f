// Random choices from the bits of `random_bits`.
#pragma once
#include "splitmix.cuh"

// True with the given probability. Only the low 24 bits decide.
__device__ inline bool happens(float probability, unsigned long long bits) {
    return (static_cast<unsigned>(bits) & 0xffffff) * 0x1p-24f < probability;
}

// A number under `count`. Only the high 32 bits decide.
__device__ inline unsigned pick(unsigned count, unsigned long long bits) { return __umulhi(bits >> 32, count); }
