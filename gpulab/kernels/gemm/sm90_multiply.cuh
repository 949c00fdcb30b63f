// A warpgroup's main loop: 64 x TILE_Y sums over `steps` stages of the ring (one at least).
#pragma once
#define WGMMA_N TILE_Y
#include "sm90_pipeline.cuh"
#include "wgmma.cuh"

#if !FLOAT32

// One step's instructions are queued before the last step's have finished, so the tensor cores never drain.
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    constexpr int X_SUBSTEP = X_MN_MAJOR ? 16 * LINE_BYTES : 32, Y_SUBSTEP = Y_MN_MAJOR ? 16 * LINE_BYTES : 32;
    unsigned previous = 0;
    wgmma_pin(sums);
    for (int step = 0; step < steps; ++step) {
        const auto x = wgmma_descriptor(ring.x() + warp / 4 * 64 * LINE_BYTES), y = wgmma_descriptor(ring.y());
        ring.await_ready();
        if constexpr (X_BY_THREADS || Y_BY_THREADS) fence_for_async_reads();  // `copy_async` cannot do that itself
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i)
            wgmma_f16<X_MN_MAJOR, Y_MN_MAJOR, BFLOAT16>(sums, x + i * X_SUBSTEP / 16, y + i * Y_SUBSTEP / 16,
                                                        step > 0 || i > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) multicast.release(previous);
        previous = ring.empty();
        ring.advance();
    }
    wgmma_wait<0>();
    wgmma_pin(sums);
    multicast.release(previous);
}

#elif IN_HALVES
#include "sm90_halves.cuh"
#else
#include "sm90_tf32.cuh"

// x y is about x_high y_high + x_high y_low + x_low y_high (Ootomo and Yokota, arXiv 2203.03341). TF32 parts need
// no scales, and so no pass over X beforehand. Each step starts from zero, and takes the small products first.
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    WgmmaTile product;
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    for (int step = 0; step < steps; ++step) {
        const auto y_high = wgmma_descriptor(ring.y()), y_low = y_high + Y_PLANE_BYTES / 16;
        ring.await_ready();
        const Tf32Fragments x(ring, warp);
        wgmma_pin(product);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) {
            wgmma_tf32(product, x.low[i], y_high + 2 * i, i > 0);
            wgmma_tf32(product, x.high[i], y_low + 2 * i, true);
        }
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) wgmma_tf32(product, x.high[i], y_high + 2 * i, true);
        wgmma_commit();
        wgmma_wait<0>();
        if constexpr (EACH_LANE_RELEASES) mbarrier_arrive(ring.empty());
        else __syncwarp(), multicast.release(ring.empty());
        ring.advance();
        add_scaled(sums, product, TF32_PRODUCT_DOWN);
    }
}

#endif
