// The ring of shared-memory stages between a block's loading warps and its multiplying warpgroups.
// A stage holds one step of X, then one of Y; in float32, Y comes as two K-major planes of TF32, high and low.
// With IN_HALVES, both come as halves.cuh has them instead.
#pragma once
#define TMA_STACKED BATCHED
#include "dependent_launch.cuh"
#include "halves.cuh"
#include "sm90_multicast.cuh"
#include "tile.cuh"
#include "tma.cuh"

constexpr int WARPGROUPS = TILE_X / 64, MATH_WARPS = 4 * WARPGROUPS, MATH_THREADS = 32 * MATH_WARPS;
constexpr int X_LINES = tile_lines(TILE_X, X_MN_MAJOR), Y_LINES = tile_lines(TILE_Y, Y_MN_MAJOR);
constexpr int X_BYTES = X_LINES * LINE_BYTES, Y_PLANE_BYTES = Y_LINES * LINE_BYTES;
constexpr int Y_BYTES = (FLOAT32 && !IN_HALVES ? 2 : 1) * Y_PLANE_BYTES, STAGE_BYTES = X_BYTES + Y_BYTES;
constexpr int MAX_STAGES = 24;
constexpr int SPLITTER_THREADS = Y_SPLIT_HERE ? 96 : 0;
// Where threads refill what other threads have read, the race checker does not let one lane speak for its warp.
// Such blocks do not multicast.
constexpr bool EACH_LANE_RELEASES = FLOAT32 && X_BY_THREADS;
static_assert(TILE_X == 64 || TILE_X == 128);
static_assert(TILE_Y % 8 == 0 && TILE_Y <= (FLOAT32 ? 128 : 256));
static_assert(!(FLOAT32 && Y_MN_MAJOR), "TF32 wgmma reads shared memory K-major only");

struct Maps {
    TensorMap x, y, y_low;
};

// How many of a block's first steps of each operand to prefetch, and how many before its last to admit the next kernel.
struct Ahead {
    int x, y, lead, x_distance, y_distance, pad;
};

// Where a tile's operands start. A batch's map has a plane at every 16 bytes, so it serves any number of batch axes.
struct Corner {
    int x0, y0, x_plane, y_plane;
    const uint4 *x_scales, *y_scales;

    __device__ Corner(int x0, int y0, const Operand& x, const Operand& y, unsigned matrix)
        : x0(x0), y0(y0), x_plane(x.stack.offset(matrix) / CHUNK), y_plane(y.stack.offset(matrix) / CHUNK),
          x_scales(scales(x, x0, TILE_X) + x_plane), y_scales(scales(y, y0, TILE_Y) + y_plane) {}

    __device__ static const uint4* scales(const Operand& of, int row0, int tile_rows) {
        const int tile = min(row0, of.rows - 1) / tile_rows;  // A cluster may hang over the edge.
        return reinterpret_cast<const uint4*>(of.data + ((long long)of.rows + tile) * of.row_stride);
    }
};

// Dynamic shared memory: the barriers, then the stages from the next multiple of 1024, then the kernel's own.
struct Ring {
    unsigned barriers, tiles;
    int stages, stage = 0, parity = 0;

    __device__ explicit Ring(int stages) : stages(stages) {
        extern __shared__ __align__(1024) unsigned char memory[];
        static_assert(24 * MAX_STAGES + 16 + IN_HALVES * 32 * (227 * 1024 / STAGE_BYTES) <= 1024);
        barriers = shared_address(memory), tiles = barriers + 1024;
    }

    // Call with all of one warp.
    __device__ void init(int loaders, int readers) const {
        const int lane = threadIdx.x % 32;
        if (lane >= stages) return;
        const unsigned first = barriers + 24 * lane;
        mbarrier_init(first, loaders), mbarrier_init(first + 8, readers);
        if constexpr (SPLITTER_THREADS) mbarrier_init(first + 16, SPLITTER_THREADS);
    }

    __device__ unsigned full() const { return barriers + 24 * stage; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ unsigned ready() const { return full() + (SPLITTER_THREADS ? 16 : 0); }
    __device__ unsigned spare_barrier() const { return barriers + 24 * MAX_STAGES; }
    __device__ unsigned scales() const { return spare_barrier() + 16 + 32 * stage; }
    __device__ unsigned x() const { return tiles + stage * STAGE_BYTES; }
    __device__ unsigned y() const { return x() + X_BYTES; }
    __device__ unsigned end() const { return tiles + stages * STAGE_BYTES; }
    __device__ void await_ready() const { mbarrier_wait(ready(), parity); }
    __device__ void await_empty() const { mbarrier_wait(empty(), parity ^ 1); }

    __device__ void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }

    // A block must outlive its cluster's last signal to it.
    __device__ void await_all_empty() {
        for (int i = 0; i < stages; ++i) await_empty(), advance();
    }
};

// Asks for this block's part of one operand's tile.
template <int ROWS, bool MN_MAJOR>
__device__ inline void request_tile(unsigned tile, const TensorMap& map, int row0, int k0, int plane, unsigned full,
                                    Sharers sharers, bool once = false) {
    const int skipped = sharers.index * (MN_MAJOR ? STEP : ROWS) >> sharers.count / 2;
#pragma unroll
    for (int panel = 0; panel < (MN_MAJOR ? ROWS : 1); panel += STEP) {
        const unsigned destination = tile + (panel + skipped) * LINE_BYTES;
        const int position = MN_MAJOR ? row0 + panel : k0, line = (MN_MAJOR ? k0 : row0) + skipped;
        if (sharers.count > 1 && once) tma_multicast_once(destination, map, position, line, full, sharers.mask, plane);
        else if (sharers.count > 1) tma_multicast(destination, map, position, line, full, sharers.mask, plane);
        else if (once) tma_load_once(destination, map, position, line, full, plane);
        else tma_load(destination, map, position, line, full, plane);
    }
}

// The steps of one operand that a block has yet to prefetch. The `turns` clusters that need them take a step each.
struct Turns {
    int next, turns;
};

// Prefetches this block's part of those that come before `end`. Call with all of one warp.
template <int ROWS, bool MN_MAJOR>
__device__ inline void prefetch_steps(const TensorMap& map, int row0, int plane, Sharers sharers, Share steps,
                                      Turns& mine, int end) {
    const int skipped = sharers.index * (MN_MAJOR ? STEP : ROWS) >> sharers.count / 2;
#pragma unroll 1
    for (; mine.next < min(end, steps.count); mine.next += mine.turns) {
        const int k0 = (steps.first + mine.next) * STEP;
        if (!elected()) continue;
#pragma unroll
        for (int panel = 0; panel < (MN_MAJOR ? ROWS : 1); panel += STEP)
            tma_prefetch(map, MN_MAJOR ? row0 + panel : k0, (MN_MAJOR ? k0 : row0) + skipped, plane);
    }
}

// Serves those operands that come through TMA. `x_once` says that no other tile wants this X.
template <bool WITH_X, bool WITH_Y>
struct Requests {
    static constexpr bool WITH_LOW = WITH_Y && FLOAT32 && !SPLITTER_THREADS && !IN_HALVES;
    const Maps& maps;
    Sharers of_x, of_y;
    bool x_once, y_once;

    __device__ Requests(const Maps& maps, Multicast multicast, bool x_once, bool y_once = false)
        : maps(maps), of_x(multicast.of_x()), of_y(multicast.of_y()), x_once(x_once), y_once(y_once) {}

    __device__ void prefetch_maps() const {
        if constexpr (WITH_X) tma_prefetch_map(maps.x);
        if constexpr (WITH_Y) tma_prefetch_map(maps.y);
        if constexpr (WITH_LOW) tma_prefetch_map(maps.y_low);
    }

    // Brings the steps before these as far as L2. Call with all of one warp.
    __device__ void prefetch(Corner at, Share steps, Turns (&mine)[2], int x_end, int y_end) const {
        if constexpr (WITH_X) prefetch_steps<TILE_X, X_MN_MAJOR>(maps.x, at.x0, at.x_plane, of_x, steps, mine[0], x_end);
        if constexpr (WITH_Y) prefetch_steps<TILE_Y, Y_MN_MAJOR>(maps.y, at.y0, at.y_plane, of_y, steps, mine[1], y_end);
    }

    // Fills stages with these steps of one tile, and admits the next kernel at one of them. Call with all of one warp.
    __device__ void fill(Ring& ring, Corner at, Share steps, Turns (&mine)[2], Ahead ahead, int admit_at = -1) const {
#pragma unroll 1
        for (int step = 0; step < steps.count; ++step, ring.advance()) {
            const int k0 = (steps.first + step) * STEP;
            if (ahead.x_distance | ahead.y_distance && step >= ring.stages)
                prefetch(at, steps, mine, ahead.x_distance ? step + ahead.x_distance : 0, ahead.y_distance ? step + ahead.y_distance : 0);
            ring.await_empty();
            if (step == 0) await_previous_kernel<false>();  // as late as can be, so that all the set-up is done by then
            if (step == admit_at) admit_next_kernel();
            if (!elected()) continue;
            const bool scaled = IN_HALVES && step % PATCH_STEPS == 0;
            mbarrier_expect(ring.full(), WITH_X * X_BYTES + (WITH_Y + WITH_LOW) * Y_PLANE_BYTES + 32 * scaled);
            if (scaled) {
                tma_load_bytes(ring.scales(), at.x_scales + step / PATCH_STEPS, 16, ring.full());
                tma_load_bytes(ring.scales() + 16, at.y_scales + step / PATCH_STEPS, 16, ring.full());
            }
            if constexpr (WITH_X)
                request_tile<TILE_X, X_MN_MAJOR>(ring.x(), maps.x, at.x0, k0, at.x_plane, ring.full(), of_x, x_once);
            if constexpr (WITH_Y)
                request_tile<TILE_Y, Y_MN_MAJOR>(ring.y(), maps.y, at.y0, k0, at.y_plane, ring.full(), of_y, y_once);
            if constexpr (WITH_LOW)
                request_tile<TILE_Y, false>(ring.y() + Y_PLANE_BYTES, maps.y_low, at.y0, k0, at.y_plane, ring.full(),
                                            of_y);
        }
    }
};

// This warp's number, in a form that the compiler knows to be the same in every lane.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
