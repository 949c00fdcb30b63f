// The float32 main loop on float16 tensor cores, which are twice as fast as TF32 ones. Both operands come split
// (halves.cuh), which leaves the warps only the sums to scale and add: splitting X here costs more than it saves.
// A patch that has kept its floats is multiplied in TF32 instead.
#pragma once
#include "sm90_tf32.cuh"

constexpr int REWRITTEN = 3;  // a named barrier

// Turns one step's parts back into floats, where they lie. Call with all math warps.
template <int LINES>
__device__ inline void restore_floats(unsigned tile, float scale) {
    constexpr int RUNS = STEP / RUN;
#pragma unroll 1
    for (int line = threadIdx.x / RUNS; line < LINES; line += MATH_THREADS / RUNS) {
        const int run = threadIdx.x % RUNS;
        alignas(16) __half high[RUN], low[RUN];
        alignas(16) float values[RUN];
        *reinterpret_cast<uint4*>(high) = shared_at<uint4>(chunk_address(tile, line, run));
        *reinterpret_cast<uint4*>(low) = shared_at<uint4>(chunk_address(tile, line, RUNS + run));
#pragma unroll
        for (int i = 0; i < RUN; ++i) values[i] = fmaf(low[i], 1 / LOW_LIFT, high[i]) * scale;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 2; ++i)
            shared_at<float4>(chunk_address(tile, line, 2 * run + i)) = reinterpret_cast<float4*>(values)[i];
    }
}

// The stage has room for one TF32 plane of Y, so the low parts and the high ones take turns in it.
__device__ inline void add_step_in_tf32(WgmmaTile& sums, const Ring& ring, float x_scale, float y_scale, int warp) {
    constexpr int CHUNKS = Y_BYTES / 16, EACH = ceil_div(CHUNKS, MATH_THREADS);
    const auto y = wgmma_descriptor(ring.y());
    WgmmaTile product;
    uint4 y_high[EACH];
    const auto rewrite = [&](auto change) {
        named_sync(REWRITTEN, MATH_THREADS);
#pragma unroll
        for (int i = 0; i < EACH; ++i)
            if (const int chunk = threadIdx.x + i * MATH_THREADS; chunk < CHUNKS)
                change(shared_at<uint4>(ring.y() + 16 * chunk), y_high[i]);
        fence_for_async_reads();
        named_sync(REWRITTEN, MATH_THREADS);
    };
    if (x_scale != 0) restore_floats<X_LINES>(ring.x(), x_scale);
    if (y_scale != 0) restore_floats<Y_LINES>(ring.y(), y_scale);
    rewrite([](uint4& chunk, uint4& high) { split(chunk, high, chunk); });
    const Tf32Fragments x(FloatFragments().load(ring, warp));
    wgmma_pin(product);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < SUBSTEPS; ++i) wgmma_tf32(product, x.high[i], y + 2 * i, i > 0);
    wgmma_commit();
    wgmma_wait<0>();
    rewrite([](uint4& chunk, uint4& high) { chunk = high; });
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 2 * SUBSTEPS; ++i)
        wgmma_tf32(product, (i < SUBSTEPS ? x.low : x.high)[i % SUBSTEPS], y + i % SUBSTEPS * 2, true);
    wgmma_commit();
    wgmma_wait<0>();
    add_scaled(sums, product, TF32_PRODUCT_DOWN);
}

// A warpgroup's view of one stage.
struct Parts {
    static constexpr int LOW = LINE_BYTES / 2 / 16;
    unsigned long long x, y;
    unsigned empty;

    __device__ Parts(const Ring& ring, Descriptors origin)
        : x(origin.x + ring.units), y(origin.y + ring.units), empty(ring.empty()) {}

    __device__ void high_by_high(WgmmaTile& d, bool keep) const {
        wgmma_f16<false, false>(d, x, y, keep), wgmma_f16<false, false>(d, x + 2, y + 2, true);
    }

    __device__ void high_by_low(WgmmaTile& d, bool keep) const {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            wgmma_f16<false, false>(d, x + i, y + LOW + i, keep || i > 0);
            wgmma_f16<false, false>(d, x + LOW + i, y + i, true);
        }
    }
};

__device__ inline void multiply(WgmmaTile& sums, Ring& ring, int steps, int warp, Multicast multicast) {
#pragma unroll
    for (int i = 0; i < TILE_Y / 2; ++i) sums[i] = 0;
    const Release release(multicast);
    const Descriptors origin(ring, warp);
    int reader = blockIdx.x & multicast.size() - 1;  // of the scales: the lane that will release this block's stage
    asm volatile("" : "+r"(reader));                 // or it is worked out again after each wait
#pragma unroll 1
    for (int step = 0; step < steps; step += PATCH_STEPS) {
        const Parts first(ring, origin);
        ring.await_ready();
        float x_scale = 0, y_scale = 0;
        if (threadIdx.x % 32 == reader)
            x_scale = shared_at<float>(ring.scales()), y_scale = shared_at<float>(ring.scales() + 16);
        x_scale = __shfl_sync(~0u, x_scale, reader), y_scale = __shfl_sync(~0u, y_scale, reader);
        const float scale = x_scale * y_scale;
        // The vote tells the compiler that a warp never parts, so that it keeps the ring in uniform registers.
        if (__builtin_expect(__any_sync(~0u, scale < 0x1p-149f * LOW_LIFT || isinf(scale)), false)) {
#pragma unroll 1
            for (int i = 0; i < PATCH_STEPS; ++i, ring.advance()) {
                ring.await_ready();
                add_step_in_tf32(sums, ring, x_scale, y_scale, warp);
                __syncwarp(), release(ring.empty());
            }
            continue;
        }
        WgmmaTile large, small;
        ring.advance();
        const Parts second(ring, origin);
        wgmma_pin(large), wgmma_pin(small);
        Turns::await(warp);
        wgmma_begin();
        first.high_by_low(small, false), first.high_by_high(large, false);
        wgmma_commit();
        ring.await_ready();
        wgmma_begin();
        second.high_by_high(large, true);
        wgmma_commit();
        second.high_by_low(small, true);
        wgmma_commit();
        Turns::pass(warp);
        ring.advance();
        wgmma_wait<1>();
        release(first.empty);
        add_scaled(sums, large, scale);
        wgmma_wait<0>();
        release(second.empty);
        add_scaled(sums, small, scale / LOW_LIFT);
    }
}
