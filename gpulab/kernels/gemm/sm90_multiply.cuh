// A warpgroup's main loop: 64 x TILE_Y sums over `steps` stages of the ring (one at least).
#pragma once
#define WGMMA_N TILE_Y
#include "sm90_pipeline.cuh"
#include "wgmma.cuh"

// A warpgroup's operands in the first stage.
struct Descriptors {
    unsigned long long x, y;

    __device__ Descriptors(const Ring& ring, int warp)
        : x(wgmma_descriptor(ring.tiles + warp / 4 * 64 * LINE_BYTES)), y(wgmma_descriptor(ring.tiles + X_BYTES)) {}
};

// In float32, two warpgroups take turns at the tensor cores, so that each adds up its products while the other
// multiplies. Left alone they keep in step, and the tensor cores idle while both add.
struct Turns {
    static constexpr bool TAKEN = FLOAT32 && WARPGROUPS == 2;
    static constexpr int FIRST = 4;  // of two named barriers

    // Make one for the whole kernel, with all math warps. The first warpgroup begins, and takes up the last pass.
    __device__ explicit Turns(int warp) {
        if (warp >= 4) pass(warp);
    }

    __device__ ~Turns() {
        if (threadIdx.x < MATH_THREADS / 2) await(0);  // keeping `warp` until here would spill a register
    }

    __device__ static void await(int warp) {
        if constexpr (TAKEN) named_sync(FIRST + warp / 4, MATH_THREADS);
    }

    __device__ static void pass(int warp) {
        if constexpr (TAKEN) named_arrive(FIRST + 1 - warp / 4, MATH_THREADS);
    }
};

#if !FLOAT32

// One step's instructions are queued before the last step's have finished, so the tensor cores never drain. Between
// calls of `run_to`, the warps can do other work in the shadow of the step that is still running.
class Multiplier {
    static constexpr int X_SUBSTEP = X_MN_MAJOR ? 16 * LINE_BYTES : 32, Y_SUBSTEP = Y_MN_MAJOR ? 16 * LINE_BYTES : 32;
    const Release release;
    const Descriptors origin;
    unsigned previous = 0;
    int step = 0;

  public:
    __device__ Multiplier(const Ring& ring, int warp, Multicast multicast) : release(multicast), origin(ring, warp) {}

    __device__ void run_to(int end, WgmmaTile& sums, Ring& ring) {
#pragma unroll 1
        for (; step < end; ++step) {
            const auto x = origin.x + ring.units, y = origin.y + ring.units;
            ring.await_ready();
            if constexpr (X_BY_THREADS || Y_BY_THREADS) fence_for_async_reads();  // `copy_async` cannot do that itself
            wgmma_begin();
#pragma unroll
            for (int i = 0; i < SUBSTEPS; ++i)
                wgmma_f16<X_MN_MAJOR, Y_MN_MAJOR, BFLOAT16>(sums, x + i * X_SUBSTEP / 16, y + i * Y_SUBSTEP / 16,
                                                            step > 0 || i > 0);
            wgmma_commit();
            const unsigned done = previous;
            previous = ring.empty();
            ring.advance();
            wgmma_wait<1>();
            release(done, step > 0);
        }
    }

    __device__ void finish(WgmmaTile& sums) {
        wgmma_wait<0>();
        wgmma_pin(sums);
        release(previous);
        step = 0;
    }
};

__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    Multiplier multiplier(ring, warp, multicast);
    wgmma_pin(sums);
    multiplier.run_to(steps, sums, ring);
    multiplier.finish(sums);
}

#elif IN_HALVES
#include "sm90_halves.cuh"
#else
#include "sm90_tf32.cuh"

// x y is about x_high y_high + x_high y_low + x_low y_high (Ootomo and Yokota, arXiv 2203.03341). TF32 parts need
// no scales, and so no pass over X beforehand. Each step starts from zero, and takes the small products first.
__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
    // Where the registers allow, the next step's X is read while this step's is multiplied.
    constexpr int BESIDE_SUMS = 72;  // three forms of X, and the loop's own
    constexpr bool READS_AHEAD = TILE_Y + BESIDE_SUMS <= MATH_REGISTERS;
    const Release release(multicast);
    const Descriptors origin(ring, warp);
    WgmmaTile product;
    FloatFragments floats;
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    if (READS_AHEAD) ring.await_ready(), floats.load(ring, warp);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        const auto y_high = origin.y + ring.units, y_low = y_high + Y_PLANE_BYTES / 16;
        if (!READS_AHEAD) ring.await_ready(), floats.load(ring, warp);
        const Tf32Fragments x(floats);
        wgmma_pin(product);
        Turns::await(warp);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) {
            wgmma_tf32(product, x.low[i], y_high + 2 * i, i > 0);
            wgmma_tf32(product, x.high[i], y_low + 2 * i, true);
        }
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) wgmma_tf32(product, x.high[i], y_high + 2 * i, true);
        wgmma_commit();
        Turns::pass(warp);
        const unsigned empty = ring.empty();
        ring.advance();
        if (READS_AHEAD && step + 1 < steps) ring.await_ready(), floats.load(ring, warp);
        wgmma_wait<0>();
        if constexpr (EACH_LANE_RELEASES) mbarrier_arrive(empty);
        else __syncwarp(), release(empty);
        add_scaled(sums, product, TF32_PRODUCT_DOWN);
    }
}

#endif
