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
#if PIPELINED == 1
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    WgmmaTile product;
    unsigned raw[SUBSTEPS][4];
    const auto load = [&] {
        ring.await_ready();
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) load_fragment<X_MN_MAJOR>(raw[i], ring.x(), 16 * warp, i);
    };
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    load();
    for (int step = 0; step < steps; ++step) {
        const auto y_high = wgmma_descriptor(ring.y()), y_low = y_high + Y_PLANE_BYTES / 16;
        const Tf32Fragments x(raw);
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
        const unsigned empty = ring.empty();
        ring.advance();
        if (step + 1 < steps) load();
        wgmma_wait<0>();
        if constexpr (EACH_LANE_RELEASES) mbarrier_arrive(empty);
        else __syncwarp(), multicast.release(empty);
        add_scaled(sums, product, TF32_PRODUCT_DOWN);
    }
}
#elif PIPELINED == 3
struct Step {
    WgmmaTile product;
    unsigned empty;
    __device__ void begin(Ring& ring, int warp) {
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
        empty = ring.empty();
        ring.advance();
    }
    template <int LATER>
    __device__ void end(WgmmaTile& sums, Multicast multicast) {
        wgmma_wait<LATER>();
        if constexpr (EACH_LANE_RELEASES) mbarrier_arrive(empty);
        else __syncwarp(), multicast.release(empty);
        add_scaled(sums, product, TF32_PRODUCT_DOWN);
    }
};
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    Step a, b;
#pragma unroll 1
    for (; steps >= 4; steps -= 4) {
        a.begin(ring, warp), b.begin(ring, warp);
        a.end<1>(sums, multicast), a.begin(ring, warp);
        b.end<1>(sums, multicast), b.begin(ring, warp);
        a.end<1>(sums, multicast), b.end<0>(sums, multicast);
    }
#pragma unroll 1
    for (; steps > 0; --steps) a.begin(ring, warp), a.end<0>(sums, multicast);
}
#elif PIPELINED == 2
// Half a step at a time, in half of the registers.
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    WgmmaTile product;
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    for (int step = 0; step < steps; ++step) {
        const auto y_high = wgmma_descriptor(ring.y()), y_low = y_high + Y_PLANE_BYTES / 16;
        ring.await_ready();
        unsigned high[SUBSTEPS][4], low[SUBSTEPS][4];
        wgmma_pin(product);
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) load_fragment<X_MN_MAJOR>(low[i], ring.x(), 16 * warp, i);
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) {
            split(low[i], high[i], low[i]);
#pragma unroll
            for (int j = 0; j < 4; ++j) asm volatile("" : "+r"(high[i][j]), "+r"(low[i][j]));
            wgmma_begin();
            wgmma_tf32(product, low[i], y_high + 2 * i, i > 0);
            wgmma_tf32(product, high[i], y_low + 2 * i, true);
        }
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) wgmma_tf32(product, high[i], y_high + 2 * i, true);
        wgmma_commit();
        wgmma_wait<0>();
        if constexpr (EACH_LANE_RELEASES) mbarrier_arrive(ring.empty());
        else __syncwarp(), multicast.release(ring.empty());
        ring.advance();
        add_scaled(sums, product, TF32_PRODUCT_DOWN);
    }
}
#else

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
#endif
