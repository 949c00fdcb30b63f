// Bounds on a squared distance, in 32 bits: the lower one to 13 binary places, and the steps from there to the upper.
#pragma once

struct Range {
    static constexpr unsigned DROPPED = 10, STEPS = 1 << DROPPED + 1, UNKNOWN = ~0u;
    unsigned bits = UNKNOWN;

    // Unknown if the two are more than about a fifth apart.
    __device__ static Range of(float low, float high) {
        const unsigned start = __float_as_uint(low) >> DROPPED, steps = (__float_as_uint(high) >> DROPPED) + 1 - start;
        return {steps < STEPS ? start * STEPS + steps : UNKNOWN};
    }

    __device__ bool known() const { return bits != UNKNOWN; }
    __device__ float low() const { return __uint_as_float(bits / STEPS << DROPPED); }
    __device__ float high() const { return __uint_as_float(bits / STEPS + bits % STEPS << DROPPED); }
    __device__ float middle() const { return low() ? (low() + high()) / 2 : 0; }
};
