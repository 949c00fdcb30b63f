// The pipeline from TMA to wgmma: rings of stages in shared memory, and a warpgroup that adds the products of its 64
// points with one tile of centres after another. A step's stages are released once the next step is under way, so the
// tensor cores never drain within a tile.
#pragma once
#define WGMMA_N TILE
#include <cuda_fp16.h>

#include <type_traits>

#include "barriers.cuh"
#include "mma.cuh"
#include "shared_memory.cuh"
#include "tma.cuh"
#include "wgmma_held.cuh"

constexpr int POINTS = 64 * WARPGROUPS;
constexpr int MATH_WARPS = 4 * WARPGROUPS, LINE_BYTES = 128, STEP = 64, MAX_STAGES = 32;
constexpr int GATHERERS = 64;  // the threads that load listed points, whose rows TMA cannot pick out

// A stage holds STEP features of ROWS rows, and has a barrier for "full" and one for "empty".
template <int ROWS>
struct Ring {
    static constexpr int BYTES = ROWS * LINE_BYTES;
    unsigned barriers, tiles;
    int stages, stage = 0, parity = 0;

    __device__ unsigned full() const { return barriers + 16 * stage; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ unsigned tile() const { return tiles + stage * BYTES; }
    __device__ void await_full() const { mbarrier_wait(full(), parity); }

    __device__ void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }

    // Call with all of one warp, as for `fill`.
    __device__ void init(int loaders) const {
        const int lane = threadIdx.x % 32;
        if (lane < stages)
            mbarrier_init(barriers + 16 * lane, loaders), mbarrier_init(barriers + 16 * lane + 8, MATH_WARPS);
    }

    __device__ void fill(const TensorMap& map, int row, int steps, bool once, bool backwards) {
#pragma unroll 1
        for (int step = 0; step < steps; ++step, advance()) {
            mbarrier_wait(empty(), parity ^ 1);
            if (elected()) {
                mbarrier_expect(full(), BYTES);
                const int feature = (backwards ? steps - 1 - step : step) * STEP;
                if (once) tma_load_once(tile(), map, feature, row, full());
                else tma_load(tile(), map, feature, row, full());
            }
            __syncwarp();
        }
    }

    // The same for any rows, swizzled as by TMA. Gatherer t has those for lines t, t + GATHERERS and so on, and eight
    // lanes copy a line. Call with all the gatherers.
    template <int EACH>
    __device__ void gather(const __half* values, int pitch, const int (&rows)[EACH], int steps, bool backwards) {
        const int lane = threadIdx.x % 32, top = threadIdx.x % GATHERERS - lane;
#pragma unroll 1
        for (int step = 0; step < steps; ++step, advance()) {
            mbarrier_wait(empty(), parity ^ 1);
            const int feature = (backwards ? steps - 1 - step : step) * STEP + lane % 8 * 8;
            const __half* column = values + min(feature, pitch - 8);
#pragma unroll 1
            for (int line = lane / 8; line < 32; line += 4) {
                const unsigned place = tile() + (top + line) * LINE_BYTES + (lane ^ line) % 8 * 16;
#pragma unroll
                for (int i = 0; i < EACH; ++i)
                    copy_async(place + i * GATHERERS * LINE_BYTES,
                               column + size_t(__shfl_sync(~0u, rows[i], line)) * pitch, feature < pitch ? 16 : 0);
            }
            mbarrier_arrive_after_copies(full());
        }
    }
};

// Tells the loading warp that this warp has finished with a stage.
__device__ inline void release(unsigned empty, bool wanted) {
    if (threadIdx.x % 32 == 0 && wanted) mbarrier_arrive(empty);
}

// Warpgroups that shared the tensor cores evenly would finish together, and then leave them idle while all compare
// their scores. So with short rows they take turns.
__device__ inline void take_turn() {
    if constexpr (HELD) named_sync(1 + threadIdx.x / 128, 256);
}

__device__ inline void pass_turn() {
    if constexpr (HELD)
        asm volatile("barrier.arrive %0, 256;" ::"r"(1 + (threadIdx.x / 128 + 1) % WARPGROUPS) : "memory");
}

#if HELD

// Short rows, of SUBSTEPS x 16 features, are held in registers. Reading both operands from shared memory would take
// nearly all of its bandwidth.
struct Multiplier {
    static constexpr int STEPS = (SUBSTEPS + 3) / 4;
    Ring<POINTS> unreleased;
    unsigned held[SUBSTEPS][4];

    __device__ Multiplier(Ring<POINTS>& points, int, int warp, bool) : unreleased(points) {
        const int lane = threadIdx.x % 32, line = (16 * warp + lane % 16) * LINE_BYTES;
#pragma unroll
        for (int i = 0; i < SUBSTEPS; ++i) {
            if (i % 4 == 0) points.await_full();
            load_matrices<false>(held[i], points.tile() + line + (i % 4 * 2 + lane / 16 ^ lane % 8) * 16);
            if (i % 4 == 3 || i == SUBSTEPS - 1) points.advance();
        }
    }

    __device__ void multiply(WgmmaTile& products, Ring<TILE>& centres, bool free_centres, bool first_tile, bool) {
        unsigned used = 0;
        wgmma_pin(products);
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const auto c = wgmma_descriptor(centres.tile());
            centres.await_full();
            if (step == 0) take_turn();
            wgmma_begin();
#pragma unroll
            for (int i = 4 * step; i < min(4 * step + 4, SUBSTEPS); ++i)
                wgmma_f16_held(products, held[i], c + i % 4 * 2, true);
            wgmma_commit();
            if (step > 0) wgmma_wait<1>(), release(used, free_centres);
            used = centres.empty();
            centres.advance();
        }
        pass_turn();
        wgmma_wait<0>();
        wgmma_pin(products);
        release(used, free_centres);
        if (first_tile)
            for (int step = 0; step < STEPS; ++step, unreleased.advance()) release(unreleased.empty(), true);
    }
};

#else

// Rows of any length, whose last step has SUBSTEPS x 16 features. They stay in their stages until the last tile if
// they fit, and otherwise pass through again for each tile.
struct Multiplier {
    Ring<POINTS>& points;
    Ring<POINTS> start;
    int steps, warp;
    bool gathered;

    __device__ Multiplier(Ring<POINTS>& points, int steps, int warp, bool gathered)
        : points(points), start(points), steps(steps), warp(warp), gathered(gathered) {}

    __device__ void multiply(WgmmaTile& products, Ring<TILE>& centres, bool free_centres, bool first_tile,
                             bool last_tile) {
        const bool stay = steps <= points.stages, free_points = !stay || last_tile;
        const bool unfenced = gathered && (!stay || first_tile);
        if (stay) points = start;
        unsigned used_points = 0, used_centres = 0;
        const auto take_step = [&](auto substeps, bool first) {
            const auto x = wgmma_descriptor(points.tile() + warp / 4 * 64 * LINE_BYTES);
            const auto c = wgmma_descriptor(centres.tile());
            points.await_full(), centres.await_full();
            if (unfenced) fence_for_async_reads();
            wgmma_begin();
#pragma unroll
            for (int i = 0; i < substeps.value; ++i) wgmma_f16<false, false>(products, x + 2 * i, c + 2 * i, true);
            wgmma_commit();
            wgmma_wait<1>();
            if (!first) release(used_points, free_points), release(used_centres, free_centres);
            used_points = points.empty(), used_centres = centres.empty();
            points.advance(), centres.advance();
        };
        wgmma_pin(products);
#pragma unroll 1
        for (int step = 0; step < steps - 1; ++step) take_step(std::integral_constant<int, 4>(), step == 0);
        take_step(std::integral_constant<int, SUBSTEPS>(), steps == 1);
        wgmma_wait<0>();
        wgmma_pin(products);
        release(used_points, free_points), release(used_centres, free_centres);
    }
};

#endif
