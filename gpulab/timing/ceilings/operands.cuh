// Random operands for the tensor cores, 32 bits at a time.
#pragma once
#include "random.cuh"

// Two float16 values or one TF32 value, each of random sign and with a size between 1/8 and 2.
template <bool HALF>
__device__ inline unsigned random_operand(unsigned seed) {
    return HALF ? (random_bits(seed) & 0x8fff8fff) | 0x30003000 : (random_bits(seed) & 0x81ffe000) | 0x3e000000;
}

template <bool HALF, int COUNT>
__device__ inline void fill_operands(unsigned (&registers)[COUNT], unsigned seed) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) registers[i] = random_operand<HALF>(seed * COUNT + i);
}
