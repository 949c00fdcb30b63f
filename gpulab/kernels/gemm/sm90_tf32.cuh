// What the float32 main loops share.
#pragma once
#include "sm90_pipeline.cuh"
#include "wgmma.cuh"
#ifndef TURNS
#define TURNS 0
#endif
#ifndef SPARE
#define SPARE 72
#endif

// A warp's rows of one step of X.
struct FloatFragments {
    unsigned values[SUBSTEPS][4];

    __device__ const FloatFragments& load(const Ring& ring, int warp) {
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) load_fragment<X_MN_MAJOR>(values[i], ring.x(), 16 * warp, i);
        return *this;
    }
};

// Splitting them in registers also transposes them for free.
struct Tf32Fragments {
    unsigned high[SUBSTEPS][4], low[SUBSTEPS][4];

    __device__ explicit Tf32Fragments(const FloatFragments& floats) {
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) {
            split(floats.values[i], high[i], low[i]);
#pragma unroll
            for (int j = 0; j < 4; ++j) asm volatile("" : "+r"(high[i][j]), "+r"(low[i][j]));
        }
    }
};

// Has two warpgroups queue their products in turn, so that one splits and adds while the other multiplies.
class Turns {
    static constexpr int FIRST = 4;  // two named barriers
    static constexpr bool NEEDED = WARPGROUPS == 2 && TURNS;
    int group;

  public:
    __device__ explicit Turns(int warp) : group(warp / 4) {
        if (group) pass();
    }

    __device__ ~Turns() {
        if (!group) take();
    }

    __device__ void take() const {
        if constexpr (NEEDED) named_sync(FIRST + group, MATH_THREADS);
    }

    __device__ void pass() const {
        if constexpr (NEEDED) named_arrive(FIRST + 1 - group, MATH_THREADS);
    }
};

// Tensor cores round toward zero, so they only ever make short sums, which are added to the total outside them.
__device__ inline void add_scaled(WgmmaTile& sums, WgmmaTile& product, float scale) {
    wgmma_pin(product);
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = fmaf(product[i], scale, sums[i]);
}
