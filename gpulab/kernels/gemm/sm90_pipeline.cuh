// The ring of shared-memory stages between a block's loading warps and its multiplying warpgroups.
// A stage holds one step of X, then one of Y; in float32, Y comes as two K-major planes, high and low.
#pragma once
#include "barriers.cuh"
#include "tile.cuh"
#include "tma.cuh"

constexpr int WARPGROUPS = TILE_X / 64, MATH_WARPS = 4 * WARPGROUPS, MATH_THREADS = 32 * MATH_WARPS;
constexpr int X_LINES = tile_lines(TILE_X, X_MN_MAJOR), Y_LINES = tile_lines(TILE_Y, Y_MN_MAJOR);
constexpr int X_BYTES = X_LINES * LINE_BYTES, Y_PLANE_BYTES = Y_LINES * LINE_BYTES;
constexpr int Y_BYTES = (FLOAT32 ? 2 : 1) * Y_PLANE_BYTES, STAGE_BYTES = X_BYTES + Y_BYTES;
constexpr int MAX_STAGES = 24;
static_assert(TILE_X == 64 || TILE_X == 128);
static_assert(TILE_Y % 8 == 0 && TILE_Y <= (FLOAT32 ? 128 : 256));
static_assert(!(FLOAT32 && Y_MN_MAJOR), "TF32 wgmma reads shared memory K-major only");

#ifndef HINT
#define HINT 0
#endif
struct Maps {
    TensorMap x, y, y_low;
};

// Dynamic shared memory: the barriers, then the stages from the next multiple of 1024, then the kernel's own.
struct Ring {
    unsigned barriers, tiles;
    int stages, stage = 0, parity = 0;

    __device__ explicit Ring(int stages) : stages(stages) {
        extern __shared__ __align__(1024) unsigned char memory[];
        static_assert((2 * MAX_STAGES + 1) * 8 <= 1024);
        barriers = shared_address(memory), tiles = barriers + 1024;
    }

    // Call with all of one warp.
    __device__ void init(int loaders, int readers) const {
        const int lane = threadIdx.x % 32;
        if (lane < stages) mbarrier_init(barriers + 16 * lane, loaders), mbarrier_init(barriers + 16 * lane + 8, readers);
    }

    __device__ unsigned full() const { return barriers + 16 * stage; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ unsigned spare_barrier() const { return barriers + 16 * MAX_STAGES; }
    __device__ unsigned x() const { return tiles + stage * STAGE_BYTES; }
    __device__ unsigned y() const { return x() + X_BYTES; }
    __device__ unsigned end() const { return tiles + stages * STAGE_BYTES; }
    __device__ void await_full() const { mbarrier_wait(full(), parity); }
    __device__ void await_empty() const { mbarrier_wait(empty(), parity ^ 1); }

    __device__ void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }
};

// Asks for one operand's tile. With PAIRED, this block asks for its half, and both blocks receive both halves.
template <int ROWS, bool MN_MAJOR, bool PAIRED, bool ONCE = false>
__device__ inline void request_tile(unsigned tile, const TensorMap& map, int row0, int k0, unsigned full, int rank) {
    const int skipped = PAIRED ? rank * (MN_MAJOR ? STEP : ROWS) / 2 : 0;
#pragma unroll
    for (int panel = 0; panel < (MN_MAJOR ? ROWS : 1); panel += STEP) {
        const unsigned destination = tile + (panel + skipped) * LINE_BYTES;
        const int position = MN_MAJOR ? row0 + panel : k0, line = (MN_MAJOR ? k0 : row0) + skipped;
        if constexpr (PAIRED)
            tma_load_to_pair(destination, map, position, line, full);
        else if constexpr (ONCE)
            tma_load_once(destination, map, position, line, full);
        else
            tma_load(destination, map, position, line, full);
    }
}

// Fills the next stage with those operands that the copy engine serves. Call with one thread.
template <bool WITH_X, bool WITH_Y, bool PAIRED>
__device__ inline void request_stage(Ring& ring, const Maps& maps, int x0, int y0, int k0, int rank) {
    ring.await_empty();
    mbarrier_expect(ring.full(), WITH_X * X_BYTES + WITH_Y * Y_BYTES);
    if constexpr (WITH_X) request_tile<TILE_X, X_MN_MAJOR, false, HINT>(ring.x(), maps.x, x0, k0, ring.full(), rank);
    if constexpr (WITH_Y) request_tile<TILE_Y, Y_MN_MAJOR, PAIRED>(ring.y(), maps.y, y0, k0, ring.full(), rank);
    if constexpr (WITH_Y && FLOAT32)
        request_tile<TILE_Y, false, PAIRED>(ring.y() + Y_PLANE_BYTES, maps.y_low, y0, k0, ring.full(), rank);
    ring.advance();
}

template <bool WITH_X, bool WITH_Y>
__device__ inline void prefetch_maps(const Maps& maps) {
    if constexpr (WITH_X) tma_prefetch_map(maps.x);
    if constexpr (WITH_Y) tma_prefetch_map(maps.y);
    if constexpr (WITH_Y && FLOAT32) tma_prefetch_map(maps.y_low);
}

// This warp's number, in a form that the compiler knows to be the same in every lane.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
