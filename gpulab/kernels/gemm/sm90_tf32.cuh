// What the float32 main loops share.
#pragma once
#include "sm90_pipeline.cuh"
#include "wgmma.cuh"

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

// Tensor cores round toward zero, so they only ever make short sums, which are added to the total outside them.
__device__ inline void add_scaled(WgmmaTile& sums, WgmmaTile& product, float scale) {
    wgmma_pin(product);
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = fmaf(product[i], scale, sums[i]);
}
